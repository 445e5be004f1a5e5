"""Turns texts into the segments that the model reads, and the segments' translations back into texts.

Plain, Moses and protected text all go this one way. It is written in `StringOps`, so the same code runs on NumPy arrays
in `Translator` and on tensors inside a SavedModel.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from xendec_tf.placeholders import sentences, stand_ins
from xendec_tf.placeholders.masking import Masked
from xendec_tf.placeholders.processor import PlaceholderProcessor, SpanCounts, WithTerms
from xendec_tf.placeholders.rules import Rules
from xendec_tf.placeholders.string_ops import Ints, Mask, Strings
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text import moses
from xendec_tf.text.languages import Direction


class Segments(NamedTuple):
    sources: Strings  # what the model is to translate
    rows: Ints  # the text that each source is of
    controls: Strings  # the control tokens that go before each source
    lines: Strings  # the sources before the long ones were split
    line_of: Ints  # the line that each source is of
    masked: Masked | WithTerms | None


@dataclasses.dataclass(frozen=True)
class Segmenter:
    """Translate the sources of `split(texts)` as `spelt` gives them, and give the translations to `join`."""

    run: Run | Export
    source_lang: str  # the run's; but in a graph it may vary
    placeholders: PlaceholderProcessor
    too_long: Callable[[Strings], Mask]  # whether each string has more pieces than `Decoding.max_length`

    def split(self, texts: Strings, flags: Strings | None = None) -> Segments:
        """`flags` are those of a catalogue's entries."""
        ops = self.placeholders.ops
        masked = self.placeholders.hide(texts, flags) if self.placeholders else None
        rows = masked.source_owners if masked else ops.arange(texts)
        lines = self.tokenize(masked.sources if masked else texts, self.source_lang)
        room = self.run.decoding.max_length - len(self.run.vocabulary.prefix)
        sources, line_of = sentences.fit(ops, lines, self.source_lang, room, self.too_long)
        rows = ops.take(rows, line_of)
        controls = ops.take(masked.controls, rows) if isinstance(masked, Masked) else ops.full("", rows)
        return Segments(sources, rows, controls, lines, line_of, masked)

    def spelt(self, sources: Strings, controls: Strings) -> Strings:
        """Each source as the model is to read it, with its tags in it."""
        ops = self.placeholders.ops
        return controls + ops.normalise(stand_ins.spaced(ops, sources)) if self.placeholders.rules else sources

    def join(
        self, segments: Segments, translations: Strings, tally: SpanCounts | None = None
    ) -> tuple[Strings, dict[str, Mask]]:
        """Each text's translation; and for some doubts, which texts have it."""
        ops = self.placeholders.ops
        lines = ops.normalise(ops.join(translations + " ", segments.line_of, segments.lines))
        if self.run.processor.moses:
            lines = ops.strings(moses.detokenize(lines, self.run.target_lang))
        if not segments.masked:
            return lines, {}
        restored = self.placeholders.restore(segments.masked, lines)
        if tally:
            tally.add(segments.masked, restored)
        return restored.texts, restored.doubts

    def unsplit(self, texts: Strings, language: str) -> Strings:
        """Each text as the model reads it, in one line. For scoring a given pair."""
        return self.tokenize(self.placeholders.flat(texts, language), language)

    def tokenize(self, texts: Strings, language: str) -> Strings:
        """Normalises each text as a line of a file is, and tokenises it if the run was trained with Moses."""
        ops = self.placeholders.ops
        lines = ops.normalise(ops.replace(ops.valid(texts), r"\x00", " "))
        return ops.strings(moses.tokenize(lines, language)) if self.run.processor.moses else lines


def rules_of(run: Run | Export, pair: Direction) -> Rules | None:
    """None for a run without protection."""
    if run.processor.protection is None:
        return None
    return Rules.of(run.processor.protection, pair, run.vocabulary)
