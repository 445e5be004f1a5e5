"""The corpora that a recipe can name: Multi30k, WMT'14 with News Crawl, any of TFDS's, and a synthetic one."""

import dataclasses
import random
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from xendec_tf.core import errors, files
from xendec_tf.core.errors import UserError
from xendec_tf.data.config import Files, Source, SourceSize
from xendec_tf.data.download import Download, fetch_all
from xendec_tf.text import languages, reader

if TYPE_CHECKING:
    from xendec_tf.data.tfds_corpus import TfdsCorpus

# For estimates before anything is fetched. The pairs are TFDS's, and the crawl's lines the paper's over its years.
_WMT14_PAIRS = {"de": 4_500_000, "fr": 40_800_000}
_CRAWL_LINES_A_YEAR = {"en": 90_000_000 // 7, "de": 89_000_000 // 7, "fr": 42_000_000 // 8}
_CRAWL_BYTES_A_LINE = 48  # compressed; a guess
_WMT_PIECES_A_LINE = 32  # the mean of 8,941 English-German pairs


@dataclasses.dataclass(frozen=True)
class Multi30k(Source):
    """29,000 pairs. English and German have 145,000 captions as monolingual text; French has its own side.

    By Elliott, Frank, Sima'an and Specia (2016); the French is by Elliott et al. (2017). With all three languages, the
    first half of the lines pairs English with German and the second with French, so that no pair shows German-French.
    """

    multilingual: ClassVar[bool] = True

    url: str = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/"

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        codes = set(languages.listed(f"{source_lang},{target_lang}"))
        if not codes <= {"en", "de", "fr"}:
            raise UserError(f"Multi30k has en, de and fr, not {source_lang} and {target_lang}")
        listed = Path(__file__).with_name("multi30k.sha256").read_text().splitlines()
        checksums = {name: checksum for checksum, name in map(str.split, listed)}
        names = [name for name in checksums if name.split(".")[-2] in codes]
        fetch_all([Download(self.url + name, download_dir / name, checksums[name]) for name in names])

        def mono(language: str) -> tuple[str, ...]:
            captions = [name for name in names if name.startswith("task2") and name.endswith(f".{language}.gz")]
            return tuple(str(download_dir / name) for name in captions or [f"task1/raw/train.{language}.gz"])

        train, dev, test = ((str(download_dir / "task1/raw" / x),) for x in ("train", "val", "test_2016_flickr"))
        if "," not in source_lang + target_lang:
            return Files(train, dev, test, mono(target_lang), mono(source_lang))
        texts = tuple(path for code in languages.listed(target_lang) for path in mono(code))
        return Files(_halves(train[0], download_dir / "halves") if len(codes) == 3 else train, dev, test, texts)

    def estimate_size(self, source_lang: str, target_lang: str, download_dir: Path) -> SourceSize:
        return SourceSize(download_bytes=0 if (download_dir / "task1").is_dir() else 7_000_000)


def _halves(prefix: str, folder: Path) -> tuple[str, ...]:
    folder.mkdir(exist_ok=True)
    for half, foreign in enumerate(("de", "fr")):
        for code in ("en", foreign):
            lines = list(reader.read_lines(Path(f"{prefix}.{code}.gz")))
            middle = len(lines) // 2
            with files.replacing(folder / f"en{foreign}.{code}") as file:
                file.write("".join(f"{line}\n" for line in (lines[middle:] if half else lines[:middle])).encode())
    return str(folder / "ende"), str(folder / "enfr")


@dataclasses.dataclass(frozen=True)
class NewsCrawl:
    english_years: tuple[int, ...] = tuple(range(2007, 2014))
    foreign_years: tuple[int, ...] = tuple(range(2007, 2014))
    url: str = "http://www.statmt.org/"
    checksums: tuple[tuple[str, str], ...] = ()  # (file name, SHA-256); gzip's own checksum guards the others

    def __post_init__(self) -> None:
        for name in ("english_years", "foreign_years"):
            errors.require(self, name, all(2007 <= x <= 2014 for x in getattr(self, name)), "years from 2007 to 2014")

    def downloads(self, language: str, download_dir: Path) -> list[Download]:
        found = []
        for year in self.english_years if language == "en" else self.foreign_years:
            folder, name = "wmt14/training-monolingual-news-crawl", f"news.{year}.{language}.shuffled.gz"
            if year == 2014:
                folder, name = "wmt15/training-monolingual-news-crawl-v2", f"news.{year}.{language}.shuffled.v2.gz"
            found.append(Download(f"{self.url}{folder}/{name}", download_dir / name, dict(self.checksums).get(name)))
        return found


@dataclasses.dataclass(frozen=True)
class Tfds(Source):
    """A translation set of tensorflow-datasets, such as "wmt16_translate/ro-en", in either direction.

    It has no monolingual text, so `mono` and `source_mono` name files of the user's, as in `Files`.
    """

    name: str = ""
    mono: tuple[str, ...] = ()
    source_mono: tuple[str, ...] = ()

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        corpus = self._corpus(source_lang, target_lang, download_dir)
        corpus.fetch()
        prefixes = [corpus.folder / split for split in ("train", "validation", "test")]
        train, dev, test = ((str(x),) if _has_lines(Path(f"{x}.{source_lang}")) else () for x in prefixes)
        return Files(train, dev, test, self.mono, self.source_mono)

    def estimate_size(self, source_lang: str, target_lang: str, download_dir: Path) -> SourceSize:
        return _archives_size(self._corpus(source_lang, target_lang, download_dir))

    def _corpus(self, source_lang: str, target_lang: str, download_dir: Path) -> "TfdsCorpus":
        from xendec_tf.data.tfds_corpus import TfdsCorpus

        folder = download_dir / "_".join([*self.name.split("/"), *sorted((source_lang, target_lang))])
        return TfdsCorpus(self.name, (source_lang, target_lang), folder)


def _has_lines(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _archives_size(corpus: "TfdsCorpus") -> SourceSize:
    return SourceSize(sum(x.size or 0 for x in corpus.archives if not x.path.is_file()), corpus.working_bytes)


@dataclasses.dataclass(frozen=True)
class Wmt14(Source):
    """English with German or French, and News Crawl. Validates on newstest2013, and tests on newstest2014."""

    crawl: NewsCrawl = NewsCrawl()
    validate_on_2012_too: bool = False

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        corpus = self._corpus(source_lang, target_lang, download_dir)
        mono, source_mono = (self.crawl.downloads(language, download_dir) for language in (target_lang, source_lang))
        corpus.fetch(mono + source_mono)
        dev = ["newstest2012", "validation"] if self.validate_on_2012_too else ["validation"]
        pairs = [tuple(str(corpus.folder / name) for name in names) for names in (["train"], dev, ["test"])]
        crawls = [tuple(str(download.path) for download in side) for side in (mono, source_mono)]
        return Files(train=pairs[0], dev=pairs[1], test=pairs[2], mono=crawls[0], source_mono=crawls[1])

    def estimate_size(self, source_lang: str, target_lang: str, download_dir: Path) -> SourceSize:
        archives = _archives_size(self._corpus(source_lang, target_lang, download_dir))
        pair = source_lang, target_lang
        lines = {x.path: _CRAWL_LINES_A_YEAR[code] for code in pair for x in self.crawl.downloads(code, download_dir)}
        missing_lines = sum(count for path, count in lines.items() if not path.is_file())
        return archives._replace(
            download_bytes=archives.download_bytes + _CRAWL_BYTES_A_LINE * missing_lines,
            pair_pieces=_WMT_PIECES_A_LINE * _WMT14_PAIRS[_foreign(*pair)],
            mono_pieces=_WMT_PIECES_A_LINE * sum(lines.values()),
        )

    def _corpus(self, source_lang: str, target_lang: str, download_dir: Path) -> "TfdsCorpus":
        from xendec_tf.data.tfds_corpus import TfdsCorpus

        foreign = _foreign(source_lang, target_lang)
        folder = download_dir / f"wmt14_en{foreign}"
        return TfdsCorpus(f"wmt14_translate/{foreign}-en", (source_lang, target_lang), folder, ["newstest2012"])


def _foreign(source_lang: str, target_lang: str) -> str:
    if {source_lang, target_lang} not in ({"en", "de"}, {"en", "fr"}):
        raise UserError(f"Wmt14 pairs en with de or fr, not {source_lang} with {target_lang}; for others, use Tfds")
    return target_lang if source_lang == "en" else source_lang


_NOUNS = "cat dog bird farmer teacher king girl boy doctor horse sailor poet baker goat queen painter"
_ADJECTIVES = "small big young happy tired clever quiet brave hungry kind"
_VERBS = "see help follow find call like paint greet visit hear"
_PLACES = "river garden market bridge tower forest"
_PREPOSITIONS = "near behind under beside"


def _dictionary() -> dict[str, str]:
    syllables = [consonant + vowel for consonant in "bdgklmnprstvz" for vowel in "aeiou"]
    stems = [first + second + last for first in syllables for second in syllables for last in "lmr"]
    english = f"{_NOUNS} {_ADJECTIVES} {_VERBS} {_PLACES} {_PREPOSITIONS}".split()
    return dict(zip(english, random.Random(0).sample(stems, len(english)), strict=True))


class _Grammar:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._words = _dictionary()

    def _one_of(self, words: str) -> str:
        return self._random.choice(words.split())

    def _phrase(self, nouns: str, case: str = "") -> tuple[list[str], list[str], bool]:
        """A noun phrase in English and in the invented language, and whether it is plural."""
        noun = self._one_of(nouns)
        plural = self._random.random() < 0.4
        adjectives = [self._one_of(_ADJECTIVES)] if self._random.random() < 0.6 else []
        agreement = "ao"[nouns.split().index(noun) % 2] + ("s" if plural else "")
        english = ["the", *adjectives, noun + "s" if plural else noun]
        head = self._words[noun] + ("i" if plural else "") + case
        return english, ["l" + agreement, head, *(self._words[word] + agreement for word in adjectives)], plural

    def sentence(self) -> tuple[str, str]:
        subject, invented, plural = self._phrase(_NOUNS)
        thing, invented_thing, _ = self._phrase(_NOUNS, case="n")
        verb = self._one_of(_VERBS)
        negated = self._random.random() < 0.25
        predicate = ["do" if plural else "does", "not", verb] if negated else [verb if plural else verb + "s"]
        english = subject + predicate + thing
        if self._random.random() < 0.5:
            preposition = self._one_of(_PREPOSITIONS)
            place, invented_place, _ = self._phrase(_PLACES)
            english += [preposition, *place]
            invented += [*invented_place, self._words[preposition]]
        invented += [*invented_thing, self._words[verb] + ("un" if plural else "et"), *(["ne"] if negated else [])]
        return " ".join(english).capitalize() + ".", " ".join(invented).capitalize() + "."


@dataclasses.dataclass(frozen=True)
class Synthetic(Source):
    """No sentence stands in two of the sets.

    Simple English, and an invented language that puts the verb last and adjectives after their noun. Articles and
    adjectives agree with their noun in gender and number, objects take a case ending, and verbs agree with subjects.
    """

    pairs: int = 10_000
    mono_lines: int = 20_000
    held_out_pairs: int = 200
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("pairs", "mono_lines", "held_out_pairs"):
            errors.require(self, name, 0 < getattr(self, name) <= 10**6, "1 to 1,000,000")

    def fetch(self, source_lang: str, target_lang: str, download_dir: Path) -> Files:
        grammar = _Grammar(self.seed)
        used = set()
        folder = download_dir / "synthetic"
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
