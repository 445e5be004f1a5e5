"""Compare runs on noisy input: dropped words and code-switching."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.core import files
from xendec_tf.core.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("robustness", __doc__)
    parser.add_model(action="extend", nargs="+")
    parser.add_evaluation_set()
    add = parser.add_argument
    add("--fractions", type=float, nargs="+", default=[0, 0.1, 0.2, 0.3], metavar="X", help="of the source's words")
    add("--seed", type=int, default=0, metavar="N")
    add("--output_dir", type=Path, required=True, metavar="O", help="gets robustness.json, its plot and the noisy text")
    return cli.run(parser, _measure, argv)


def _measure(flags: argparse.Namespace) -> None:
    fractions = sorted(set(flags.fractions))
    if not all(0 <= fraction <= 1 for fraction in fractions) or not 0 <= flags.seed < 2**32:
        raise UserError("--fractions must be between 0 and 1, and --seed from 0 to 2^32 - 1")
    cli.import_tensorflow()
    from xendec_tf.evaluation import noisy_input
    from xendec_tf.evaluation.bleu import Scoring
    from xendec_tf.evaluation.sets import evaluation_set
    from xendec_tf.inference.api import Translator

    sources, references, label = evaluation_set(
        flags.run_dir[0], flags.source, flags.reference, flags.data_dir, flags.set
    )
    systems = {str(run): Translator.load(run, flags.checkpoint, **cli.decoding_flags(flags)) for run in flags.run_dir}
    if len({(system.source_lang, system.target_lang) for system in systems.values()}) > 1:
        raise UserError("the runs translate between different languages")
    aligner = systems[str(flags.run_dir[0])]
    inputs = noisy_input.noisy_inputs(aligner, sources, references, fractions, flags.seed)
    curves = noisy_input.measure(systems, inputs, references, Scoring(aligner.target_lang, flags.lowercase))

    flags.output_dir.mkdir(parents=True, exist_ok=True)
    for (kind, fraction), lines in inputs.items():
        with cli.output(flags.output_dir / f"{kind}_{fraction:g}.{aligner.source_lang}") as write:
            write("".join(f"{line}\n" for line in lines))
    with files.replacing(flags.output_dir / "robustness.png") as file:
        file.write(noisy_input.plot(curves, fractions))
    about = {"format": 1, "set": label, "seed": flags.seed, "lowercase": flags.lowercase, "fractions": fractions}
    files.write_json(flags.output_dir / "robustness.json", about | {"tokenized_bleu": curves})
    print(noisy_input.table(curves, fractions))


if __name__ == "__main__":
    sys.exit(main())
