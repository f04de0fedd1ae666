"""Which of a game's runs are like enough to compare, and at which point."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from playfield_lab.report.runs import Outcome, preset_of


def _is_trial_run(run: Outcome, longest: float, axis: str) -> bool:
    """It was set to be short, and would drag every other run's score back to its own few frames."""
    assert run.config
    set_short = run.axis != "frames" or run.config.run.steps < preset_of(run.config).run.steps
    return run.length(axis) <= longest / 2 and set_short and run.finished


def _as_seeds(runs: Sequence[Outcome]) -> dict[Path, str]:
    """Of one variant's runs, keeps those of one schedule and of different seeds. Returns why the others are not."""
    groups: list[list[Outcome]] = []
    for run in sorted(runs, key=lambda run: (not run.finished, -run.frames)):
        if group := next((group for group in groups if group[0].shares_schedule(run)), None):
            group.append(run)
        else:
            groups.append([run])
    kept = max(groups, key=lambda group: len({run.seed for run in group if run.finished}))
    reasons = {
        run.path: "another length or schedule than its variant's other runs"
        for group in groups
        if group is not kept
        for run in group
    }
    firsts: dict[int, Outcome] = {}
    for run in kept:
        if firsts.setdefault(run.seed, run) is not run:
            reasons[run.path] = "a repeat of another run's seed"
    return reasons


def select(runs: Sequence[Outcome], axis: str) -> tuple[float, dict[Path, str]]:
    """Returns the place on `axis` to compare at, and why each run that is left out is."""
    reasons = {run.path: "no game has ended" for run in runs if run.score_at(run.frames) is None}

    def remaining() -> list[Outcome]:
        return [run for run in runs if run.path not in reasons]

    longest = max((run.length(axis) for run in remaining()), default=0)
    reasons |= {run.path: "much shorter than the others" for run in remaining() if _is_trial_run(run, longest, axis)}
    variants = defaultdict(list)
    for run in remaining():
        variants[run.variant].append(run)
    for fellows in variants.values():
        reasons |= _as_seeds(fellows)
    finished = [run for run in remaining() if run.finished]
    place = min((run.length(axis) for run in finished or remaining()), default=0)
    too_short = "it has no score at that many frames" if axis == "frames" else "it has no score at that time"
    reasons |= {run.path: too_short for run in remaining() if run.score_at(place, axis) is None}
    return place, reasons
