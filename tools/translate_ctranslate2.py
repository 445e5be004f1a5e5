"""Translate standard input with a CTranslate2 export. Needs ctranslate2 and sentencepiece, and not TensorFlow."""

import argparse
import itertools
import json
import os
import sys
import unicodedata
from pathlib import Path

import ctranslate2
import sentencepiece


class FastTranslator:
    def __init__(self, version: Path) -> None:
        self._decoding = json.loads((version / "xendec.json").read_bytes())["decoding"]
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=(version / "vocabulary.model").read_bytes())
        # A batch to each core is faster than all cores on one batch.
        self._model = ctranslate2.Translator(str(version), inter_threads=len(os.sched_getaffinity(0)), intra_threads=1)

    def translate(self, sentences: list[str]) -> list[str]:
        decoding = self._decoding
        clean = [" ".join(unicodedata.normalize("NFC", line).split()) for line in sentences]
        sources = [x[: decoding["max_length"] - 1] for x in self._pieces.encode(clean, out_type=str)]
        cap = int(decoding["output_ratio"] * (max(map(len, sources)) + 1)) + decoding["output_margin"] - 1
        results = self._model.translate_batch(
            sources,
            max_batch_size=max(1, decoding["batch_tokens"] // decoding["beam_size"]),
            batch_type="tokens",
            beam_size=decoding["beam_size"],
            length_penalty=decoding["length_penalty"],
            max_decoding_length=cap,
            suppress_sequences=[["<pad>"], ["<s>"], ["<unk>"], ["<mask>"]],
        )
        texts = (" ".join(self._pieces.decode(result.hypotheses[0]).split()) for result in results)
        return [text if line else "" for line, text in zip(clean, texts, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", type=Path, help="such as exports/fast/1")
    version = parser.parse_args().version
    if not (version / "model.bin").is_file():
        sys.exit(f"error: {version} is not a version of a CTranslate2 export")
    translator, lines = FastTranslator(version), (raw.decode("utf-8-sig") for raw in sys.stdin.buffer)
    try:
        while block := list(itertools.islice(lines, 2000)):
            sys.stdout.buffer.write("".join(f"{text}\n" for text in translator.translate(block)).encode())
    except UnicodeDecodeError:
        sys.exit("error: the input is not UTF-8 text")


if __name__ == "__main__":
    main()
