"""`inference.protected` in a graph."""

from collections.abc import Callable

import tensorflow as tf

from xendec_tf.text.protection.shield import Shield

_BATCH = 64  # sentences; one text may hold thousands

# Strings [B] to translations and scores [B, K]. A place that no translation fills has "".
Search = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def translate(shield: Shield, texts: tf.Tensor, n: tf.Tensor, search: Search) -> tuple[tf.Tensor, tf.Tensor]:
    """The first `n` translations of each text and their scores, [B, n]."""
    # The k-th copy of the texts gets the k-th translations. Search runs on the first copy alone.
    draft = shield.hide(tf.tile(texts, [n]))
    outputs, scores = (x[:, :n] for x in _in_batches(search, draft.sources[: tf.size(draft.sources) // n]))
    filled = outputs != ""
    outputs, scores = (tf.reshape(tf.transpose(tf.where(filled, x, x[:, :1])), [-1]) for x in (outputs, scores))
    totals = tf.math.unsorted_segment_sum(scores, shield.ops.select(draft.rows, draft.sent), tf.size(texts) * n)
    translations, totals = (
        tf.transpose(tf.reshape(x, [n, tf.size(texts)])) for x in (shield.restore(draft, outputs).texts, totals)
    )
    return translations, totals


def _in_batches(search: Search, sources: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Sentences of like length go together. With no sentence there is still one batch, to give the shapes."""
    order = tf.argsort(tf.strings.length(sources), stable=True)
    count = tf.maximum((tf.size(sources) + _BATCH - 1) // _BATCH, 1)

    def step(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        answers = search(tf.gather(sources, order[index * _BATCH : (index + 1) * _BATCH]))
        return index + 1, [array.write(index, x) for array, x in zip(arrays, answers, strict=True)]

    arrays = [tf.TensorArray(x, count, infer_shape=False, element_shape=[None, None]) for x in (tf.string, tf.float32)]
    _, arrays = tf.while_loop(lambda index, _: index < count, step, (0, arrays), parallel_iterations=1)
    outputs, scores = (tf.gather(array.concat(), tf.math.invert_permutation(order)) for array in arrays)
    return outputs, scores
