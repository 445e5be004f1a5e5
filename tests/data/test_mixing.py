"""Shares of the updates."""

import collections
import hashlib
import types

import numpy as np
import pytest

from tests import harness
from tests.support import ROOT
from xendec_tf.core.batch import EOS, Streams
from xendec_tf.core.errors import UserError
from xendec_tf.data import sampler
from xendec_tf.data.config import Batching
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.sampler import Cursor, Sampler, Share, open_sampler


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """Every piece of a sentence is its number: 100 short ones, 5 too long, 800 long, and another part of 3."""
    monkeypatch.setattr(sampler, "WINDOW_PAIRS", 200)
    lengths = [3] * 100 + [40] * 5 + [12] * 800
    big = [[*[1000 + n] * (length - 1), EOS] for n, length in enumerate(lengths)]
    small = [[*[5000 + n] * 5, EOS] for n in range(3)]
    return [harness.part(tmp_path, "big", big, big, 6000), harness.part(tmp_path, "small", small, small, 6000)]


SHARES = [Share(0, 5, range(105)), Share(0, 3, range(105, 905)), Share(1, 2)]


def test_each_pool_has_its_share_of_the_pieces_and_goes_round_evenly(parts):
    stream = Sampler(parts, None, 24, 7, SHARES)
    plan = stream.plan(Cursor(), 5000)
    target = stream.batch(plan, 0, 5000).first.target
    numbers = target.ids[(target.positions == 0) & (target.segments > 0)]
    pools = [numbers[(low <= numbers) & (numbers < high)] for low, high in ((1000, 1100), (1105, 1905), (5000, 5003))]
    pieces = np.array([len(pool) * length for pool, length in zip(pools, (3, 12, 6), strict=True)])
    assert pieces.sum() == (target.segments > 0).sum()
    assert pieces / pieces.sum() == pytest.approx([0.5, 0.3, 0.2], abs=0.005)
    for pool, size in zip(pools[:2], (100, 800), strict=True):
        times = collections.Counter(pool.tolist())
        assert len(times) == size and max(times.values()) - min(times.values()) <= 3
    assert pieces.sum() // (300 + 9600 + 18) == plan.end.epoch
    assert stream.epochs(plan.end) == pytest.approx(pieces.sum() / (300 + 9600 + 18), rel=0.05)


def test_a_weighted_stream_resumes_exactly(parts):
    walked, cursor = Sampler(parts, None, 24, 7, SHARES), Cursor()
    for _ in range(30):
        plan = walked.plan(cursor, 47)
        assert (Sampler(parts, None, 24, 7, SHARES).plan(cursor, 47).slots == plan.slots).all()
        cursor = plan.end
    assert cursor.epoch > 1
    assert Sampler(parts, None, 24, 8, SHARES).plan(plan.start, 47).slots.tolist() != plan.slots.tolist()


def test_a_pool_with_nothing_that_fits_is_refused(parts):
    with pytest.raises(UserError, match=r"raise Batching\.row_length"):
        Sampler(parts, None, 24, 7, [Share(0, 1, range(100, 105)), Share(1, 1)])


def test_without_weights_the_batches_are_those_of_the_first_release(monkeypatch):
    monkeypatch.setattr(sampler, "WINDOW_PAIRS", 64)
    stream = open_sampler(
        Corpus(ROOT / "tests/released/1/prepared"), Streams(second="mono"), Batching(row_length=64), 1
    )
    batch = stream.batch(stream.plan(Cursor(), 400), 0, 400)
    digest = hashlib.sha256(b"".join(side.ids.tobytes() for pairs in batch[:2] for side in pairs)).hexdigest()
    assert digest[:16] == "d0bb181f7000f556"


def test_backtranslations_come_in_their_ratio_and_real_pairs_in_both_directions(tmp_path):
    class Folder:
        """Each side of each part repeats a piece of its own."""

        vocabulary = types.SimpleNamespace(one_way=False, prefixes={})
        is_multilingual = False

        def part(self, name):
            source, target, count = {"parallel": (10, 11, 50), "backtranslated": (12, 13, 900)}[name]
            return harness.part(tmp_path, name, [[source] * 3 + [EOS]] * count, [[target] * 3 + [EOS]] * count)

        def pools(self, name):
            return [(range(self.part(name).target.count), 1.0)]

    levers = {"add_backtranslated": True, "backtranslated_ratio": 3, "reverse_share": 0.2}
    stream = open_sampler(Folder(), Streams(), Batching(row_length=4, **levers), 1)
    source, target = (side.ids for side in stream.batch(stream.plan(Cursor(), 2000), 0, 2000).first)
    seen = collections.Counter(zip(source[:, 0], target[:, 0], strict=True))
    expected = {(10, 11): 400, (12, 13): 1200, (11, 10): 400}
    assert dict(seen) == pytest.approx(expected, abs=15)
