"""Serve models over HTTP, with a page and LibreTranslate's API. The API key, if any, is read from XENDEC_API_KEY."""

import argparse
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from xendec_tf import cli
from xendec_tf.cli.flags import filled


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("serve", __doc__)
    parser.add_translator(nargs="+", help="folders that export wrote, or versions of them; one for each model")
    parser.add_memory()
    add = parser.add_argument
    add("--corrections", type=Path, metavar="FILE.jsonl", help="take corrections, and keep them in this file")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1; any address but loopback needs an API key")
    add("--port", type=int, default=5000, help="default: 5000; 0 takes a free one")
    add("--allow_origin", type=_origin, nargs="+", default=[], metavar="URL", help="sites whose pages may use it")
    return cli.run(parser, _serve, argv)


def _origin(word: str) -> str:
    if not re.fullmatch(r"[\w+.-]+://[^/*\s]+/?", word):
        raise argparse.ArgumentTypeError(f"must be a scheme and a host, such as https://wiki.example.org, not {word}")
    return word.lower().removesuffix("/")


def _serve(flags: argparse.Namespace) -> None:
    from xendec_tf.inference.translator import Translator
    from xendec_tf.serving import server

    load = functools.partial(Translator.load_all, checkpoint=flags.checkpoint, **cli.decoding_flags(flags))
    server.serve(filled(server.ServeJob, flags, key=os.environ.get("XENDEC_API_KEY", "")), load)


if __name__ == "__main__":
    sys.exit(main())
