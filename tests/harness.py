"""The product's packing and training step, fed with sentences that a test chooses."""

import dataclasses

import numpy as np
import tensorflow as tf

from xendec_tf.core.batch import CONTROL_PIECES, EOS
from xendec_tf.data.corpus import Part, Sentences, SentenceWriter
from xendec_tf.data.sampler import Cursor, Sampler
from xendec_tf.layers.config import Model
from xendec_tf.training.experiment import Experiment, Training
from xendec_tf.training.step import Step

VOCAB = 30
STILL = Model(layers=1, width=16, ffn_width=24, heads=2, dropout=0.0)


def random_sentences(random, lengths, vocab=VOCAB):
    return [[*random.integers(CONTROL_PIECES, vocab, length - 1), EOS] for length in lengths]


def store(stem, sentences, vocab=VOCAB):
    with SentenceWriter(stem, vocab) as writer:
        writer.add(np.concatenate(sentences), np.array([len(x) for x in sentences]))
    return Sentences(stem, len(sentences), vocab)


def part(folder, name, sources, targets, vocab=VOCAB):
    return Part(store(folder / f"{name}.source", sources, vocab), store(folder / f"{name}.target", targets, vocab))


class GivenPartners(Sampler):
    """Pairs the k-th first parent with the k-th second parent."""

    def _paired(self, epoch, window, random):
        slots = super()._paired(epoch, window, random)
        slots["second"] = slots["first"]
        slots["second_source"], slots["second_target"] = (x.lengths(slots["second"]) for x in self.second.part)
        return slots


def one_epoch(stream):
    """The plan of a corpus that fits one window, and its number of rows."""
    rows = 1
    while stream.plan(Cursor(), rows).end.epoch == 0:
        rows += 1
    return stream.plan(Cursor(), rows), rows


def unpack(values, slot, side, length):
    """One sentence's part of a packed [B, L, ...] array."""
    start = slot[f"{side}_start"]
    return np.asarray(values)[slot["row"], start : start + length]


def make_step(objective, model=STILL, vocab=VOCAB, dtype=tf.float32, seed=0, piece_counts=None, **sections):
    experiment = dataclasses.replace(Experiment(model=model, training=Training(objective=objective)), **sections)
    step = Step(experiment, np.ones(vocab, bool), tf.distribute.get_strategy(), dtype, piece_counts)
    if seed is not None:
        step.initialise(seed)
    return step


class SharedSteps(dict):
    """Takes the place of `Step` in the trainer, and hands out again one that has the same graphs."""

    def __call__(self, experiment, starts_word, strategy, dtype, piece_counts=None):
        in_no_graph = {"clip_norm": None, "rate_factor": 1.0, "warmup_updates": 1, "cooling": 0.0}
        optimizer = dataclasses.replace(experiment.optimizer, **in_no_graph)
        key = experiment.training.objective, experiment.model, optimizer, starts_word.tobytes(), dtype
        key += () if piece_counts is None else (experiment.training.shortlist, piece_counts.tobytes())
        if key not in self:
            self[key] = Step(experiment, starts_word, strategy, dtype, piece_counts)
        self.last = self[key]
        for moment in self.last.optimizer.moments.values():
            moment.assign(tf.zeros_like(moment))
        return self.last


def gradients(step, batches, counts, updates=0, most_rows=None):
    """The figures and the summed gradients of one update, which is then discarded."""
    for batch in batches:
        step.accumulate([batch], updates, counts, most_rows=most_rows)
    figures = step.reduce().figures
    summed = {name: total.numpy() for name, total in step.accumulator.gradients.items()}
    step.discard()
    return figures, summed


class Discarding:
    def add(self, weight, gradient):
        pass


def exhibits(step, batch, counts, updates=0):
    """What the objective's passes read and left, with the figures that it reported under "sums"."""
    tensors = tf.nest.map_structure(lambda x: x if x is None else tf.constant(x), batch)
    counts = {name: tf.constant(float(count)) for name, count in counts.items()}
    learner = step.learner(tensors, tf.constant(float(updates)), counts, accumulator=Discarding())
    passes = {name: (outcome.example, outcome) for name, outcome in learner.passes.items()}
    return passes | {"family": learner.family, "sums": {name: float(value) for name, value in learner.sums.items()}}


def dense_label(step, outcome, shape):
    """The label that a pass really trained against, [B, J, V]: its softmax less the gradient of its logits."""
    probabilities = tf.nn.softmax(step.network.logits(outcome.forward.states)).numpy()
    return probabilities - np.concatenate(outcome.prediction.residuals).reshape(*shape, -1)
