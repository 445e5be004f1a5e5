"""Which parts of a prepared folder an objective's stream reads, and in what proportions."""

import logging

from xendec_tf.core.batch import Streams
from xendec_tf.data.batching import Batching
from xendec_tf.data.corpus import Corpus, Part
from xendec_tf.data.mixing import Share, target_pieces
from xendec_tf.data.pairing import Partners
from xendec_tf.data.stream import Stream

log = logging.getLogger(__name__)


def stored_streams(streams: Streams, batching: Batching) -> list[tuple[str, int | None]]:
    """For each first stream, then the second: the part that it reads, and the one side of it, if only one."""
    names = [*streams.first, *["backtranslated"] * (batching.add_backtranslated and "parallel" in streams.first)]
    stand_ins = {"source_mono": ("parallel", 0), "mono": ("parallel", 1)} if batching.mono_ratio == 0 else {}
    return [stand_ins.get(name, (name, None)) for name in [*names, *filter(None, [streams.second])]]


def open_stream(corpus: Corpus, streams: Streams, batching: Batching, seed: int) -> Stream:
    stored, parts = stored_streams(streams, batching), []
    for name, side in stored:
        part = corpus.part(name)
        parts.append(part if side is None else Part(part[side], part[side]))
    second = _partners(corpus, parts.pop(), streams.second, batching) if streams.second else None
    pools = [corpus.pools(name) for name, _ in stored[: len(parts)]]
    weights: list[float] = [target_pieces(part, batching.row_length) for part in parts]
    weighted = any(len(own) > 1 for own in pools)
    if "parallel" in streams.first:
        real = streams.first.index("parallel")
        if batching.add_backtranslated and batching.backtranslated_ratio:
            weights[-1], weighted = batching.backtranslated_ratio * weights[real], True
        if batching.reverse_share:
            parts.append(Part(parts[real].target, parts[real].source))
            pools.append(pools[real])
            weights.append(sum(weights) * batching.reverse_share / (1 - batching.reverse_share))
            weighted = True
    shares = [Share(part, weights[part] * share, lines) for part, own in enumerate(pools) for lines, share in own]
    return Stream(parts, second, batching.row_length, seed, shares if weighted else ())


def _partners(corpus: Corpus, part: Part, stream: str, batching: Batching) -> Partners:
    ratio = batching.mono_ratio if stream != "parallel" else None
    limit = round(ratio * corpus.entry("parallel")[1]["kept"]) if ratio else None
    partners = Partners(part, batching.row_length, limit)
    if ratio and limit and partners.count < 0.9 * limit:
        reached = ratio * partners.count / limit
        log.warning("Batching.mono_ratio is %g, but the folder has text for only %.1f", ratio, reached)
    return partners
