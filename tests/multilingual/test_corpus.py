import collections
import json

import numpy as np
import pytest
import tensorflow as tf

from tests.multilingual.conftest import LANGUAGES, MEANINGS, WORDS, aligned, said
from tests.support import lines, refusal, succeed, write
from xendec_tf.core.batch import BOS, EOS, MASK, Packed, Pairs, Streams, Tagged
from xendec_tf.core.randomness import Key
from xendec_tf.data.config import Batching
from xendec_tf.data.corpus import Corpus
from xendec_tf.data.sampler import Cursor, open_sampler
from xendec_tf.formats import corrections
from xendec_tf.formats.directions import by_direction, find_pairs, of_catalogues
from xendec_tf.method import crossover
from xendec_tf.noise import Noise
from xendec_tf.training.step import as_tensors

HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: {}\\n"\n\n'


def language_of(text):
    (language,) = {code for code, words in WORDS.items() if set(text.split()) <= set(words)}
    return language


def drawn(folder, streams=Streams(), rows=600, **batching):  # noqa: B008
    corpus = Corpus(folder)
    sampler = open_sampler(corpus, streams, Batching(row_length=16, **batching), 1)
    return corpus, sampler.batch(sampler.plan(Cursor(), rows), 0, rows)


def first_sentences(corpus, pairs):
    """Of each row: its tag, its source and its target."""
    for row in range(len(pairs.source.ids)):
        source, target = (side.ids[row][side.segments[row] == 1] for side in pairs)
        yield corpus.vocabulary.pieces(source[:1])[0], *map(corpus.vocabulary.decode, (source[1:], target))


def prepare(tmp_path, *flags):
    return "prepare", *LANGUAGES, f"--data_dir={tmp_path / 'prepared'}", "--noprotect", "--vocab_size=400", *flags


def tmx(path, meanings):
    variants = ("".join(f'<tuv xml:lang="{x}"><seg>{said(x, [one])[0]}</seg></tuv>' for x in WORDS) for one in meanings)
    return write(path, ['<tmx version="1.4"><header/><body>', *(f"<tu>{x}</tu>" for x in variants), "</body></tmx>"])


def catalogue(path, language, meanings, stated=True):
    pairs = zip(said("en", meanings), said(language, meanings), strict=True)
    return write(path, [HEADER.format(language * stated), *(f'msgid "{a}"\nmsgstr "{b}"\n' for a, b in pairs)])


def test_each_pair_trains_both_directions_under_its_targets_tag(prepared):
    corpus, batch = drawn(prepared)
    seen = set()
    for tag, source, target in first_sentences(corpus, batch.first):
        direction = language_of(source), language_of(target)
        assert tag == f"<2:{direction[1]}>"
        assert said(direction[1], [map(WORDS[direction[0]].index, source.split())]) == [target]
        seen.add(direction)
    assert seen == {("en", "de"), ("de", "en"), ("en", "fr"), ("fr", "en")}
    assert corpus.unseen == [("de", "fr"), ("fr", "de")]
    assert corpus.towards("de", "fr").evaluation_set("test") == tuple(
        said(x, MEANINGS[2020:2050]) for x in ("de", "fr")
    )


@pytest.mark.parametrize(("temperature", "french"), [(1, 1 / 5), (2, 1 / 3), (1000, 1 / 2)])
def test_the_temperature_evens_out_a_pair_of_a_quarter_the_size(prepared, temperature, french):
    corpus, batch = drawn(prepared, rows=3000, temperature=temperature)
    tags = collections.Counter(corpus.vocabulary.pieces(batch.first.source.ids[batch.first.source.tags > 0]))
    assert tags["<2:fr>"] / (tags["<2:fr>"] + tags["<2:de>"]) == pytest.approx(french, abs=0.03)


@pytest.mark.parametrize("streams", [Streams(second="mono"), Streams(second="parallel", same_language=False)])
def test_second_parents_have_the_first_ones_language_unless_the_objective_crosses_them(prepared, streams):
    corpus, batch = drawn(prepared, streams)
    parents = zip(*(first_sentences(corpus, pairs) for pairs in batch[:2]), strict=True)
    tags = {(first[0], second[0]) for first, second in parents if first[0] != "<2:en>"}  # English has no such text
    assert all(a == b for a, b in tags) == streams.same_language
    assert all(tag == f"<2:{language_of(target)}>" for tag, _, target in first_sentences(corpus, batch.second))


