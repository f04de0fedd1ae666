"""The table of commands. It is light to import; each command's code loads only when it runs."""

from typing import NamedTuple

from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.spec import GameSettings
from playfield_cli import settings as cli
from playfield_env_client.settings import EnvSettings, EvalSettings
from playfield_policy_server.convert.settings import Convention
from playfield_policy_server.settings import ServeSettings
from playfield_trainer.config.resolve import GROUPS


class Command(NamedTuple):
    help: str
    function: str
    """As "module:name" within this package. It takes the parsed settings, with the positional under its name."""
    groups: tuple[type, ...]
    positional: tuple[str, str] | None = None
    required: tuple[str, ...] = ()


_GAME = ("game", "such as pong, MsPacman or ALE/Breakout-v5; or a Gymnasium env as module:EnvId")
_CALLER = (cli.ToPolicy, cli.WhichPolicy, cli.Imports, cli.Output, ClientSecurity)

COMMANDS = {
    "train": Command(
        "train with all three services, on this machine or on Ray",
        "playfield_lab.launch.launcher:train",
        (cli.RunFiles, *GROUPS, cli.Cluster),
        _GAME,
    ),
    "trainer": Command(
        "run the trainer alone",
        "playfield_cli.services:trainer",
        (cli.TrainerListen, cli.RunFiles, *GROUPS, ServerSecurity, cli.Logging),
        _GAME,
    ),
    "serve": Command(
        "run a policy server",
        "playfield_cli.services:serve",
        (ServeSettings, cli.ToTrainer, ServerSecurity, ClientSecurity, cli.Logging),
        ("path", "a policy file, a run directory or a directory of policies; or use --trainer"),
    ),
    "env": Command(
        "run emulators for a trainer",
        "playfield_cli.services:env",
        (cli.ToTrainer, cli.ToPolicy, EnvSettings, cli.Imports, ClientSecurity, cli.Logging),
        required=("trainer", "policy"),
    ),
    "eval": Command(
        "play whole games and report the scores",
        "playfield_lab.evaluation:evaluate",
        (EvalSettings, cli.Video, *_CALLER),
        ("path", "a policy file or a run directory; or use --policy"),
    ),
    "study": Command(
        "train games x variants x seeds",
        "playfield_lab.study.command:study",
        (cli.Studying,),
        ("path", "a study file, in TOML"),
        required=("path",),
    ),
    "report": Command(
        "write a page that compares runs",
        "playfield_lab.report.command:report",
        (cli.Reporting, cli.Imports),
        ("paths", "the directories of runs or studies; the first is the baseline"),
        required=("paths", "out"),
    ),
    "export": Command(
        "write a run's policy to a file",
        "playfield_cli.policy_files:export",
        (cli.Out, cli.Quantizing, cli.Imports),
        ("path", "a run directory, or a policy file to quantise"),
        required=("path", "out"),
    ),
    "inspect": Command(
        "check a policy file and show what it is",
        "playfield_cli.policy_files:inspect",
        (cli.Output,),
        ("path", "a policy file or a run directory"),
        required=("path",),
    ),
    "import": Command(
        "wrap a foreign ONNX policy as a policy file",
        "playfield_cli.importing:import_policy",
        (cli.Out, cli.ForeignGame, Convention, GameSettings),
        ("path", "the foreign ONNX file"),
        required=("path", "game", "out"),
    ),
    "loadtest": Command(
        "measure policy servers under load",
        "playfield_cli.loadtest:loadtest",
        (cli.Load, *_CALLER),
        required=("policy",),
    ),
    "status": Command(
        "show a trainer's progress and its clients",
        "playfield_cli.status:status",
        (cli.ToTrainer, cli.Output, ClientSecurity),
        required=("trainer",),
    ),
}
