"""Translate standard input with a CTranslate2 export: the same as `xendec translate --export_dir=VERSION`."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from xendec_tf import translate

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="such as exports/fast/1")
    sys.exit(translate.main([f"--export_dir={parser.parse_args().version}"]))
