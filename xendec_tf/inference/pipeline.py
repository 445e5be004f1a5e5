"""The model's part of translating: mask and cut, search, check, try again, place the tags, and unmask."""

import copy
import dataclasses
import functools
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xendec_tf.core.batch import EOS, UNKNOWN
from xendec_tf.core.decoding_config import QUICK_BEAM, Sampling
from xendec_tf.core.records import DOUBTS, Request, Translation
from xendec_tf.inference import retries, tag_alignment
from xendec_tf.inference.batching import in_batches
from xendec_tf.inference.checks import Checks
from xendec_tf.inference.engine import Candidate, Engine
from xendec_tf.inference.segmenter import Segmenter, Segments, rules_of
from xendec_tf.inference.tag_alignment import Evidence, Sentence
from xendec_tf.placeholders import catalogues, letters, numbers
from xendec_tf.placeholders.glossary import Glossary, Terms
from xendec_tf.placeholders.masking import Masked
from xendec_tf.placeholders.processor import PlaceholderProcessor, SpanCounts
from xendec_tf.placeholders.stand_ins import NUMBER, STAND_IN, TERM, kind_of, series
from xendec_tf.storage.export_folder import Export
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.vocabulary import STRAY_BYTE, UNWRITTEN, WORD_START, Codec, Ids

log = logging.getLogger(__name__)

_BEAM_TO_FIT = 12  # the translations among which one is sought that is within an entry's limit
_STAND_IN = re.compile(STAND_IN)
_ONE = re.compile(r"(?<!\d)1(?!\d)")
_HALF_DAY = re.compile(rf"(?<=[1{series(NUMBER)}])(?: o['’]clock)? ?[ap](?:m\b|\.m\b(?:\.(?=.))?)", re.IGNORECASE)
_Search = Callable[[list[Ids], list[int]], list[list[Candidate]]]  # takes sources, and the number of each one's line


class Hypothesis(NamedTuple):
    text: str
    score: float  # log-probability / ((5 + length) / 6) ** length_penalty
    pieces: tuple[str, ...]


class _Result(NamedTuple):
    """A translation of a whole text."""

    hypothesis: Hypothesis
    doubts: tuple[str, ...]


class _Source(NamedTuple):
    """A segment, as it is put to the model."""

    text: str  # without its paired tags
    controls: str
    line: int
    tagged: Sentence | None = None  # if it had such tags
    one: str = ""  # a stand-in that the model reads and writes as 1


class _Output(NamedTuple):
    """A translation of a segment."""

    text: str
    parts: list[tuple[Ids, Candidate]]  # what the model read and wrote; twice, if the source was cut for another try
    doubts: frozenset[str] = frozenset()

    @property
    def score(self) -> float:
        return math.fsum(candidate.score for _, candidate in self.parts)


