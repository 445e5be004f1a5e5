"""The real server round stubs of models, so that tests decide when a batch ends. Run it with export folders.

A version's xendec.json holds its directions, as in "en de,de en". A text becomes "VERSION/BATCH SIZE/TEXT". Its
sentences, which end at ". ", are a batch each. Some are special: "hold FILE" creates FILE and waits until it is gone,
"touch FILE" creates it, "refuse" is a user's error, "crash ..." is a bug, and "doubt" and "human" get such a record.
"""

import logging
import os
import sys
import time
from pathlib import Path

from xendec_tf import UserError
from xendec_tf.core.records import Translation
from xendec_tf.inference.batching import in_batches
from xendec_tf.inference.translation_memory import TranslationMemory
from xendec_tf.inference.translator import locate
from xendec_tf.serving import api, connections, server


class Stub:
    protects = False
    min_match = 0.5

    def __init__(self, version, direction):
        self.version = version
        self.source_lang, self.target_lang = direction
        self.memory = TranslationMemory()

    def translate(self, texts):
        sentences = [(x,) for text in texts for x in text.split(". ") if x]
        sizes = {index: len(sentences) - index for index in range(len(sentences))}  # so that they are searched in order
        in_batches(lambda batch: [search(x) for x in batch], sentences, sizes, budget=1, threads=1)
        return [f"{self.version.name}/{len(texts)}/{text}" for text in texts]

    def translate_with_details(self, texts, scored):
        assert not scored
        texts = [getattr(text, "text", text) for text in texts]
        records = {"doubt": {"match": 0.5, "doubts": ("number",)}, "human": {"origin": "memory", "match": 1.0}}
        found = zip(texts, self.translate(texts), strict=True)
        return [Translation(self.memory.lookup(x) or y, **records.get(x, {})) for x, y in found]


def load(export):
    version = locate(export)
    directions = [tuple(words.split()) for words in (version / "xendec.json").read_text().split(",")]
    if not all(directions):
        raise UserError("it is damaged")
    return {direction: Stub(version, direction) for direction in directions}


def search(sentence):
    if sentence.startswith(("hold ", "touch ")):
        gate = Path(sentence.partition(" ")[2])
        gate.touch()
        while sentence.startswith("hold ") and gate.exists():
            time.sleep(0.002)
    if sentence == "refuse":
        raise UserError("refused")
    if sentence.startswith("crash"):
        raise ValueError(sentence)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    api.cores = lambda: 1
    api.MAX_REQUESTS = 4
    server.POLL_SECONDS = 0.01
    api.WAIT_SECONDS = connections.WAIT_SECONDS = float(os.environ.get("WAIT_SECONDS", 300))
    job = server.ServeJob(
        [Path(name) for name in sys.argv[1:]],
        corrections=Path(name) if (name := os.environ.get("CORRECTIONS")) else None,
        key=os.environ.get("XENDEC_API_KEY", ""),
        allow_origin=["https://wiki.example.org"],
    )
    server.serve(job, load)
