"""Figures as one HTML file, which loads nothing and runs nothing."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.ticker import MaxNLocator

from xendec_tf.text import languages


def render(figures: dict[str, Any], template: str = "evaluation.html", folder: Path | None = None) -> str:
    """Each key of `figures` is a variable of the template. One in `folder` may extend evaluation.html."""
    folders = [*([folder] if folder else []), Path(__file__).with_name("templates")]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"ticks": _ticks, "direction": _direction, "tag": _tag, "grouped": "{:,}".format}
    return environment.get_template(template).render(figures) + "\n"


def _ticks(values: Iterable[float]) -> list[float]:
    """Round numbers for an axis, from at most the least value to at least the greatest."""
    ordered = sorted(values)
    margin = 1 if ordered[0] == ordered[-1] else 0
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    return [round(float(x), 10) + 0.0 for x in locator.tick_values(ordered[0] - margin, ordered[-1] + margin)]


def _direction(text: str, usual: str) -> str:
    """An untranslated line among right-to-left ones keeps its own direction."""
    return usual if any(unicodedata.bidirectional(x) in ("R", "AL") for x in text) else "ltr"


def _tag(code: str) -> str:
    """A browser picks Chinese or Japanese glyphs, and breaks Thai lines, by this."""
    return languages.standard(code) if code else ""