def test_noise_passes_over_the_tag(prepared):
    corpus, batch = drawn(prepared, Streams(second="mono"), rows=20)
    clean = as_tensors(batch).second.source
    noisy = Noise(1.0, 10.0).corrupt(clean, tf.constant(corpus.vocabulary.starts_word()), Key(1)).ids.numpy()
    kept = (batch.second.source.tags > 0) | (batch.second.source.ids <= EOS)
    np.testing.assert_array_equal(noisy, np.where(kept, batch.second.source.ids, MASK))


@pytest.mark.parametrize(("language", "fed"), [(1, [0, 0.6, 0.6]), (2, [0, 0, 0])])
def test_tags_blend_by_the_parents_shares_and_the_decoder_reads_one_language(language, fed):
    def parent(tag, words, target):
        source = Tagged(*map(tf.constant, ([[20 + tag, *words, EOS]], [[1] * 5], [[*range(5)]], [[tag, 0, 0, 0, 0]])))
        return Pairs(source, Packed(*map(tf.constant, ([[*target, EOS]], [[1] * 3], [[*range(3)]]))))

    first, second = parent(1, [5, 6, 7], [8, 9]), parent(language, [10, 11, 12], [13, 14])
    given = crossover.source_shares(first.source, second.source, tf.constant([[False, False, True, False, False]]))
    np.testing.assert_allclose(given.second, [[0.25, 0, 1, 0, 0]])
    np.testing.assert_allclose(given.first, [[0.75, 1, 0, 1, 1]])
    child = crossover.offspring(first, second, given, crossover.Both(tf.fill([1, 3], 0.4), tf.fill([1, 3], 0.6)))
    assert child.decoder_input.ids[0].numpy().tolist() == [[BOS, 8, 9]]
    np.testing.assert_allclose(child.decoder_input.shares, [[1 - np.array(fed)], [fed]], atol=1e-6)
    np.testing.assert_allclose(child.labels[1].share, 0.6)


def test_a_tmx_gives_all_its_pairs_and_holds_out_the_same_units_in_each(tmp_path):
    succeed(*prepare(tmp_path, "--train", tmx(tmp_path / "all.tmx", MEANINGS[:200])))
    corpus = Corpus(tmp_path / "prepared")
    assert [len(pool) for pool, _ in corpus.pools("parallel")] == [180] * 6
    for name in ("dev", "test"):
        german = [set(corpus.towards(*x).evaluation_set(name)[x.index("de")]) for x in corpus.directions if "de" in x]
        assert len(german[0]) == 10 and german == german[:1] * 4


def test_catalogues_tables_and_aligned_files_of_a_folder_give_their_own_directions(tmp_path):
    (folder := tmp_path / "text").mkdir()
    catalogue(folder / "a.po", "de", MEANINGS[:3])
    catalogue(folder / "other.po", "de", MEANINGS[:3]).write_text(HEADER.format("pl") + 'msgid "a"\nmsgstr "b"\n')
    rows = zip(said("fr", MEANINGS[3:8]), said("en", MEANINGS[3:8]), strict=True)
    write(folder / "b.csv", ["French,English", *map(",".join, rows)])
    aligned(folder / "c", ("de", "fr"), MEANINGS[8:15])
    succeed(*prepare(tmp_path, "--train", folder, "--dev", aligned(tmp_path / "dev", WORDS, MEANINGS[20:22])))
    pools = json.loads((tmp_path / "prepared/manifest.json").read_text())["parts"]["parallel"]["pools"]
    sizes = {"-".join(pool["direction"]): pool["kept"] for pool in pools}
    assert sizes == {"en-de": 3, "de-en": 3, "en-fr": 5, "fr-en": 5, "de-fr": 7, "fr-de": 7}
    assert lines(tmp_path / "prepared/dev.fr-de.de") == said("de", MEANINGS[20:22])


def test_a_correction_serves_its_own_direction_alone(tmp_path):
    corrections.append(path := tmp_path / "corrections.jsonl", corrections.Correction("en", "fr", "one", "un"))
    assert set(by_direction([path], [("en", "fr"), ("fr", "en"), ("de", "fr")])) == {("en", "fr")}


def test_no_file_serves_two_variants_of_a_language(tmp_path):
    for code in ("pt", "pt_BR"):
        write(tmp_path / f"{code}.po", [HEADER.format(code), 'msgid "one"\nmsgstr "um"'])
    for european in ("pt", "pt-PT"):
        wanted = [("en", "pt-BR"), ("en", european)]
        expected = {"pt.po": [wanted[1]], "pt_BR.po": [wanted[0]]}
        assert {file.paths[0].name: [file.languages] for file in find_pairs([tmp_path], wanted)} == expected
        assert {path.name: own for path, own in of_catalogues(tmp_path.iterdir(), wanted).items()} == expected


