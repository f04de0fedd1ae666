"""The report's page. Everything that it shows is inside it."""

import base64
from collections.abc import Iterator, Mapping
from importlib import resources

import jinja2

from playfield_env_client.scores import format_score
from playfield_lab.report import plots
from playfield_lab.report.comparison import ALL_GAMES, Comparison, Row
from playfield_lab.report.runs import Outcome, changes, describe


def _number(value: float | None, digits: int | None = None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    if digits is None:
        return format_score(value, 0 if abs(value) >= 1000 else 1, sign)
    return f"{value:{sign}z,.{digits}f}"


def _percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}z,.0%}"


def _data_url(data: bytes, kind: str = "image/svg+xml") -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _videos(comparison: Comparison, seconds: int) -> Iterator[tuple[Outcome, bytes]]:
    for game in comparison.games if seconds else ():
        from playfield_lab.report.gameplay import record

        runs = [run for (of, _), cell in comparison.cells.items() if of == game for run in cell]
        if runs and (video := record(best := max(runs, key=comparison.score), seconds)):
            yield best, video


def _random_scores(comparison: Comparison) -> dict[tuple[str, str], float | None]:
    """By game and variant, where there is no human score to go by. Variants that play the same game share one."""
    scores: dict[tuple[str, str], float | None] = {}
    by_rules: dict[object, float | None] = {}
    for key, (run, *_) in comparison.cells.items():
        if run.config and not run.has_human_score:
            from playfield_lab.report.gameplay import score_of_random_play

            game = run.config.game
            rules = run.game, game.env_args, game.action_repeat, game.max_frames
            if rules not in by_rules:
                by_rules[rules] = score_of_random_play(run)
            scores[key] = by_rules[rules]
    return scores


def _variant_settings(comparison: Comparison) -> dict[str, str]:
    """How each variant differs from the baseline, on the first game that has both."""
    configs = {(run.game, run.variant): run.config for run in comparison.compared if run.config}
    return {
        variant: describe(changes(config, configs[game, comparison.baseline]))
        for (game, variant), config in configs.items()
        if variant != comparison.baseline and (game, comparison.baseline) in configs
    }


def render(title: str, comparison: Comparison, tables: Mapping[str, list[Row]], video_seconds: int) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number=_number, percent=_percent, data_url=_data_url)
    return environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8")).render(
        title=title,
        comparison=comparison,
        plots=plots,
        all_games=ALL_GAMES,
        random_scores=_random_scores(comparison),
        settings=_variant_settings(comparison),
        videos=list(_videos(comparison, video_seconds)),
        **tables,
    )
