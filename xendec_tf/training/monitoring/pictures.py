"""Draws a crossover's alignments and shares."""

import io

import numpy as np
from matplotlib.figure import Figure

from xendec_tf.method.crossover import Family

_COLOURS = "#1f77b4", "#ff7f0e"


def alignments(family: Family, sources: list[dict[int, str]], targets: list[dict[int, str]]) -> bytes:
    figure = Figure((10, 5), layout="constrained")
    for parent, axes in enumerate(figure.subplots(1, 2)):
        source, target = sources[parent], targets[parent]
        axes.imshow(family.alignments[parent][np.ix_(list(target), list(source))], ("Blues", "Oranges")[parent], vmin=0)
        axes.set_xticks(range(len(source)), source.values(), rotation=90, parse_math=False)
        axes.set_yticks(range(len(target)), target.values(), parse_math=False)
        for label, place in zip(axes.get_xticklabels(), source, strict=True):
            label.set_color("black" if family.given[parent][place] else "silver")
        axes.set_title(f"A of the {('first', 'second')[parent]} parent (grey: not passed on)")
    return _png(figure)


def shares(family: Family, targets: list[dict[int, str]], span: list[int]) -> bytes:
    figure = Figure((8, 4), layout="constrained")
    axes, places = figure.subplots(), range(len(span))
    axes.bar(places, family.shares.first[span], color=_COLOURS[0])
    axes.bar(places, family.shares.second[span], bottom=family.shares.first[span], color=_COLOURS[1])
    axes.set(ylim=(0, 1), ylabel="share c of the label")
    for own, side, colour in zip(targets, (axes, axes.secondary_xaxis("top")), _COLOURS, strict=True):
        side.set_xticks(places, [own.get(j, "") for j in span], rotation=90, color=colour, parse_math=False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=80)
    return content.getvalue()