def test_a_folders_templates_and_other_languages_are_passed_over_and_strange_files_named(tmp_path, caplog):
    catalogue(tmp_path / "de.po", "de", MEANINGS[:3])
    unit = '<trans-unit id="a"><source>one</source></trans-unit>'
    write(tmp_path / "app.xlf", [f'<xliff version="1.2"><file source-language="en"><body>{unit}</body></file></xliff>'])
    write(tmp_path / "other.csv", ["es,it", "uno,uno"])
    write(tmp_path / "legal_en.txt", ["one"])
    assert [file.name for file in find_pairs([tmp_path], [("en", "de"), ("en", "fr")])] == [str(tmp_path / "de.po")]
    assert caplog.messages[-1].endswith(": legal_en.txt")


def test_a_short_english_catalogue_is_not_taken_for_one_from_german(tmp_path):
    path = write(tmp_path / "en_GB.po", [HEADER.format("en_GB"), 'msgid "color"\nmsgstr ""'])
    assert of_catalogues([path], [("en", "de"), ("de", "en")]) == {path: []}


def test_a_file_of_pairs_is_monolingual_text_in_each_target(tmp_path):
    path = tmx(tmp_path / "all.tmx", MEANINGS[:40])
    assert "mono: kept 108 of 120" in succeed(*prepare(tmp_path, "--train", path, "--mono", path)).out


def test_two_variants_do_not_share_a_runs_one_tag(prepared, tmp_path):
    for code in ("en", "de-DE", "de-CH"):
        write(tmp_path / f"a.{code}", said(code[:2], MEANINGS[:40]))
    flags = "--source_lang=en", "--target_lang=de-DE,de-CH", "--train", tmp_path / "a", f"--vocabulary_from={prepared}"
    succeed("prepare", *flags, f"--data_dir={tmp_path / 'data'}")
    vocabulary = Corpus(tmp_path / "data").vocabulary
    german, swiss = (vocabulary.towards(("en", code)).prefix for code in ("de-DE", "de-CH"))
    assert vocabulary.pieces(german) == ["<2:de>"] and swiss != german


def test_weights_give_each_path_its_share(tmp_path, texts):
    succeed(*prepare(tmp_path, "--train", texts / "ende", texts / "enfr", "--weights", "1", "3"))
    corpus, batch = drawn(tmp_path / "prepared", rows=3000)
    tags = collections.Counter(corpus.vocabulary.pieces(batch.first.source.ids[batch.first.source.tags > 0]))
    assert tags["<2:fr>"] / (tags["<2:fr>"] + tags["<2:de>"]) == pytest.approx(3 / 4, abs=0.03)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "one\teins\ntwo\tzwei", "does not name both its languages"),
        ("a.csv", "source,target\none,eins", "does not name both its languages"),
        ("a.po", HEADER.format("") + 'msgid "one"\nmsgstr "eins"', "does not name both its languages"),
        ("a.csv", "source,de,fr\none,eins,un", "does not name both its languages"),
        ("a.txt", "one\teins", "holds no pair of the listed languages"),
        ("a.csv", "en,pl\none,jeden", "holds no pair of the listed languages"),
        ("a.csv", "en,de\none,eins", "no pair into fr; it has en to de; de to en"),
    ],
)
def test_a_file_that_does_not_give_the_languages_is_refused(tmp_path, name, content, message):
    assert message in refusal(*prepare(tmp_path, "--train", write(tmp_path / name, [content])))
    assert not (tmp_path / "prepared").exists()


@pytest.mark.slow
def test_moses_cuts_each_side_by_its_own_language(tmp_path):
    for language, ending in (("en", "dog's"), ("fr", "l'arbre"), ("de", "hund.")):
        write(tmp_path / f"all.{language}", [f"{x} {ending}" for x in said(language, MEANINGS[:200])])
    succeed(*prepare(tmp_path, "--train", tmp_path / "all", "--moses"))
    corpus, batch = drawn(tmp_path / "prepared", rows=200)
    sides = [side for _, *both in first_sentences(corpus, batch.first) for side in both]
    assert {" ".join(side.split()[-2:]) for side in sides} == {"dog 's", "l' arbre", "hund ."}
