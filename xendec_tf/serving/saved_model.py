"""A SavedModel for stock TF Serving: text in, text out, with no Python and no XLA in the graph."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from xendec_tf.inference.engines.run_engine import RunEngine
from xendec_tf.inference.search import beam
from xendec_tf.layers.transformer import Transformer
from xendec_tf.serving import protected_graph, warmup
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.graph import GraphText
from xendec_tf.text.protection.glossary import Glossary
from xendec_tf.text.protection.graph_columns import GraphColumns
from xendec_tf.text.protection.shield import Shield


def write(run: Run, networks: Sequence[Transformer], folder: Path, glossary: Glossary | None = None) -> None:
    decoding, module, engine = run.decoding, tf.Module(), RunEngine(networks, run.decoding)
    # A Session, and so TF Serving, finds only the variables that are tracked as TensorFlow's own.
    module.weights = [weight for network in networks for weight in network.named_weights().values()]
    # The signatures put text handling round these two, and `Translator` puts its own.
    module.search, module.force = engine.searcher(decoding.beam_size), engine.force
    module.text = text_graph = GraphText(run.vocabulary)
    shield = Shield(run.protection, glossary, GraphColumns())

    def search(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids, lengths, _ = text_graph.encode(text, decoding.max_length)
        lines, shape = tf.where(lengths > 1), tf.stack([tf.size(text), decoding.beam_size])
        blank = {"translations": tf.fill(shape, ""), "scores": tf.zeros(shape)}

        def translated() -> dict[str, tf.Tensor]:
            found = module.search(tf.gather_nd(ids, lines), tf.gather_nd(lengths, lines))
            flat = text_graph.decode(
                tf.reshape(found.ids, [tf.size(found.lengths), -1]), tf.reshape(found.lengths, [-1])
            )
            answers = {"translations": tf.reshape(flat, tf.shape(found.scores)), "scores": found.scores}
            return {name: tf.tensor_scatter_nd_update(blank[name], lines, answers[name]) for name in blank}

        answers = tf.cond(tf.size(lines) > 0, translated, lambda: blank)
        return answers["translations"], answers["scores"]

    @tf.function(input_signature=[_strings("text"), tf.TensorSpec([], tf.int32)], autograph=False)
    def best(text: tf.Tensor, n: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """At least the first `n` translations, and their scores."""
        return protected_graph.translate(shield, text, n, search) if shield else search(text)

    @tf.function(input_signature=[_strings("text")], autograph=False)
    def n_best(text: tf.Tensor) -> dict[str, tf.Tensor]:
        translations, scores = (tf.ensure_shape(x, [None, decoding.beam_size]) for x in best(text, decoding.beam_size))
        return {"translations": translations, "scores": scores}

    @tf.function(input_signature=[_strings("text")], autograph=False)
    def translate(text: tf.Tensor) -> dict[str, tf.Tensor]:
        translation, score = (tf.ensure_shape(x[:, 0], [None]) for x in best(text, 1))
        return {"translation": translation, "score": score}

    @tf.function(input_signature=[_strings("source"), _strings("target")], autograph=False)
    def score(source: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        def scored() -> tf.Tensor:
            sources, targets = tf.split(shield.flat(tf.concat([source, target], 0)), 2)
            ids, lengths, _ = text_graph.encode(targets, decoding.longest_output)
            forced = module.force(*text_graph.encode(sources, decoding.max_length)[:2], ids, lengths)
            return beam.penalised(forced.log_probability, lengths, decoding.length_penalty)

        aligned = tf.debugging.assert_equal(tf.size(source), tf.size(target), "source and target differ in length")
        with tf.control_dependencies([aligned]):
            return {"score": tf.ensure_shape(tf.cond(tf.size(source) > 0, scored, lambda: tf.zeros([0])), [None])}

    signatures = {"serving_default": translate, "n_best": n_best, "score": score}
    # TensorFlow reads [ and * in a path as a pattern while it saves, so it saves elsewhere first.
    with tempfile.TemporaryDirectory() as plain:
        tf.saved_model.save(module, plain, signatures)
        warmup.write(Path(plain), {"serving_default": ["text"], "n_best": ["text"], "score": ["source", "target"]})
        for path in Path(plain).iterdir():
            shutil.move(path, folder)


def _strings(name: str) -> tf.TensorSpec:
    return tf.TensorSpec([None], tf.string, name)
