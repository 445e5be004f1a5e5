"""Translation memories: TMX 1.1 to 1.4b."""

from collections.abc import Iterator

from xendec_tf.text.formats import markup
from xendec_tf.text.formats.reading import Reading, Texts


def read_tmx(reading: Reading) -> Iterator[Texts]:
    return reading.choose(map(_variants, markup.units(reading.path, "TMX", ("tmx",), ("tu",))))


def _variants(unit: markup.Element) -> tuple[tuple[str, ...], list[str]]:
    codes, texts = [], []
    for variant in unit:
        for child in variant:  # a plain loop is twice as fast as asking lxml to find the tag
            if child.tag.endswith("seg") and (text := markup.text(child)):
                codes.append(markup.language(variant))
                texts.append(text)
    return tuple(codes), texts