@dataclasses.dataclass
class Pipeline:
    run: Run | Export
    engine: Engine
    tries_again: bool = True  # for a protected run. Another keeps what search gives, and so the paper's scores

    def __post_init__(self) -> None:
        run = self.run
        self.tally = SpanCounts()
        self._codec = Codec(run.vocabulary)
        self._protects = run.processor.protection is not None
        self._is_quick = run.decoding.is_quick and self.engine.has_quick_beam
        self._width = QUICK_BEAM if self._is_quick else run.decoding.beam_size  # where only the best is sought
        pair = run.source_lang, run.target_lang
        self._reads_24_hours = self._protects and run.vocabulary.one_way and numbers.has_24_hours(pair)
        self._checks = Checks(pair, run.vocabulary.known_pieces(source=True))
        glossary = Glossary(run.glossary) if isinstance(run, Export) else None
        self.segmenter = Segmenter(run, pair[0], PlaceholderProcessor(rules_of(run, pair), glossary), self._too_long)

    def with_terms(self, terms: Terms) -> "Pipeline":
        """These terms win over those that it has. The two pipelines share their tally."""
        other = copy.copy(self)
        placeholders = self.segmenter.placeholders.with_terms(terms)
        other.segmenter = dataclasses.replace(self.segmenter, placeholders=placeholders)
        return other

    def translate(self, requests: Sequence[Request], first_line: int = 1, scored: bool = False) -> list[Translation]:
        """Unless `scored`, nobody reads the scores, and they may be rough."""
        best = [each[0] for each in self._n_best(requests, 1, first_line, scored, self.tally)]
        too_long = [row for row, found in enumerate(best) if "length" in found.doubts]
        if too_long and self._protects and self.tries_again:
            n = min(_BEAM_TO_FIT, self.engine.widest_beam)
            others = self._n_best([requests[row] for row in too_long], n, first_line, scored)
            for row, each in zip(too_long, others, strict=True):
                allowed = set(best[row].doubts) - {"length"}
                best[row] = next((x for x in each if allowed.issuperset(x.doubts)), best[row])
        return [Translation(found.text, found.score, doubts=doubts) for found, doubts in best]

    def n_best(self, requests: Sequence[Request], n: int, first_line: int = 1) -> list[list[Hypothesis]]:
        return _hypotheses(self._n_best(requests, n, first_line, True, self.tally))

    def sample(self, requests: Sequence[Request], rules: Sampling, first_line: int = 1) -> list[list[Hypothesis]]:
        segments, sources = self._split(requests, first_line)
        outputs = list(map(list, self._decode(sources, functools.partial(self.engine.sample, rules=rules), 1)))
        return _hypotheses(self._join(requests, segments, self._with_tags(sources, outputs), self.tally))

    def doubts(self, request: Request, text: str) -> tuple[str, ...]:
        """The checks that any translation of the request fails, such as a human's."""
        return _in_order([*self._checks.failed(request.text, text), *_unfit(request, text)])

    def _n_best(
        self, requests: Sequence[Request], n: int, first_line: int, scored: bool, tally: SpanCounts | None = None
    ) -> list[list[_Result]]:
        width = self._width if n == 1 else max(n, self.run.decoding.beam_size)
        self.engine.check_beam(width)
        segments, sources = self._split(requests, first_line)
        found = self._search(sources, width)
        if n == 1 and self._is_quick:
            found = list(map(self._by_promise, sources, found))
        outputs = self._checked(sources, found, width, n)
        if scored and self.engine.scores_roughly:
            outputs = self._rescored(outputs)
        return self._join(requests, segments, self._with_tags(sources, outputs), tally)

    def _split(self, requests: Sequence[Request], first_line: int) -> tuple[Segments, list[_Source]]:
        flags = [catalogues.flags_of(x.formats) if x.catalogue else "" for x in requests]
        segments = self.segmenter.split(_column(x.text for x in requests), _column(flags))
        spans = iter(segments.masked.spans_of_sources() if isinstance(segments.masked, Masked) else ())
        sources = []
        for text, controls, row in zip(segments.sources, segments.controls, segments.rows.tolist(), strict=True):
            own = list(itertools.islice(spans, len(_STAND_IN.findall(text))))
            tagged = tag_alignment.strip(text, own) if own else None
            ones = (x for x, (_, value) in zip(_STAND_IN.findall(text), own, strict=False) if value == "1")
            one = next(ones, "") if self.run.vocabulary.one_way else ""
            sources.append(_Source(tagged.plain if tagged else text, controls, first_line + row, tagged, one))
        if marked := {source.line for source in sources if WORD_START in source.text}:
            log.warning("\u2581 (U+2581) is read as a space in %d line(s), first in line %d", len(marked), min(marked))
        return segments, sources

    def _search(self, sources: Sequence[_Source], width: int) -> list[Iterator[_Output]]:
        return self._decode(sources, lambda ids, _: self.engine.search(ids, width), width)

    def _by_promise(self, source: _Source, outputs: Iterator[_Output]) -> Iterator[_Output]:
        """A loop is likely and worthless. A short translation must be likelier, as it may skip the hard part."""
        fullness = functools.partial(self._checks.fullness, source.text)
        ranked = sorted(outputs, key=lambda x: -self._per_piece(x) - math.log(fullness(x.text)))
        return iter(sorted(ranked, key=lambda x: "repetition" in x.doubts))

    def _decode(self, sources: Sequence[_Source], search: _Search, width: int) -> list[Iterator[_Output]]:
        """For each source, its translations from the best to the worst. Each is spelt and checked on demand."""
        read = self._encode(sources)
        sizes = {index: len(ids) * width for index, ids in enumerate(read) if ids != [EOS]}
        inputs = [(ids, source.line) for ids, source in zip(read, sources, strict=True)]
        found = in_batches(search, inputs, sizes, self.run.decoding.batch_tokens, self.engine.threads)

        def outputs(source: _Source, ids: Ids, candidates: list[Candidate] | None) -> Iterator[_Output]:
            for candidate in candidates or [Candidate([], 0.0)]:
                yield self._check(source, _Output(self._text(source, candidate.ids), [(ids, candidate)]))

        return list(map(outputs, sources, read, found))

    def _checked(
        self, sources: list[_Source], outputs: list[Iterator[_Output]], width: int, n: int
    ) -> list[list[_Output]]:
        """The `n` best of each source, with their doubts. One that fails a check yields to a try that passes."""
        checked = [list(itertools.islice(each, n)) for each in outputs]
        failed = [index for index, each in enumerate(checked) if each[0].doubts]
        if not (failed and self._protects and self.tries_again):
            return checked
        reworded = self._reworded([sources[index] for index in failed], [checked[index][0] for index in failed], width)
        for index, again in zip(failed, reworded, strict=True):
            first, *others = checked[index]
            tries = [first, *(self._check(sources[index], x) for x in again), *others, *outputs[index]]
            better = [x for x in tries[1:] if self._improves(sources[index].text, first, x)]
            best = min(better, key=lambda x: len(x.doubts), default=first)
            checked[index] = [best, *(x for x in tries if x.score < best.score and x.text != best.text)][:n]
        return checked

    def _reworded(self, sources: list[_Source], failed: list[_Output], width: int) -> list[list[_Output]]:
        """For each source, the translation of its rewording, if it has one."""
        rewordings = [retries.reword(source.text, x.doubts) for source, x in zip(sources, failed, strict=True)]
        parts = [
            [source._replace(text=part) for part in rewording.parts] if rewording else []
            for source, rewording in zip(sources, rewordings, strict=True)
        ]
        answers = _in_groups(functools.partial(self._search, width=width), parts)
        outputs = []
        for rewording, found in zip(rewordings, answers, strict=True):
            own = list(map(next, found))
            text = rewording.joined([x.text for x in own]) if rewording else None
            outputs.append([] if text is None else [_Output(text, [x.parts[0] for x in own])])
        # CTranslate2's greedy search gives no score, and `_improves` needs one.
        return self._rescored(outputs) if width == 1 and self.engine.scores_roughly else outputs

    def _improves(self, source: str, first: _Output, other: _Output) -> bool:
        """Whether `other` has fewer doubts, and for a good reason."""
        if other.doubts == first.doubts or not other.doubts.issubset(first.doubts):
            return False
        was_copied = "untranslated" in first.doubts
        return retries.is_credible(source, first.text, other.text, was_copied, self._per_piece(other))

    def _per_piece(self, output: _Output) -> float:
        """The mean log-probability."""
        lengths = [len(x.ids) + 1 for _, x in output.parts]
        totals = [x.score * self.run.decoding.penalty(n) for (_, x), n in zip(output.parts, lengths, strict=True)]
        return sum(totals) / sum(lengths)

    def _check(self, source: _Source, output: _Output) -> _Output:
        doubts = set(self._checks.failed(source.text, output.text))
        for read, written in output.parts:
            if len(written.ids) + 1 >= self.run.decoding.cap(len(read)):
                doubts.add("repetition")
            if UNKNOWN in written.ids and not self._protects:
                doubts.add("letter")
        if self._protects:
            lost = {kind_of(x) for x in _STAND_IN.findall(source.text) if x not in output.text}
            doubts |= {{NUMBER: "number", TERM: "term"}.get(kind, "omission") for kind in lost}
        return output._replace(doubts=frozenset(doubts))

    def _rescored(self, outputs: list[list[_Output]]) -> list[list[_Output]]:
        pairs = [(read, [*x.ids, EOS]) for each in outputs for output in each for read, x in output.parts]
        scores = iter(self._force(pairs))

        def rescored(output: _Output) -> _Output:
            penalty = self.run.decoding.penalty
            parts = [
                (read, Candidate(x.ids, math.fsum(next(scores)) / penalty(len(x.ids) + 1))) for read, x in output.parts
            ]
            return output._replace(parts=parts)

        return [sorted(map(rescored, each), key=lambda x: -x.score) for each in outputs]

    def _with_tags(self, sources: list[_Source], outputs: list[list[_Output]]) -> list[list[_Output]]:
        """Asks the model what `tag_alignment` needs to know, about all sentences at once."""
        tagged = [(source, source.tagged, each) for source, each in zip(sources, outputs, strict=True) if source.tagged]
        marked = [[source._replace(text=x) for x in sentence.marked_texts()] for source, sentence, _ in tagged]
        alone = _in_groups(functools.partial(self._search, width=self._width), marked)

        # Each output is scored given its whole sentence, and given that without each element.
        cases, pairs = [], []
        for (source, sentence, each), found in zip(tagged, alone, strict=True):
            translations = [next(x).text for x in found]
            read = self._encode([source._replace(text=x) for x in (sentence.plain, *sentence.unmarked_texts())])
            written, _ = self._codec.encode([x.text for x in each], self.run.decoding.longest_target, source=False)
            for rank, target in enumerate(written):
                cases.append((sentence, each, rank, self.run.vocabulary.pieces(target[:-1]), translations))
                pairs.append([(ids, target) for ids in read])

        for case, (whole, *partial) in zip(cases, _in_groups(self._force, pairs), strict=True):
            sentence, each, rank, pieces, translations = case
            drops = [np.subtract(whole, scores) for scores in partial]
            evidence = [Evidence(x, pieces, own) for x, own in zip(translations, drops, strict=True)]
            text, sure = tag_alignment.place(sentence, each[rank].text, evidence)
            each[rank] = each[rank]._replace(text=text, doubts=each[rank].doubts.union([] if sure else ["markup"]))
        return outputs

    def _join(
        self, requests: Sequence[Request], segments: Segments, outputs: list[list[_Output]], tally: SpanCounts | None
    ) -> list[list[_Result]]:
        """A text's k-th translation joins the k-th of each segment, or its best if it has fewer. Scores add up."""
        bounds = np.searchsorted(segments.rows, np.arange(len(requests) + 1)).tolist()
        results: list[list[_Result]] = [[] for _ in requests]
        for k in range(max(map(len, outputs), default=1)):
            chosen = [each[k if k < len(each) else 0] for each in outputs]
            texts, masks = self.segmenter.join(segments, _column(x.text for x in chosen), tally if k == 0 else None)
            for row, (start, end) in enumerate(itertools.pairwise(bounds)):
                if k == 0 or any(k < len(each) for each in outputs[start:end]):
                    own = chosen[start:end]
                    doubts = [name for x in own for name in x.doubts] + _unfit(requests[row], texts[row])
                    doubts += [name for name, mask in masks.items() if mask[row]]
                    pieces = self.run.vocabulary.pieces(piece for x in own for _, part in x.parts for piece in part.ids)
                    score = math.fsum(x.score for x in own)
                    results[row].append(_Result(Hypothesis(texts[row], score, tuple(pieces)), _in_order(doubts)))
        return results

    def _encode(self, sources: Sequence[_Source]) -> list[Ids]:
        spelt = self.segmenter.spelt(_column(map(self._worded, sources)), _column(x.controls for x in sources))
        return self._codec.encode(spelt.tolist(), self.run.decoding.longest_target)[0]  # spelling may add pieces

    def _worded(self, source: _Source) -> str:
        """To a public model, a number's stand-in is some hundreds. So it would write "1 days", and stumble at "pm"."""
        text = source.text.replace(source.one, "1", 1) if source.one else source.text
        return _HALF_DAY.sub(" o'clock", text) if self._reads_24_hours else text

    def _text(self, source: _Source, ids: Ids) -> str:
        if not self._protects:
            return self._codec.decode(ids)
        text = self._codec.decode(STRAY_BYTE if piece == UNKNOWN else piece for piece in ids)
        if source.one and source.one in source.text:
            text = _ONE.sub(source.one, text, 1)
        if UNWRITTEN not in text:
            return text
        return letters.restore(self.segmenter.placeholders.ops, _column([text]), self.run.target_lang)[0]

    def _force(self, pairs: list[tuple[Ids, Ids]]) -> list[Sequence[float]]:
        """The log-probability of each piece of each target. Those of a blank source are 0."""
        sizes = {index: max(map(len, pair)) for index, pair in enumerate(pairs) if pair[0] != [EOS]}
        budget = self.run.decoding.batch_tokens // 4  # the logits are large
        found = in_batches(self.engine.piece_log_probabilities, pairs, sizes, budget, self.engine.threads)
        return [[0.0] * len(target) if x is None else x for x, (_, target) in zip(found, pairs, strict=True)]

    def _too_long(self, sources: np.ndarray) -> np.ndarray:
        _, cut = self._codec.encode(sources.tolist(), self.run.decoding.max_length)
        return np.isin(np.arange(len(sources)), cut)


def _column(strings: Iterable[str]) -> np.ndarray:
    return np.fromiter(strings, object)


def _hypotheses(results: list[list[_Result]]) -> list[list[Hypothesis]]:
    return [[result.hypothesis for result in each] for each in results]


def _in_groups(ask: Callable[[list[Any]], list[Any]], groups: list[list[Any]]) -> list[list[Any]]:
    """The answers for each group, from one call for all."""
    answers = iter(ask([item for group in groups for item in group]))
    return [list(itertools.islice(answers, len(group))) for group in groups]


def _unfit(request: Request, text: str) -> list[str]:
    """The doubts that only the whole text shows."""
    valid = not request.catalogue or catalogues.is_valid(request.text, text, request.formats)
    fits = request.limit is None or len(text) <= request.limit
    return ["placeholder"] * (not valid) + ["length"] * (not fits)


def _in_order(doubts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(doubts), key=list(DOUBTS).index))
