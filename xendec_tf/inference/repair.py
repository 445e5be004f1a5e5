"""Repairs near matches: the human's words stay where the source is the same, and the model translates the rest."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xendec_tf.core.records import Request
from xendec_tf.inference import merge
from xendec_tf.inference.leanings import Scored, Weighed
from xendec_tf.inference.tokens import Edit, Token, align, edited, edits, join, literals, negations, split

_SHARED = 0.5  # of the letters. Two sentences that share only short words say different things
_NEEDED = 3.0  # the leaning of an edit that the new source asks for
_STALE = -6.0  # that of a word which must not stay

Score = Callable[[list[str], list[str]], list[Scored]]


class ModelCalls(NamedTuple):
    translate: Callable[[list[Request]], list[str]]
    score: Score


class NearMatch(NamedTuple):
    request: Request
    own: str  # the model's translation of it
    old_source: str
    human: str  # the translation of that

    def sources(self) -> tuple[list[Token], list[Token]]:
        return split(self.old_source), split(self.request.text)

    def negations_gained(self) -> int:
        old, new = self.sources()
        return negations(new) - negations(old)


def repair(model: ModelCalls, jobs: Sequence[NearMatch]) -> list[str | None]:
    """Tries three ways, from the gentlest on. None where each would lose the change, or all of the human's words."""
    copied = [
        NearMatch(x.request, x.own, *merge.copy_changes(x.old_source, x.request.text, x.human, x.own)) for x in jobs
    ]
    found: dict[NearMatch, str | None] = {job: job.human for job in copied if not edits(*job.sources())}

    left = [job for job in dict.fromkeys(copied) if job not in found and _shared(*job.sources()) > _SHARED]
    weighed = _weigh(model, left)
    found |= {job: _transplant(job, *weighed[job]) for job in left}

    left = [job for job in left if found[job] is None]
    bases = model.translate([dataclasses.replace(job.request, text=job.old_source, limit=None) for job in left])
    found |= {job: _merge(job, split(base), *weighed[job]) for job, base in zip(left, bases, strict=True)}

    texts = [found.get(job) for job in copied]
    return [text if text and _follows_literals(job, text) else None for job, text in zip(jobs, texts, strict=True)]


def _shared(old: list[Token], new: list[Token]) -> float:
    common = sum(len(old[place].text) for place in align(old, new))
    return 2 * common / sum(len(token.text) for token in old + new)


def _weigh(model: ModelCalls, jobs: list[NearMatch]) -> dict[NearMatch, tuple[Weighed, Weighed]]:
    """The human's translation and the model's. One call scores all, so that its batches are full."""
    pairs = [(source, text) for x in jobs for source in (x.request.text, x.old_source) for text in (x.human, x.own)]
    scored = dict(zip(pairs, model.score([x for x, _ in pairs], [x for _, x in pairs]), strict=True))

    def weighed(job: NearMatch, text: str) -> Weighed:
        return Weighed.of(split(text), scored[job.request.text, text], scored[job.old_source, text])

    return {job: (weighed(job, job.human), weighed(job, job.own)) for job in jobs}


def _transplant(job: NearMatch, human: Weighed, own: Weighed) -> str | None:
    """Puts the model's fresh phrases in place of the human's stale ones, if each change of the source has one."""
    old, new = job.sources()
    changes = edits(old, new)
    changed = [token for edit in changes for token in old[edit.start : edit.end] + edit.new]
    are_plain_words = all(token.text == "-" or (token.is_word and not token.is_literal) for token in changed)
    stale = human.stale()
    if not are_plain_words or len(stale) != len(changes) or any(edit.start == edit.end for edit in changes):
        return None
    fresh = [own.tokens[x] for x in own.fresh()]
    # A phrase that is far shorter than its source, for this pair of languages, is only a part of its translation.
    least = [len(join(edit.new)) * len(job.own) / len(job.request.text) / 2 for edit in changes]
    if not any(least):
        moves = [Edit(x.start, x.stop, [], human.tokens[x.start].space) for x in stale]
    elif len(fresh) == len(stale) and all(0 < size <= len(join(x)) for size, x in zip(least, fresh, strict=True)):
        moves = [_in_place_of(x, phrase, human.tokens) for x, phrase in zip(stale, fresh, strict=True)]
    else:
        return None
    tokens = edited(human.tokens, moves)
    return join(tokens) if negations(tokens) - negations(human.tokens) == job.negations_gained() else None


def _in_place_of(stale: slice, fresh: list[Token], human: list[Token]) -> Edit:
    """A fresh phrase may bring along a word that the human has beside the stale one."""
    has_first = stale.start > 0 and human[stale.start - 1].stem == fresh[0].stem
    has_last = stale.stop < len(human) and human[stale.stop].stem == fresh[-1].stem
    return Edit(stale.start - has_first, stale.stop + has_last, fresh, " ")


def _merge(job: NearMatch, base: list[Token], human: Weighed, own: Weighed) -> str | None:
    """`base` is the model's translation of the old source."""
    negated = job.negations_gained()
    if negated and negated * (negations(own.tokens) - negations(base)) <= 0:
        return None  # the model missed one, so that no edit shows it
    changes = edits(base, own.tokens)
    needed = changes if negated else _needed(base, changes, own)
    only_adds = all(edit.start == edit.end for edit in edits(*job.sources()))
    stale = {x.text for x, leaning in zip(*human, strict=True) if x.is_word and leaning <= _STALE and not only_adds}
    text = join(merge.merge(base, human.tokens, changes, needed, stale))
    return None if text == join(own.tokens) and job.human != join(base) else text


def _needed(base: list[Token], changes: list[Edit], own: Weighed) -> list[Edit]:
    """The model also rewords what did not change, and such words do not lean. Nor do literals, which it never reads."""
    gains = []
    shift = 0
    for edit in changes:
        # A deletion shows in the token after it.
        gains.append(own.leanings[edit.start + shift :][: max(1, len(edit.new))].clip(0).sum())
        shift += len(edit.new) - (edit.end - edit.start)
    return [
        edit
        for edit, gain in zip(changes, gains, strict=True)
        if gain >= min(_NEEDED, max(gains)) or literals(base[edit.start : edit.end]) != literals(edit.new)
    ]


def _follows_literals(job: NearMatch, text: str) -> bool:
    """Whether each literal or accelerator that the source gained or lost came or went, as it did for the model."""
    source = job.request.text
    old, new, own, repaired = (literals(split(side)) for side in (job.old_source, source, job.own, text))
    marks = [
        mark for mark in "_&~" if mark in source + job.old_source and source.count(mark) == job.own.count(mark) < 2
    ]
    same_marks = not job.request.catalogue or all(text.count(mark) == source.count(mark) for mark in marks)
    return same_marks and (new - old) & own <= repaired and not (old - new - own) & repaired
