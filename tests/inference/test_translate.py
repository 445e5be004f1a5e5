"""`translate` and `Translator`, on a model that has learnt the demo."""

import gzip
import os

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

from tests import support
from tests.support import lines, refusal, succeed, write
from xendec_tf import Translator, UserError
from xendec_tf.core.batch import BOS


@pytest.fixture(scope="module")
def sources(demo_text):
    return lines(demo_text / "test.en")


def test_lines_in_are_lines_out(trained, translator, sources, tmp_path):
    given = [sources[0], "the cat " * 200, "", " \t", "🦊 猫 </s> \u2581 <mask>", sources[1]]
    (tmp_path / "in").write_bytes("\r\n".join(given).encode("utf-8-sig"))
    result = succeed("translate", f"--run_dir={trained}", f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}")
    found = lines(tmp_path / "out")
    assert [bool(line) for line in found] == [True, True, False, False, True, True]
    assert [found[0], found[5]] == translator.translate(sources[:2])
    assert "(U+2581) is read as a space in 1 line(s), first in line 5" in result.err


def test_an_output_may_be_gzipped_but_may_not_be_an_input(trained, translator, sources, tmp_path):
    given, run = write(tmp_path / "in", sources[:2]), f"--run_dir={trained}"
    assert "would overwrite" in refusal("translate", run, f"--input={given}", f"--output={given}")
    assert "would overwrite" in refusal(
        "evaluate", run, f"--source={given}", f"--reference={given}", f"--output={given}"
    )
    succeed("translate", run, f"--input={given}", f"--output={given}.gz")
    assert gzip.decompress((tmp_path / "in.gz").read_bytes()).decode().splitlines() == translator.translate(sources[:2])


def test_a_translation_does_not_depend_on_its_batch_mates(translator, sources):
    assert translator.translate(sources) == [translator.translate([line])[0] for line in sources]
    assert translator.translate([]) == []


def test_scoring_a_hypothesis_gives_its_score(translator, sources):
    for source, found in zip(sources[:8], translator.n_best(sources[:8], 6), strict=True):
        scores = [hypothesis.score for hypothesis in found]
        assert len({x.pieces for x in found}) == 6 and scores == sorted(scores, reverse=True)
        assert translator.score([source] * 6, [x.pieces for x in found]) == pytest.approx(scores, abs=1e-4)
        assert translator.score([source], [found[0].text]) == pytest.approx(scores[:1], abs=1e-4)


def drawn(translator, sources, **options):
    return [hypothesis.text for hypothesis in translator.sample(sources, **options)]


def test_sampling_is_seeded_by_line(trained, translator, sources):
    """A batch's shape changes the rounding, which can move a draw across the border between two pieces."""
    singly = Translator.load(trained, batch_tokens=1)
    options = {"temperature": 9.0, "top_k": 3, "seed": 1}
    expected = drawn(singly, sources[:10], **options)
    assert drawn(singly, sources[7:10], first_line=8, **options) == expected[7:]
    assert drawn(singly, sources[7:10], **options) != expected[7:]
    assert drawn(singly, sources[7:10], first_line=8, **options | {"seed": 2}) != expected[7:]
    batched = drawn(translator, sources[:10], **options)
    assert sum(x != y for x, y in zip(batched, expected, strict=True)) <= 1


def test_cold_sampling_is_greedy(translator, sources):
    assert drawn(translator, sources, temperature=1e-4) == drawn(translator, sources, temperature=9.0, top_k=1)


def test_alignments_link_every_target_word_and_beat_chance(translator, demo_text, sources):
    targets = lines(demo_text / "test.xx")
    found, hits = translator.align([*sources, ""], [*targets, "x"]), []
    assert found.pop() == []
    for source, target, links in zip(sources, targets, found, strict=True):
        assert sorted(j for _, j in links) == list(range(len(target.split())))
        assert all(0 <= i < len(source.split()) for i, _ in links)
        noun = 1 + (
            source.split()[1]
            in ["small", "big", "young", "happy", "tired", "clever", "quiet", "brave", "hungry", "kind"]
        )
        hits.append((noun, 1) in links)  # the subject's noun is always the second word of the target
    assert sum(hits) > 0.6 * len(hits)


