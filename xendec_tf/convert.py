"""Turn a public Marian (OPUS-MT), T5, M2M-100 or NLLB-200 model into a run folder."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("convert", __doc__)
    add = parser.add_argument
    add("--model", required=True, metavar="M", help="a folder as transformers saves it, or hf://OWNER/NAME[@REVISION]")
    add("--source_lang", required=True, metavar="CODE", help="one code, or several between commas")
    add("--target_lang", required=True, metavar="CODE", help="one code, or several, such as de,fr")
    add("--target_tag", default="", metavar="TAG", help="the model's tag for each target, such as pob for >>pob<<")
    add("--run_dir", type=Path, required=True, metavar="R", help="a new or empty folder")
    add("--noprotect", action="store_true", help="translate as the original does, without protecting placeholders")
    return cli.run(parser, _convert, argv)


def _convert(flags: argparse.Namespace) -> None:
    from xendec_tf.storage.run_folder import PublicRun, require_empty
    from xendec_tf.text import languages
    from xendec_tf.text.processor import Protection, TextProcessor

    require_empty(flags.run_dir)
    processor = TextProcessor(protection=None if flags.noprotect else Protection())
    run = PublicRun.load(flags.model, flags.source_lang, flags.target_lang, processor, flags.target_tag)
    cli.import_tensorflow()
    network = run.network()
    dataclasses.replace(run, folder=flags.run_dir).write_weights_only(network)
    print(f"{flags.run_dir} translates {languages.in_words(run.directions)}, as {run.origin}")


if __name__ == "__main__":
    sys.exit(main())
