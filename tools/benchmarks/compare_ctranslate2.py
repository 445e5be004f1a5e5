"""Time an export of T5 against CTranslate2's own int8 conversion, in turns, from text to text, and score both.

Needs an idle machine. Make the peer with `ct2-transformers-converter --quantization int8 --copy_files spiece.model`.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import sacrebleu
import sentencepiece

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from xendec_tf import Translator
from xendec_tf.text.reader import read_lines
from xendec_tf.text.vocabulary import cores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("export", "peer", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--prefix", default="translate English to German: ")
    parser.add_argument("--batch_tokens", type=int, default=2048, help="the peer's")
    parser.add_argument("--turns", type=int, default=3)
    flags = parser.parse_args()
    sources, references = list(read_lines(flags.source)), list(read_lines(flags.reference))
    tokeniser = sentencepiece.SentencePieceProcessor(model_file=str(flags.peer / "spiece.model"))
    model = ctranslate2.Translator(str(flags.peer), inter_threads=cores(), intra_threads=1)

    def peer(lines: list[str]) -> list[str]:
        pieces = [[*tokeniser.encode(flags.prefix + line, out_type=str), "</s>"] for line in lines]
        results = model.translate_batch(pieces, beam_size=2, max_batch_size=flags.batch_tokens, batch_type="tokens")
        return [tokeniser.decode(result.hypotheses[0]) for result in results]

    systems: dict[str, Callable[[list[str]], list[str]]] = {
        "xendec_tf": Translator.load(flags.export).translate,
        "CTranslate2": peer,
    }
    for translate in systems.values():
        translate(sources[:50])
    for _ in range(flags.turns):
        for name, translate in systems.items():
            started = time.perf_counter()
            found = translate(sources)
            speed = len(sources) / (time.perf_counter() - started)
            print(
                f"{name}: {speed:.1f} sentences a second, chrF {sacrebleu.corpus_chrf(found, [references]).score:.2f}"
            )


if __name__ == "__main__":
    main()