def test_columns(trained, translator, sources, tmp_path):
    flags = f"--run_dir={trained}", f"--input={write(tmp_path / 'in', [sources[0], '', sources[1]])}"
    rows = [line.split("\t") for line in succeed("translate", *flags, "--n_best=2", "--alignments").out.splitlines()]
    assert [row[0] for row in rows] == list("11233") and {len(row) for row in rows} == {4}
    assert rows[0][3] == " ".join(f"{i}-{j}" for i, j in translator.align(sources[:1], [rows[0][1]])[0])
    scored = succeed(
        "translate", *flags, f"--target={write(tmp_path / 'to', [rows[0][1], '', rows[3][1]])}"
    ).out.split()
    assert [float(scored[0]), float(scored[2])] == pytest.approx([float(rows[0][2]), float(rows[3][2])], abs=1e-4)
    assert rows[4][3] == " ".join(f"{i}-{j}" for i, j in translator.align(sources[1:2], [rows[4][1]])[0])


def test_a_line_too_long_to_align_is_named_among_lists(trained, sources, tmp_path):
    text = write(tmp_path / "in", [sources[0], " ".join(sources[:12])])
    flags = f"--run_dir={trained}", f"--input={text}", "--n_best=3", "--alignments", "--max_length=40"
    assert "line 2 is too long" in refusal("translate", *flags)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--input=absent", "cannot read absent"),
        ("--input=latin", "latin, line 2: not UTF-8"),
        ("--target=short", "in has 2 lines, but short has 1"),
        ("--run_dir=.", "is not a run folder"),
        ("--checkpoint=7", "one of the steps [100, 200, 300, 400]"),
        ("--beam_size=0", "--beam_size: must be 1 to 256, not 0"),
        ("--beam_size=100000", "--beam_size: must be 1 to 256, not 100000"),
        ("--n_best=100000", "--n_best: must be 1 to 256, not 100000"),
        ("--temperature=nan", "--temperature: must be above 0"),
        ("--export_dir=.", "not allowed with argument --run_dir"),
        ("--output=absent/out", "the folder absent does not exist"),
        ("--top_k=3", "need --sample"),
    ],
)
def test_refusals_keep_the_old_output(trained, tmp_path, monkeypatch, flag, message):
    monkeypatch.chdir(tmp_path)
    write("in", "ab"), write("short", "a"), write("out", ["old"]), (tmp_path / "latin").write_bytes(b"a\ncaf\xe9\n")
    assert message in refusal("translate", f"--run_dir={trained}", "--input=in", "--output=out", flag)
    assert lines("out") == ["old"] and len(list(tmp_path.iterdir())) == 4


def test_a_damaged_best_checkpoint_gives_way_to_an_earlier_one(trained_copy, sources, tmp_path):
    os.truncate(trained_copy / "checkpoints/00000400/weights.npz", 100)
    given = f"--input={write(tmp_path / 'in', sources[:1])}"
    assert (
        "using the checkpoint before it"
        in succeed("translate", f"--run_dir={trained_copy}", given, "--checkpoint=last").err
    )
    with pytest.raises(Exception, match="damaged"):
        Translator.load(trained_copy, 400)


def test_a_string_is_read_as_a_line_of_a_file_is(translator, sources):
    given = [sources[0], "\ufeff" + sources[0], sources[0].replace(" ", "\0\n")]
    plain, *others = (translator.n_best([line], 1) for line in given)
    assert others == [plain, plain]
    assert translator.translate(["\ufeff", "\ud800"]) == ["", *translator.translate(["?"])]
    with pytest.raises(UserError, match="n of 1 to 256, not 100000"):
        translator.n_best(sources, 100000)


def test_loading_turns_tf32_off_and_gives_the_keras_model(trained):
    tf.config.experimental.enable_tensor_float_32_execution(True)
    model = Translator.load(trained, 100).model
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    assert isinstance(model, keras.Model)
    support.assert_same_arrays(support.stored(trained, 100), {k: x.numpy() for k, x in model.named_weights().items()})


def test_the_keras_models_logits_agree_with_the_scores(translator, trained, demo_text):
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(trained / "vocabulary.model"))
    source, target = (lines(demo_text / f"test.{language}")[0] for language in ("en", "xx"))
    x, y = pieces.encode(source, add_eos=True), pieces.encode(target, add_eos=True)
    table = tf.nn.log_softmax(translator.model({"source": [x], "target": [[BOS, *y[:-1]]]}))[0].numpy()
    expected = table[np.arange(len(y)), y].sum() / ((5 + len(y)) / 6) ** 0.6
    assert translator.score([source], [target]) == pytest.approx([expected], abs=1e-4)
