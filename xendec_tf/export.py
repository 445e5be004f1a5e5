"""Export a run for TF Serving or CTranslate2."""

import argparse
import functools
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.core.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("export", __doc__)
    parser.add_model()
    add = parser.add_argument
    add("--output_dir", type=Path, required=True, metavar="O", help="gets the versions O/1, O/2, ...")
    add("--format", choices=["saved_model", "ctranslate2"], default="saved_model")
    add("--quantization", choices=["float32", "int8"], default="float32", help="for ctranslate2")
    return cli.run(parser, _export, argv)


def _export(flags: argparse.Namespace) -> None:
    if flags.format == "saved_model" and flags.quantization != "float32":
        raise UserError("--quantization needs --format=ctranslate2")
    cli.import_tensorflow()
    from xendec_tf.serving import ctranslate, saved_model, versions
    from xendec_tf.storage.run_folder import Run

    write = saved_model.write
    if flags.format == "ctranslate2":
        ctranslate.require_library()
        write = functools.partial(ctranslate.write, quantization=flags.quantization)
    run = Run.open(flags.run_dir, **cli.decoding_flags(flags))
    version = versions.publish(run, run.network(flags.checkpoint), flags.output_dir, write)
    if run.moses:
        logging.getLogger("xendec_tf").warning(
            "this run was trained with Moses: its export takes and gives tokenised text"
        )
    print(version)


if __name__ == "__main__":
    sys.exit(main())
