"""Time beam search from text to text, with random weights, on synthetic sentences, with every output of one length."""

import argparse
import dataclasses
import string
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tools.benchmarks.peers import timing
from xendec_tf import cli
from xendec_tf.core.batch import EOS
from xendec_tf.text.processor import TextProcessor
from xendec_tf.text.vocabulary import Vocabulary

BATCH = timing.SEARCH_BATCH


def engine(flags: argparse.Namespace, vocabulary: Vocabulary, folder: Path) -> Callable[[list[str]], object]:
    cli.import_tensorflow()

    from xendec_tf.core.decoding_config import Decoding
    from xendec_tf.inference.translator import Translator
    from xendec_tf.layers.config import Model
    from xendec_tf.layers.transformer import blank_network
    from xendec_tf.layers.weights import initialise
    from xendec_tf.storage.run_folder import Run

    model = Model(flags.layers, flags.d_model, flags.ffn, flags.heads)
    decoding = Decoding(
        flags.beam, output_ratio=0, output_margin=flags.length, batch_tokens=BATCH * flags.beam * flags.length
    )
    run = Run(folder, decoding, vocabulary, "en", "xx", TextProcessor(), dataclasses.asdict(model))
    network = blank_network(model, vocabulary.size)
    initialise(network.named_weights(), 0)
    network.output_bias[EOS].assign(-100.0)  # so that only the length cap ends a sentence
    return Translator(run, network).translate


def main() -> None:
    parser = timing.sized_parser(__doc__, timing.SEARCH_SIZES)
    flags = parser.parse_args()

    random = np.random.default_rng(0)
    words = ["".join(letters) for letters in random.choice(list(string.ascii_lowercase), (2 * flags.vocab, 4))]
    vocabulary = Vocabulary.learn(words, flags.vocab)
    single = [vocabulary.decode([piece]) for piece in np.flatnonzero(vocabulary.starts_word()).tolist()]
    single = [word for word, length in zip(single, vocabulary.encode(single)[1], strict=True) if length == 2]
    lines = [" ".join(row) for row in random.choice(single, (flags.lines, flags.length - 1))]
    with tempfile.TemporaryDirectory() as folder:
        translate = engine(flags, vocabulary, Path(folder))
        translate(lines[:BATCH])
        timing.report(seconds=timing.seconds(lambda: translate(lines)))


if __name__ == "__main__":
    main()
