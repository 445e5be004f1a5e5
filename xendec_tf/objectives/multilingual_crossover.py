"""The crossover of pairs from different directions, after mXEncDec (Cheng et al., 2022)."""

import dataclasses

from xendec_tf.core.batch import Streams
from xendec_tf.objectives.parallel_crossover import ParallelCrossover


@dataclasses.dataclass(frozen=True)
class MultilingualCrossover(ParallelCrossover):
    """First parents come by `Batching.temperature`, and second ones by the size of their direction.

    So a direction with little text is mostly the larger parent. `method.crossover` blends the parents' tags.
    """

    def streams(self) -> Streams:
        return Streams(second="parallel", same_language=False)
