"""Measures what a protected model keeps, and what that costs. docs/shipping.md has the figures and the method."""

import argparse
import collections
import dataclasses
import random
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import sacrebleu

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from xendec_tf import Translator, formats
from xendec_tf.inference.pipeline import Pipeline
from xendec_tf.placeholders.training_examples import lexicon
from xendec_tf.text import reader

# Not the product's own table, so that a gap in that shows here.
SPANS = {
    "printf specifiers": r"%(?:\d+\$)?[-+#0']*[\d*]*(?:\.[\d*]+)?(?:hh|ll|[hlzjt])?[diouxXeEfgGcspm%]",
    "options": r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9]",
    "URLs and e-mail addresses": r"(?:https?|ftp)://[\w/.?=&#~%-]*[\w/]|[\w.-]+@[\w.-]+\w",
    "tags": r"</?[a-z]+(?: [^<>]*=[^<>]*)?/?>",
    "numbers": r"\d+",
    "line breaks and tabs": r"[\n\t]",
}
NOT_PROSE = r"\S*(?:--|/|@|\$)\S*|<[^<>]*>|`[^`]*`|\{[^{}]*\}"  # a word in an option, a path or a tag is no term
TERMS = 200
CHECKS = "glossary", "capitals"
STEPS = {"_split": "masking", "_join": "masking", "_with_tags": "placing tags"}
STEPS |= dict.fromkeys(("_by_promise", "_checked"), "checks and further tries")


def chrf(translations: list[str], references: list[str], lowercase: bool = False) -> float:
    return sacrebleu.CHRF(lowercase=lowercase).corpus_score(translations, [references]).score


def spans(sources: list[str], translations: list[str]) -> None:
    for name, pattern in SPANS.items():
        found = [[collections.Counter(re.findall(pattern, x)) for x in side] for side in (sources, translations)]
        kept = sum((wanted & given).total() for wanted, given in zip(*found, strict=True))
        print(f"  {name}: kept {kept} of {sum(x.total() for x in found[0])}")


def glossary(translator: Translator, sources: list[str], references: list[str], plain: list[str]) -> None:
    """The terms are words that mostly occur together in these very pairs, as the references spell them."""
    spellings = collections.Counter(word for text in references for word in re.findall(r"\w+", text))
    spelt = {word.lower(): word for word, _ in spellings.most_common()[::-1]}
    pairs = sorted((x, spelt[y]) for x, y in lexicon(zip(sources, references, strict=True), 0.5).items() if y in spelt)
    terms = dict(random.Random(0).sample(pairs, min(TERMS, len(pairs))))
    translations = translator.translate(sources, glossary=terms, catalogue=True)
    words = [re.findall(r"\w+", re.sub(NOT_PROSE, " ", text).lower()) for text in sources]
    wanted = [(index, terms[x].casefold()) for index, each in enumerate(words) for x in each if x in terms]
    before, after = (
        sum(term in side[i].casefold().replace("_", "") for i, term in wanted) for side in (plain, translations)
    )
    print(f"  glossary of {len(terms)} terms: of {len(wanted)} matches, {after} used ({before} without it)")
    print(f"    placed by the repair: {translator.tally.terms_repaired} of {translator.tally.terms}")
    print(f"    chrF {chrf(translations, references):.2f}")


def capitals(translator: Translator, pairs: list[tuple[str, str, str]]) -> None:
    """On the entries that are only words, since capitals would change what a specifier or an option means."""
    sources, references, plain = map(list, zip(*(x for x in pairs if not re.search("[%_<&/-]", x[0])), strict=True))
    loud = translator.translate([x.upper() for x in sources])
    scores = [chrf(x, references, lowercase=True) for x in (loud, plain)]
    print(f"  capitals, {len(sources)} entries: lower-cased chrF {scores[0]:.2f}, against {scores[1]:.2f}")


def speed(translator: Translator, name: str, texts: list[str], catalogue: bool = False) -> list[str]:
    """Translates, and prints the CPU time and the share of each step in it."""
    spent = collections.defaultdict[str, float](float)

    def timed(step: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.process_time()
            result = method(*arguments, **keywords)
            spent[step] += time.process_time() - start
            return result

        return call

    methods: dict[str, Any] = {x: timed(step, getattr(Pipeline, x)) for x, step in STEPS.items()}
    with mock.patch.multiple(Pipeline, **methods):
        translations = timed("all", translator.translate)(texts, catalogue=catalogue)
    shares = ", ".join(f"{step} {spent[step] / spent['all']:.1%}" for step in dict.fromkeys(STEPS.values()))
    print(f"  {name}: {spent['all']:.1f} CPU s; {shares}")
    return translations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run or an export")
    parser.add_argument("--test", required=True, help="a program's strings with their translations, in any format")
    parser.add_argument("--prose", type=Path, help="lines to time, one by one and as one long string")
    parser.add_argument("--checks", nargs="*", choices=CHECKS, default=CHECKS, help="beside chrF and the spans kept")
    flags = parser.parse_args()
    translator = Translator.load(flags.model)
    files = formats.find_pairs([flags.test], (translator.source_lang, translator.target_lang))
    sources, references = map(list, zip(*((x, y) for file in files for x, y in file.read() if x and y), strict=True))
    plain = speed(translator, f"{len(sources)} entries", sources, catalogue=True)
    print(f"  chrF {chrf(plain, references):.2f}; {dataclasses.asdict(translator.tally)}")
    spans(sources, plain)
    triples = list(zip(sources, references, plain, strict=True))
    if "glossary" in flags.checks:
        glossary(translator, sources, references, plain)
    if "capitals" in flags.checks:
        capitals(translator, triples)
    if flags.prose:
        prose = list(reader.read_lines(flags.prose))
        speed(translator, f"{len(prose)} lines of prose", prose)
        for text in (" ".join(prose[: len(prose) // 10]), " ".join(prose)):
            speed(translator, f"one string of {len(text):,} characters", [text])


if __name__ == "__main__":
    main()
