"""The table of commands. It is light to import; each command's code loads only when it runs."""

from typing import NamedTuple

from playfield.rpc.security import ClientSecurity, ServerSecurity
from playfield.spec import GameSettings
from playfield.staying import Staying
from playfield.watchdog import Stalls
from playfield_cli import settings as cli
from playfield_env_client.settings import EnvSettings, EvalSettings
from playfield_lab import settings as lab
from playfield_lab.launch.settings import Cluster, Listening, RunFiles
from playfield_lab.watch.settings import WatchSettings, WatchTraining
from playfield_policy_server.convert.settings import Convention
from playfield_policy_server.settings import ServeSettings
from playfield_policy_server.web.settings import WebSettings
from playfield_trainer.config.resolve import GROUPS


class Command(NamedTuple):
    help: str
    example: str
    function: str
    """As "module:name" within this package. It takes the parsed settings, with the positional under its name, and may
    return an exit status."""
    groups: tuple[type, ...]
    positional: tuple[str, str] | None = None
    required: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return GROUPS[0] in self.groups


_GAME = ("game", "such as pong, MsPacman or ALE/Breakout-v5; or a Gymnasium env as module:EnvId")
_CALLER = (cli.ToPolicy, lab.WhichPolicy, lab.Imports, cli.Output, ClientSecurity)

COMMANDS = {
    "train": Command(
        "train with all three services, on this machine or on Ray",
        "breakout --steps 2M",
        "training:train",
        (RunFiles, *GROUPS, WatchTraining, Cluster, Listening, WebSettings),
        _GAME,
    ),
    "trainer": Command(
        "run the trainer alone",
        "pong --listen 127.0.0.1:50050",
        "services:trainer",
        (cli.TrainerListen, RunFiles, *GROUPS, Staying, ServerSecurity, cli.Logging),
        _GAME,
    ),
    "serve": Command(
        "run a policy server",
        "runs/pong-dqn-0 --listen 127.0.0.1:50051",
        "services:serve",
        (ServeSettings, WebSettings, cli.ToTrainer, ServerSecurity, ClientSecurity, Stalls, cli.Logging),
        ("path", "a policy file, a run directory or a directory of policies; or use --trainer"),
    ),
    "env": Command(
        "run emulators for a trainer",
        "--trainer 127.0.0.1:50050 --policy 127.0.0.1:50051",
        "services:env",
        (cli.ToTrainer, cli.ToPolicy, EnvSettings, Staying, lab.Imports, ClientSecurity, Stalls, cli.Logging),
        required=("trainer", "policy"),
    ),
    "eval": Command(
        "play whole games and report the scores",
        "runs/pong-dqn-0 --games 10 --video pong.gif",
        "evaluating:evaluate",
        (EvalSettings, lab.Video, *_CALLER, Stalls),
        ("path", "a policy file or a run directory; or use --policy"),
    ),
    "watch": Command(
        "open a page on which a policy plays, beside its learning curve",
        "runs/pong-dqn-0",
        "watching:watch",
        (WatchSettings, cli.ToPolicy, lab.WhichPolicy, lab.Imports, ServerSecurity, ClientSecurity, Stalls),
        ("path", "a run directory or a policy file; or use --policy"),
    ),
    "study": Command(
        "train games x variants x seeds",
        "studies/ablation.toml --check",
        "studies:study",
        (lab.Studying,),
        ("path", "a study file, in TOML"),
        required=("path",),
    ),
    "report": Command(
        "write a page that compares runs",
        "runs --out report.html",
        "studies:report",
        (lab.Reporting, lab.Imports, Stalls),
        ("paths", "the directories of runs or studies; the first is the baseline"),
        required=("paths", "out"),
    ),
    "export": Command(
        "write a run's policy to a file",
        "runs/pong-dqn-0 --int8 --out pong.onnx",
        "policy_files:export",
        (cli.Out, lab.Quantizing, lab.Imports, Stalls),
        ("path", "a run directory, or a policy file to quantise"),
        required=("path", "out"),
    ),
    "inspect": Command(
        "check a policy file and show what it is",
        "runs/pong-dqn-0/best.onnx",
        "policy_files:inspect",
        (cli.Output,),
        ("path", "a policy file or a run directory"),
        required=("path",),
    ),
    "import": Command(
        "wrap a foreign ONNX policy as a policy file",
        "sb3.onnx --game pong --scale raw --out pong.onnx",
        "importing:import_policy",
        (cli.Out, cli.ForeignGame, Convention, GameSettings),
        ("path", "the foreign ONNX file"),
        required=("path", "game", "out"),
    ),
    "loadtest": Command(
        "measure policy servers under load",
        "--policy 127.0.0.1:50051 --callers 16",
        "loadtest:loadtest",
        (cli.Load, *_CALLER),
        required=("policy",),
    ),
    "status": Command(
        "show a trainer's progress and its clients",
        "--trainer 127.0.0.1:50050",
        "status:status",
        (cli.ToTrainer, cli.Output, ClientSecurity),
        required=("trainer",),
    ),
    "games": Command(
        "list the Atari games, with their random and human scores", "--json", "games:games", (cli.Output,)
    ),
}
