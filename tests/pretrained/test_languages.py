"""The codes and tags of real OPUS-MT models, around the tiny model's weights."""

import json

import pytest

from tests.pretrained.parity import RECORDED, copy_of, refused
from tests.support import succeed
from xendec_tf.core.errors import UserError
from xendec_tf.pretrained.model import PublicModel
from xendec_tf.storage.run_folder import PublicRun, Run
from xendec_tf.text.processor import TextProcessor

CHINESE = "cjy_Hans cjy_Hant cmn cmn_Hans cmn_Hant gan lzh lzh_Hans nan wuu yue yue_Hans yue_Hant"
SERBO_CROATIAN = "hbs bos_Latn hrv srp_Cyrl srp_Latn"


def model(tmp_path, source="en", target="mul", tags="", card=""):
    folder = copy_of("marian", tmp_path)
    rows = {x: row for x, row in json.loads((folder / "vocab.json").read_text()).items() if not x.startswith(">>")}
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    rows |= {f">>{tag}<<": size + index for index, tag in enumerate(tags.split())}
    (folder / "vocab.json").write_text(json.dumps(rows))
    config = json.loads((folder / "config.json").read_text()) | {"vocab_size": size + len(tags.split())}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"source_lang": source, "target_lang": target}))
    (folder / "README.md").write_text(card)
    return str(folder)


def prefix(folder, source, target):
    vocabulary = PublicRun.load(folder, source, target, TextProcessor()).vocabulary
    return "".join(vocabulary.pieces(vocabulary.prefix))


@pytest.mark.parametrize(
    ("tags", "code", "tag"),
    [
        ("mol ron", "ro", "ron"),
        (CHINESE, "zh", "cmn_Hans"),
        (CHINESE, "zh-CN", "cmn_Hans"),
        (CHINESE, "zh-TW", "cmn_Hant"),
        ("cmn_Hant cmn_Hans", "zh", "cmn_Hans"),
        ("pob por", "pt_BR", "pob"),
        ("pob por", "pt-PT", "por"),
        ("pob por", "pt", "por"),
        ("deu por", "pt-BR", "por"),
        ("deu por", "de-AT", "deu"),
        ("fr_BE fr_CA fr", "fr", "fr"),
        ("fr_BE fr_CA fr", "fr-CA", "fr_CA"),
        (SERBO_CROATIAN, "sr-Latn", "srp_Latn"),
        (SERBO_CROATIAN, "bs", "bos_Latn"),
        ("dan nor swe", "nb", "nor"),
        ("dan nno nob", "no", "nob"),
        ("nor nob", "nb", "nob"),
        ("jpn_Hani jpn_Latn jpn", "ja", "jpn"),
        ("kor_Latn kor_Hang", "ko", "kor_Hang"),
    ],
)
def test_the_target_language_chooses_the_tag(tmp_path, tags, code, tag):
    assert prefix(model(tmp_path, tags=tags), "en", code) == f">>{tag}<<"


@pytest.mark.parametrize(
    ("declared", "asked"),
    [
        ("en jap", "en ja"),
        ("sh en", "hr en"),
        ("hbs eng", "bs en"),
        ("eng nor", "en nb"),
        ("no de", "nb de"),
        ("cat_oci_spa en", "es en"),
        ("gmq en", "no en"),  # YAML reads the card's `no` as false
    ],
)
def test_opus_mts_own_codes_are_understood(tmp_path, declared, asked):
    folder = model(tmp_path, *declared.split(), card="---\nlanguage:\n- da\n- no\n- en\n---\n")
    assert prefix(folder, *asked.split()) == ""


@pytest.mark.parametrize(
    ("declared", "asked"), [("en jap", "en ko"), ("sh en", "sl en"), ("eng nor", "en nn"), ("gmq en", "de en")]
)
def test_their_neighbours_are_not(tmp_path, declared, asked):
    folder = model(tmp_path, *declared.split(), card="---\nlanguage: [da, en]\n---\n")
    with pytest.raises(UserError, match="choose another model"):
        prefix(folder, *asked.split())


@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        ("t5", "de", "en", "translates en to de, not de to en"),
        ("marian", "de", "pt", "translates from en, not de"),
        ("m2m", "en", "zh-TW", "and 88 more, not zh-TW"),
        ("nllb", "tlh", "en", "translates from ace_Arab, "),
        ("marian", "en", "fr", "translates into deu, por, cmn_Hant, not fr"),
        ("marian", "en", "zh", "translates into deu, por, cmn_Hant, not zh"),
    ],
)
def test_languages_that_the_model_lacks_are_refused(tmp_path, name, source, target, message):
    assert message in refused(RECORDED / name, tmp_path, source, target)


