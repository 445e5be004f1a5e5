"""Score a run or a file of translations: tokenized BLEU, sacreBLEU and chrF; BLEURT and YiSi-1 if asked."""

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xendec_tf import cli
from xendec_tf.core.errors import UserError
from xendec_tf.text import reader

if TYPE_CHECKING:
    from xendec_tf.evaluation.bleu import Score, Scoring


class _Texts(NamedTuple):
    hypotheses: list[str]
    references: list[str]
    baseline: list[str] | None
    language: str
    label: str


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_model(required=False)
    parser.add_evaluation_set()
    add = parser.add_argument
    add("--hypothesis", type=Path, metavar="FILE", help="translations to score, in place of a run")
    add("--target_lang", metavar="CODE", help="the language of --hypothesis")
    add("--pretokenized", action="store_true", help="the files are tokenised already")
    add("--split_compounds", action="store_true", help="split at hyphens for tokenized BLEU, as Vaswani et al. do")
    add("--baseline", type=Path, metavar="PATH", help="a run or a file of translations, for a paired bootstrap test")
    add("--bleurt", type=Path, metavar="DIR", help="a BLEURT checkpoint")
    add("--yisi_vectors", type=Path, metavar="FILE", help="word vectors for YiSi-1, in word2vec's text format")
    add("--yisi_encoder", type=Path, metavar="DIR", help="an ONNX text encoder for YiSi-1")
    add("--output", type=Path, metavar="FILE", help="also write the run's translations")
    add("--json", action="store_true", help="print one JSON object")
    return cli.run(parser, _evaluate, argv)


def _evaluate(flags: argparse.Namespace) -> None:
    from xendec_tf.evaluation import significance
    from xendec_tf.evaluation.bleu import Scoring

    if (flags.run_dir is None) == (flags.hypothesis is None):
        raise UserError("give either --run_dir or --hypothesis")
    texts = _from_run(flags) if flags.run_dir else _from_files(flags)
    scoring = Scoring(texts.language, flags.lowercase, flags.pretokenized, flags.split_compounds)
    scores = scoring.scores(texts.hypotheses, texts.references) | _learned_scores(flags, texts, scoring)
    tests = {}
    if texts.baseline is not None:
        tests = significance.compare(scoring, texts.baseline, texts.hypotheses, texts.references)
    if flags.json:
        report: dict[str, Any] = {name: score.value for name, score in scores.items()}
        report |= {"set": texts.label, "lines": len(texts.references)}
        report |= {"signatures": {name: score.signature for name, score in scores.items()}}
        print(json.dumps(report | ({"paired_bootstrap": tests} if tests else {})))
        return
    print(f"{texts.label}: {len(texts.references):,} lines")
    for name, (value, signature) in scores.items():
        test = " (baseline {baseline:.2f}, p = {p_value:.3f})".format(**tests[name]) if name in tests else ""
        digits = 4 if name.startswith(("bleurt", "yisi")) else 2
        print(f"{name:<16}{value:7.{digits}f}{test}  {signature}")


def _lines(path: Path, pretokenized: bool) -> list[str]:
    from xendec_tf.evaluation.bleu import normalise_tokenized

    return [(normalise_tokenized if pretokenized else reader.normalise)(line or "") for line in reader.raw_lines(path)]


def _aligned(path: Path, references: list[str], label: object, pretokenized: bool) -> list[str]:
    return [line for line, _ in reader.side_by_side(_lines(path, pretokenized), references, (path, label))]


def _from_files(flags: argparse.Namespace) -> _Texts:
    if not flags.reference or not (flags.target_lang or flags.pretokenized):
        raise UserError("--hypothesis needs --reference and --target_lang")
    if flags.output:
        raise UserError("--output keeps a run's translations, and so needs --run_dir")
    references = _lines(flags.reference, flags.pretokenized)
    hypotheses = _aligned(flags.hypothesis, references, flags.reference, flags.pretokenized)
    baseline = flags.baseline and _aligned(flags.baseline, references, flags.reference, flags.pretokenized)
    return _Texts(hypotheses, references, baseline, flags.target_lang or "", str(flags.hypothesis))


def _from_run(flags: argparse.Namespace) -> _Texts:
    cli.refuse_overwriting(flags.output, flags.source, flags.reference, flags.baseline)
    cli.import_tensorflow()
    from xendec_tf.evaluation.sets import evaluation_set
    from xendec_tf.inference.api import Translator

    sources, references, label = evaluation_set(flags.run_dir, flags.source, flags.reference, flags.data_dir, flags.set)
    baseline = None
    if flags.baseline and flags.baseline.is_dir():
        baseline = Translator.load(flags.baseline, flags.checkpoint, **cli.decoding_flags(flags)).translate(sources)
    elif flags.baseline:
        baseline = _aligned(flags.baseline, references, label, flags.pretokenized)
    translator = Translator.load(flags.run_dir, flags.checkpoint, **cli.decoding_flags(flags))
    hypotheses = translator.translate(sources)
    if flags.output:
        with cli.output(flags.output) as write:
            write("".join(f"{line}\n" for line in hypotheses))
    return _Texts(hypotheses, references, baseline, translator.target_lang, label)


def _learned_scores(flags: argparse.Namespace, texts: _Texts, scoring: "Scoring") -> dict[str, "Score"]:
    from xendec_tf.evaluation import contextual, yisi
    from xendec_tf.evaluation.bleu import Score

    sides, found = (texts.hypotheses, texts.references), {}
    if flags.bleurt:
        cli.import_tensorflow()
        from xendec_tf.evaluation.bleurt import Bleurt

        found["bleurt"] = Bleurt(flags.bleurt).scores(*sides), flags.bleurt
    if flags.yisi_vectors:
        hypotheses, references = map(scoring.tokens, sides)
        found["yisi"] = yisi.with_word_vectors(hypotheses, references, flags.yisi_vectors), flags.yisi_vectors
    if flags.yisi_encoder:
        found["yisi_contextual"] = contextual.with_encoder(*sides, flags.yisi_encoder), flags.yisi_encoder
    return {name: Score(statistics.fmean(each), f"model:{path.resolve().name}") for name, (each, path) in found.items()}


if __name__ == "__main__":
    sys.exit(main())
