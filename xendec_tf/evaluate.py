"""Score a model or a file of translations: tokenized BLEU, sacreBLEU and chrF; BLEURT and YiSi-1 if asked."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.cli.flags import add_evaluation_set, direction_flags, filled, model_folders


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_translator(required=False)
    add_evaluation_set(parser)
    add = parser.add_argument
    add("--hypothesis", type=Path, metavar="FILE", help="translations to score, in place of a model")
    add("--target_lang", default="", metavar="CODE", help="of --hypothesis, or of a model that has several")
    add("--source_lang", default="", metavar="CODE", help="likewise, the language that is translated from")
    add("--pretokenized", action="store_true", help="the files are tokenised already")
    add("--split_compounds", action="store_true", help="split at hyphens for tokenized BLEU, as Vaswani et al. do")
    add("--baseline", type=Path, metavar="PATH", help="a run, an export or a file of translations to compare with")
    add("--bleurt", type=Path, metavar="DIR", help="a BLEURT checkpoint")
    add("--yisi_vectors", type=Path, metavar="FILE", help="word vectors for YiSi-1, in word2vec's text format")
    add("--yisi_encoder", type=Path, metavar="DIR", help="an ONNX text encoder for YiSi-1")
    add("--output", type=Path, metavar="FILE", help="also write the model's translations")
    add("--report", type=Path, metavar="FILE.html", help="also write a page of scores, intervals and examples")
    add("--json", action="store_true", help="print one JSON object")
    return cli.run(parser, _evaluate, argv)


def _evaluate(flags: argparse.Namespace) -> None:
    from xendec_tf.evaluation.comparison import table
    from xendec_tf.evaluation.job import EvaluationJob
    from xendec_tf.evaluation.learned_metrics import LearnedMetrics
    from xendec_tf.evaluation.sets import SetChoice

    job = filled(
        EvaluationJob,
        flags,
        choice=filled(SetChoice, flags),
        learned=filled(LearnedMetrics, flags),
        models=model_folders(flags),
        decoding=cli.decoding_flags(flags),
        direction=direction_flags(flags),
    )
    summary = job.run(cli.output).summary()
    print(json.dumps(summary) if flags.json else table(summary))


if __name__ == "__main__":
    sys.exit(main())
