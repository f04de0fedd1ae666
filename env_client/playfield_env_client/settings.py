"""The settings of playing: for a trainer, and for an evaluation."""

from dataclasses import dataclass

from playfield.settings import setting


@dataclass(frozen=True)
class EnvSettings:
    """Playing for a trainer."""

    envs: int = setting(0, "emulators in all; 0 takes the trainer's advice for each process", low=0, high=4096)
    threads: int = setting(0, "emulator threads; 0 means one for each usable core", low=0, high=1024)
    groups: int = setting(
        2, "least groups of emulators in a process; one plays while another waits for its actions", low=1, high=64
    )
    processes: int = setting(0, "processes to share those among; 0 chooses by the cores", low=0, high=1024)


@dataclass(frozen=True)
class EvalSettings:
    """Evaluating."""

    games: int = setting(20, "whole games to play", low=1, high=100_000)
    greedy: bool = setting(False, "take the most likely action instead of sampling")
    seed: int = setting(0, "the same seed plays the same games", low=0, high=2**32 - 1)
    sticky: float | None = setting(None, "chance of a sticky action, instead of the policy's own", low=0, high=1)
    max_frames: int | None = setting(None, "frame cap, instead of the policy's own", low=1, high=2_000_000_000)
