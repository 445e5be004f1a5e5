"""`translate` and `Translator`, on a model that has learnt the demo."""

import gzip
import os
import pty
import subprocess
import sys

import pytest

from tests import support
from tests.support import lines, refusal, succeed, write
from xendec_tf import Translator


@pytest.fixture(scope="module")
def sources(demo_text):
    return lines(demo_text / "test.en")


def test_lines_in_are_lines_out(trained, translator, sources, tmp_path):
    given = [sources[0], "the cat " * 2500, "", " \t", "🦊 猫 </s> <mask>", sources[1]]
    (tmp_path / "in").write_bytes("\r\n".join(given).encode("utf-8-sig"))
    result = succeed("translate", f"--run_dir={trained}", f"--input={tmp_path / 'in'}", f"--output={tmp_path / 'out'}")
    found = lines(tmp_path / "out")
    assert [bool(line) for line in found] == [True, True, False, False, True, True]
    assert [found[0], found[5]] == translator.translate(sources[:2])
    assert "warning: line 2 is cut at the limit of 256 word pieces" in result.err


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


def test_sampling_is_seeded_by_line(translator, sources):
    def drawn(given, **options):
        return [hypothesis.text for hypothesis in translator.sample(given, **options)]

    hot = drawn(sources, temperature=1.5, seed=1)
    assert hot[7:] == drawn(sources[7:], temperature=1.5, seed=1, first_line=8) != drawn(sources[7:], temperature=1.5)
    assert drawn(sources, temperature=1e-4) == drawn(sources, temperature=9.0, top_k=1) != hot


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


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--input=absent", "cannot read absent"),
        ("--input=latin", "latin, line 2: not UTF-8"),
        ("--target=short", "in has 2 lines, but short has 1"),
        ("--run_dir=.", "is not a run folder"),
        ("--checkpoint=7", "one of the steps [100, 200, 300, 400]"),
        ("--beam_size=0", "--beam_size: must be 1 to 256, not 0"),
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


def test_a_terminal_is_answered_line_by_line_without_noise(trained, translator, sources):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "xendec_tf.translate", f"--run_dir={trained}"]
    with subprocess.Popen(
        line, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=support.environment()
    ) as process:
        for source in sources[:2]:
            os.write(ours, f"{source}\n".encode())
            assert process.stdout.readline().decode() == translator.translate([source])[0] + "\n"
        os.write(ours, b"\x04")
        assert process.communicate(timeout=60) == (b"", b"") and process.returncode == 0
    os.close(ours), os.close(theirs)


def test_a_pipe_is_answered_before_it_ends(trained):
    line = [sys.executable, "-m", "xendec_tf.translate", f"--run_dir={trained}"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=support.environment()) as process:
        process.stdin.write(b"The cat sees the dog.\n" + b"\n" * 2500)
        process.stdin.flush()
        assert process.stdout.readline().endswith(b".\n")
        process.stdin.close()
        assert process.stdout.read() == b"\n" * 2500
