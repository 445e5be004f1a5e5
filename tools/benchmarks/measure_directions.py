"""Score a multilingual model on the directions that no pair shows, against going through a third language."""

import argparse
import sys
from pathlib import Path

import py3langid
import sacrebleu

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from xendec_tf import Translator
from xendec_tf.data.corpus import Corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build's folder")
    parser.add_argument("--pivot", default="en")
    parser.add_argument("--set", default="test", choices=["dev", "test"])
    flags = parser.parse_args()
    translators, corpus = Translator.load_all(flags.build), Corpus(flags.build / "prepared")
    py3langid.set_languages(sorted({code for direction in translators for code in direction}))
    for source, target in corpus.unseen:
        sources, references = corpus.towards(source, target).evaluation_set(flags.set)
        direct = translators[source, target].translate(sources)
        pivoted = translators[flags.pivot, target].translate(translators[source, flags.pivot].translate(sources))
        on_target = sum(py3langid.classify(line)[0] == target for line in direct) / len(direct)
        own, other = (sacrebleu.corpus_chrf(lines, [references]).score for lines in (direct, pivoted))
        print(f"{source} to {target}: {on_target:.1%} in {target}; chrF {own:.1f}, through {flags.pivot} {other:.1f}")


if __name__ == "__main__":
    main()
