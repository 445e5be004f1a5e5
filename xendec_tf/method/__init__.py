"""F2-XEnDec as a library: the noise, the crossover and the soft-label loss. docs/python.md has a loop that uses it."""

from xendec_tf.core.batch import Pairs
from xendec_tf.core.randomness import Key
from xendec_tf.core.rows import from_padded, is_word
from xendec_tf.layers.loss import cross_entropy
from xendec_tf.method.crossover import Crossover, offspring

__all__ = ["Crossover", "Key", "Pairs", "cross_entropy", "from_padded", "is_word", "offspring"]