def test_the_tag_is_printed_and_the_user_can_name_another(tmp_path):
    flags = f"--model={RECORDED / 'marian'}", "--source_lang=en", "--target_lang=de"
    assert ">>deu<<" in succeed("convert", *flags, f"--run_dir={tmp_path / 'chosen'}").out
    assert ">>por<<" in succeed("convert", *flags, f"--run_dir={tmp_path / 'named'}", "--target_tag=por").out
    vocabulary = Run.open(tmp_path / "named").vocabulary
    assert vocabulary.pieces(vocabulary.prefix) == [">>por<<"]
    assert "nearest valid name is por" in refused(RECORDED / "marian", tmp_path, "en", "de", "--target_tag=pob")
    assert "has no tags" in refused(RECORDED / "t5", tmp_path, "en", "de", "--target_tag=deu")


def prefixes(public):
    vocabulary = public.vocabulary
    return {"-".join(pair): "".join(vocabulary.pieces(ids)) for pair, ids in vocabulary.prefixes.items()}


def test_one_conversion_keeps_each_target(tmp_path):
    flags = f"--model={RECORDED / 'marian'}", "--source_lang=en", "--target_lang=de,pt_BR,zh"
    assert "en to de, pt-BR, zh," in succeed("convert", *flags, "--target_tag=,,cmn_Hant", f"--run_dir={tmp_path}").out
    assert prefixes(Run.open(tmp_path)) == {"en-de": ">>deu<<", "en-pt-BR": ">>por<<", "en-zh": ">>cmn_Hant<<"}


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("de,fr", (), "translates into deu, por, cmn_Hant, not fr"),
        ("pt-BR,pt-PT", (), "translates into pt-BR and pt-PT alike"),
        ("de,pt", ("--target_tag=por",), "one tag for each of de,pt"),
        (",", (), "name a source language and a target language"),
    ],
)
def test_a_list_of_targets_is_checked(tmp_path, target, flags, message):
    assert message in refused(RECORDED / "marian", tmp_path, "en", target, *flags)


@pytest.mark.parametrize(
    ("name", "targets", "tags"),
    [
        ("m2m", "de pt-BR zh-CN nb nso fil", "__de__ __pt__ __zh__ __no__ __ns__ __tl__"),
        ("nllb", "de pt-BR zh zh-TW", "deu_Latn por_Latn zho_Hans zho_Hant"),
        ("nllb", "ar fa fa-AF ko no ps sw", "arb_Arab pes_Arab prs_Arab kor_Hang nob_Latn pbt_Arab swh_Latn"),
    ],
)
def test_m2m_and_nllb_have_a_piece_for_each_side(name, targets, tags):
    english = "__en__" if name == "m2m" else "eng_Latn"
    for target, tag in zip(targets.split(), tags.split(), strict=True):
        assert prefix(str(RECORDED / name), "en", target) == tag + english
        assert prefix(str(RECORDED / name), target, "en") == english + tag


def test_a_new_script_starts_from_its_languages_tag():
    public = PublicModel(str(RECORDED / "m2m"), "en,zh-Hant", "en,zh-Hant", TextProcessor(), teach=True)
    assert prefixes(public) == {"en-zh-Hant": ">>zh-Hant<<__en__", "zh-Hant-en": "__en__>>zh-Hant<<"}
    new, own = public.weights()["tables/shared"][public.vocabulary.ids([">>zh-Hant<<", "__zh__"])]
    assert new.tolist() == own.tolist()


def test_t5_is_taught_a_direction_in_its_own_wording():
    public = PublicModel(str(RECORDED / "t5"), "en,de", "de,en", TextProcessor(), teach=True)
    assert public.new_directions == [("de", "en")]
    assert prefixes(public) == {"en-de": "▁translate▁English▁to▁German:", "de-en": "▁translate▁German▁to▁English:"}


def test_a_new_tag_starts_among_the_others_and_new_letters_are_spelt():
    public = PublicModel(str(RECORDED / "marian"), "en,ru", "pt-BR,pt-PT,ru", TextProcessor(), teach=True)
    assert prefixes(public) == {
        "en-pt-BR": ">>por<<",
        "en-pt-PT": ">>por<<>>pt-PT<<",
        "en-ru": ">>ru<<",
        "ru-pt-BR": ">>por<<",
        "ru-pt-PT": ">>por<<>>pt-PT<<",
    }
    assert public.new_directions == [("en", "pt-PT"), ("en", "ru"), ("ru", "pt-BR"), ("ru", "pt-PT")]
    vocabulary, table = public.vocabulary, public.weights()["tables/shared"]
    own = table[vocabulary.ids([">>deu<<", ">>por<<", ">>cmn_Hant<<"])]
    assert table[vocabulary.ids([">>ru<<"])[0]] == pytest.approx(own.mean(0), abs=1e-6)
    for source in (True, False):
        assert vocabulary.decode(vocabulary.towards(("ru", "pt-BR")).encode(["кот"], source)[0]) == "кот"


@pytest.mark.parametrize("target", ["de", "de,pt"])
def test_teaching_changes_nothing_for_known_directions(target):
    plain, taught = (PublicModel(str(RECORDED / "marian"), "en", target, TextProcessor(), teach=x) for x in (0, 1))
    assert taught.vocabulary.model == plain.vocabulary.model
    assert not taught.new_directions
