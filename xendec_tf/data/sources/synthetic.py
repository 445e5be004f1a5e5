"""A synthetic corpus: simple English, and an invented language with other word order, cases and agreement.

The invented language puts the verb last, adjectives after their noun and postpositions after their phrase. Each noun
has one of two genders. Articles and adjectives agree with their noun in gender and number, objects take a case
ending, and the verb agrees with its subject.
"""

import dataclasses
import random
from pathlib import Path

from xendec_tf.core import errors, files
from xendec_tf.data.settings import Files, Source

_NOUNS = "cat dog bird farmer teacher king girl boy doctor horse sailor poet baker goat queen painter"
_ADJECTIVES = "small big young happy tired clever quiet brave hungry kind"
_VERBS = "see help follow find call like paint greet visit hear"
_PLACES = "river garden market bridge tower forest"
_PREPOSITIONS = "near behind under beside"


def _lexicon() -> dict[str, str]:
    syllables = [consonant + vowel for consonant in "bdgklmnprstvz" for vowel in "aeiou"]
    stems = [first + second + last for first in syllables for second in syllables for last in "lmr"]
    english = f"{_NOUNS} {_ADJECTIVES} {_VERBS} {_PLACES} {_PREPOSITIONS}".split()
    return dict(zip(english, random.Random(0).sample(stems, len(english)), strict=True))


class _Grammar:
    def __init__(self, seed: int) -> None:
        self._random, self._words = random.Random(seed), _lexicon()

    def _one_of(self, words: str) -> str:
        return self._random.choice(words.split())

    def _phrase(self, nouns: str, case: str = "") -> tuple[list[str], list[str], bool]:
        noun, plural = self._one_of(nouns), self._random.random() < 0.4
        adjectives = [self._one_of(_ADJECTIVES)] if self._random.random() < 0.6 else []
        agreement = "ao"[nouns.split().index(noun) % 2] + "s" * plural
        english = ["the", *adjectives, noun + "s" * plural]
        head = self._words[noun] + "i" * plural + case
        return english, ["l" + agreement, head, *(self._words[word] + agreement for word in adjectives)], plural

    def sentence(self) -> tuple[str, str]:
        subject, invented, plural = self._phrase(_NOUNS)
        thing, invented_thing, _ = self._phrase(_NOUNS, case="n")
        verb, negated = self._one_of(_VERBS), self._random.random() < 0.25
        predicate = ["do" if plural else "does", "not", verb] if negated else [verb + "s" * (not plural)]
        english = subject + predicate + thing
        if self._random.random() < 0.5:
            preposition, (place, invented_place, _) = self._one_of(_PREPOSITIONS), self._phrase(_PLACES)
            english += [preposition, *place]
            invented += [*invented_place, self._words[preposition]]
        invented += [*invented_thing, self._words[verb] + ("un" if plural else "et"), *["ne"] * negated]
        return " ".join(english).capitalize() + ".", " ".join(invented).capitalize() + "."


@dataclasses.dataclass(frozen=True)
class Synthetic(Source):
    """No sentence stands in two of the sets."""

    pairs: int = 10_000
    mono_lines: int = 20_000
    held_out_pairs: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("pairs", "mono_lines", "held_out_pairs"):
            errors.require(self, name, 0 < getattr(self, name) <= 10**6, "1 to 1,000,000")

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        folder, grammar, used = download_dir / "synthetic", _Grammar(self.seed), set()
        folder.mkdir(parents=True, exist_ok=True)
        sizes = {"test": self.held_out_pairs, "dev": self.held_out_pairs, "train": self.pairs}
        for name, size in (sizes | {"mono": self.mono_lines, "source_mono": self.mono_lines}).items():
            pairs: list[tuple[str, str]] = []
            while len(pairs) < size:
                if (pair := grammar.sentence()) not in used:
                    used.add(pair)
                    pairs.append(pair)
            for side, language in enumerate((source_lang, target_lang)):
                if name in sizes or name == ("source_mono", "mono")[side]:
                    with files.replacing(folder / f"{name}.{language}") as file:
                        file.write("".join(f"{pair[side]}\n" for pair in pairs).encode())
        names = "train", "dev", "test", f"mono.{target_lang}", f"source_mono.{source_lang}"
        train, dev, test, mono, source_mono = ((str(folder / name),) for name in names)
        return Files(train, dev, test, mono, source_mono)
