"""`xendec NAME`, the same as `python -m xendec_tf.NAME`."""

import importlib
import sys

from xendec_tf import __version__
from xendec_tf.core.errors import suggestion

COMMANDS = (
    "build",
    "convert",
    "prepare",
    "train",
    "translate",
    "evaluate",
    "export",
    "serve",
    "average",
    "backtranslate",
    "robustness",
    "study",
)


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        return importlib.import_module(f"xendec_tf.{name}").main(arguments)
    if name == "--version":
        print(__version__)
    elif name in ("-h", "--help"):
        print("usage: xendec COMMAND [--help]\n")
        for command in COMMANDS:
            print(f"  {command:<15}{importlib.import_module(f'xendec_tf.{command}').__doc__}")
    else:
        print(f"error: no command {name}{suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
