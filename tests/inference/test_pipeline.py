"""Checks, further tries and the placing of tags, with a table of answers in place of a model."""

import dataclasses
import doctest
import random
import re
import string

import pytest

from tests.placeholders import made_up
from tests.support import ROOT
from xendec_tf import Translator
from xendec_tf.core.records import Request
from xendec_tf.inference import checks, retries, tag_alignment
from xendec_tf.inference.engine import Candidate, Engine
from xendec_tf.placeholders import stand_ins
from xendec_tf.storage.run_folder import Run
from xendec_tf.text.processor import Protection, TextProcessor
from xendec_tf.text.vocabulary import Vocabulary

VOCABULARY = Vocabulary.learn([f"{string.printable} äöüß"], 420, [*stand_ins.SYMBOLS, "<formal>"])
RUN = dataclasses.replace(Run.open(ROOT / "tests/released/1/run"), vocabulary=VOCABULARY, target_lang="de")
LEXICON = {"nicht": "not", "rote": "red", "Tür": "door", "Start": "start", "Menü": "menu"}


class Scripted(Engine):
    """`model` takes a source, and gives its translations from the best to the worst."""

    name, threads = "a script", 1

    def __init__(self, model):
        self.model_of = model

    def search(self, sources, width):
        texts = [VOCABULARY.decode(ids) for ids in sources]
        spelt = ([VOCABULARY.encode([x])[0][:-1].tolist() for x in self.model_of(text)] for text in texts)
        return [[Candidate(ids, -1.0 - rank) for rank, ids in enumerate(each[:width])] for each in spelt]

    def piece_log_probabilities(self, sources, targets):
        """A word of LEXICON is unlikely without its source word."""

        def score(source, target, index):
            word = VOCABULARY.decode(target[: index + 1]).split()[-1:]
            return -5.0 if word and LEXICON.get(word[0], "") not in VOCABULARY.decode(source) else 0.0

        return [[score(*pair, index) for index in range(len(pair[1]))] for pair in zip(sources, targets, strict=True)]


def translator(answers, protect=True):
    """The answers are in the form of `legible`. Several have " / " between them."""

    def model(source):
        answer = answers[stand_ins.legible(source)]
        for symbol in stand_ins.SYMBOLS[:-3]:
            answer = answer.replace(stand_ins.legible(symbol), symbol)
        return answer.split(" / ")

    processor = TextProcessor(protection=Protection() if protect else None)
    return Translator(dataclasses.replace(RUN, processor=processor), Scripted(answers if callable(answers) else model))


def result(text, answers, protect=True, **options):
    [found] = translator(answers, protect).translate_with_details([text], **options)
    return found.text, *found.doubts


@pytest.mark.parametrize(
    ("start", "end"), [("<b>", "</b>"), ("**", "**"), ("[", "](/a)"), ("[i]", "[/i]"), (":ref:`", " <a>`")]
)
def test_the_model_reads_the_plain_sentence_and_the_markup_goes_round_the_translation(start, end):
    answers = {"Do not close the window.": "Schließen Sie das Fenster nicht.", "not": "nicht"}
    assert result(f"Do {start}not{end} close the window.", answers) == (
        f"Schließen Sie das Fenster {start}nicht{end}.",
    )


def test_elements_nest_and_may_span_sentences():
    answers = {
        **{"Open the red door now.": "Öffne jetzt die rote Tür.", "the red door": "die rote Tür", "red": "rot"},
        **{"Go home.": "Geh heim.", "Stay there today.": "Bleib heute dort.", "Stay": "Bleib"},
    }
    assert result("Open <a>the <b>red</b> door</a> now.", answers) == ("Öffne jetzt <a>die <b>rote</b> Tür</a>.",)
    assert result("<i>Go home. Stay</i> there today.", answers) == ("<i>Geh heim. Bleib</i> heute dort.",)


def test_elements_that_change_places_get_a_doubt_unless_they_are_alike():
    answers = {"Press start in the menu": "Im Menü Start drücken", "start": "Start", "menu": "Menü"}
    assert result("Press <b>start</b> in the <b>menu</b>", answers) == ("Im <b>Menü</b> <b>Start</b> drücken",)
    assert result("Press <b>start</b> in the <i>menu</i>", answers)[1:] == ("markup",)


@pytest.mark.parametrize("model", made_up.MODELS)
def test_tags_come_back_in_their_order_whatever_the_model_writes(model):
    texts = [made_up.html(random.Random(seed)) for seed in range(60)]
    for text, found in zip(texts, translator(lambda x: [model(x)]).translate(texts), strict=True):
        tags = [re.findall(r"</?(?:b|a|em|u|button|p|li)\b", x) for x in (text, found)]
        assert tags[0] == tags[1], (text, found)


LONG = "When the light turns red, never open the door of the oven."
HALVES = {
    "When the light turns red,": "Wenn das Licht rot wird.",
    "never open the door of the oven.": "öffne nie die Tür des Ofens.",
}


@pytest.mark.parametrize(
    ("first", "doubt"),
    [
        ("Wenn das Licht rot wird.", "omission"),
        ("Wenn das Licht rot wird, never open the door of the oven.", "untranslated"),
        ("Wenn das Licht rot wird, öffne nie die Tür die Tür die Tür.", "repetition"),
    ],
)
def test_a_failed_check_leads_to_another_try_but_only_under_protection(first, doubt):
    answers = {LONG: first, **HALVES}
    assert result(LONG, answers) == ("Wenn das Licht rot wird, öffne nie die Tür des Ofens.",)
    assert result(LONG, answers, protect=False) == (first, doubt)
    assert result(LONG, dict.fromkeys(answers, "Rot.") | {LONG: first}) == (first, doubt)


def test_another_hypothesis_of_the_beam_may_pass_and_then_leads_the_n_best_list():
    model = translator({"Take [d0] pills.": "Nimm Pillen. / Nimm [d0] Pillen. / Nehmt [d0] Pillen."})
    assert model.translate(["Take 20 pills."]) == ["Nimm 20 Pillen."]
    assert [(text, score) for text, score, _ in model.n_best(["Take 20 pills."], 3)[0]] == [
        ("Nimm 20 Pillen.", -2),
        ("Nehmt 20 Pillen.", -3),
    ]


@pytest.mark.parametrize(
    ("second", "taken"),
    [
        ("Die Eingabe besteht den Test nicht", True),
        ("Die Eingabe besteht den Test", False),  # it says the opposite
        ("Die input does nicht pass den test", False),  # it is still a copy
    ],
)
def test_another_try_must_be_credible(second, taken):
    source = "The input does not pass the test"
    answers = {source: f"{source} / {second}", f"{source}.": source}
    assert result(source, answers) == ((second,) if taken else (source, "untranslated"))
    assert not retries.is_credible(source, source, second, was_copied=True, log_probability=-0.9)


def test_what_the_repair_had_to_put_back_has_a_doubt():
    assert result("Take 20 pills.", {"Take [d0] pills.": "Nimm die Pillen."})[1:] == ("number",)
    assert result("The dog runs.", {"The [g0] Hund| runs.": "Der rennt."}, glossary={"dog": "Hund"})[1:] == ("term",)
    assert result("The dog runs.", {"The Hund runs.": "Der Kater rennt."}, False, glossary={"dog": "Hund"})[1:] == (
        "term",
    )
    assert result("The dog runs.", {"The dog runs.": "..."}) == ("The dog runs.", "omission", "unusable")


def test_an_entry_gets_a_translation_within_its_limit_or_a_doubt():
    answers = {"Settings": "Einstellungen / Konfiguration / Optionen"}
    assert result(Request("Settings", catalogue=True, limit=10), answers) == ("Optionen",)
    assert result(Request("Settings", catalogue=True, limit=5), answers) == ("Einstellungen", "length")


@pytest.mark.parametrize("token", ["<2de>", "<formal>"])
def test_a_control_token_is_read_before_each_sentence_and_never_copied(token):
    assert result(f"{token} One. Two.", {f"{token} One.": "Eins.", f"{token} Two.": "Zwei."}) == ("Eins. Zwei.",)


@pytest.mark.parametrize(
    ("source", "translation", "doubts"),
    [
        ("Inject 1.250 units.", "Spritze 1,250 Einheiten.", []),
        ("Inject 1.250 units.", "Spritze 1.250 Einheiten.", ["number"]),
        ("It has 12,000 parts.", "Es hat 12 000 Teile.", []),
        ("It has 12,000 parts.", "Es hat 12 Tausend Teile.", []),
        ("It has 12,000 parts.", "Es hat 12 Teile.", ["number"]),
        ("Take 10 mg.", "Nimm 10,25 mg.", ["number"]),
        ("Take 0 pills.", "Nimm 5 Pillen.", ["number"]),
        ("Take 3 pills.", "Nimm drei Pillen.", []),
        ("Come at 8:30 pm.", "Komm um 20.30 Uhr.", []),
        ("Come at 8 pm.", "Komm um 8 Uhr abends.", []),
        ("Come at 8 pm.", "Komm um 8 Uhr.", ["number"]),
        ("It cost 2 billion.", "Es kostete 2 Billionen.", ["number"]),
        ("It needs Python 3.11.2.", "Es braucht Python 3.11.2.", []),
        ("Run `git add the new file` now.", "Führe `git add the new file` aus.", []),
        ("git bundle verify [-q] <file>", "git bundle verify [-q] <Datei>", []),
        ("Very, very, very good.", "Sehr, sehr, sehr gut.", []),
        ("Opening hours", "\ufffdffnungszeiten", ["letter"]),
    ],
)
def test_the_checks_on_raw_text(source, translation, doubts):
    assert checks.Checks(("en", "de"), frozenset()).failed(source, translation) == doubts


def test_a_dense_script_is_no_omission():
    japanese = checks.Checks(("en", "ja"), frozenset())
    assert japanese.failed("The selected file could not be opened.", "選択したファイルを開けませんでした。") == []
    assert japanese.failed("The selected file could not be opened.", "ファイル。") == ["omission"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["newstest/newstest2013-ende", "newstest/newstest2013-enfr", "l10n/de/dev"])
def test_the_checks_catch_seeded_faults_and_seldom_doubt_a_human(outside_data, name):
    from tools.benchmarks import measure_checks
    from xendec_tf import formats

    languages = "en", "fr" if name.endswith("fr") else "de"
    pairs = [pair for file in formats.find_pairs([str(outside_data / name)], languages) for pair in file.read()]
    checker = checks.Checks(languages, frozenset())
    assert measure_checks.doubted(checker, pairs)[""] < 0.05 * len(pairs)
    for fault in measure_checks.FAULTS.keys() - {"a third left out"} if "news" in name else ():
        caught, total = measure_checks.caught(checker, pairs, fault)
        assert caught >= 0.95 * total > 300, fault


@pytest.mark.parametrize("module", [checks, retries, tag_alignment])
def test_the_examples_in_the_docstrings(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed


class Recording(Scripted):
    """Gives the same `finds` for any source: texts, each with its log-probability a piece."""

    def __init__(self, finds):
        super().__init__(None)
        self.finds, self.widths = finds, []

    def search(self, sources, width):
        self.widths.append(width)
        spelt = [(VOCABULARY.encode([text])[0].tolist(), x) for text, x in self.finds.items()]
        return [[Candidate(ids[:-1], x * len(ids) / RUN.decoding.penalty(len(ids))) for ids, x in spelt]] * len(sources)


def quick(engine, **given):
    decoding = dataclasses.replace(RUN.decoding, beam_size=4, quick=True).given(**given)
    return Translator(dataclasses.replace(RUN, decoding=decoding, processor=TextProcessor()), engine)


def test_quick_search_prefers_a_whole_translation_unless_it_is_far_less_likely_or_loops():
    source, short, whole = "Open the red door slowly", "Öffne die Tür langsam", "Öffne die rote Tür langsam"
    assert quick(Recording({short: -0.3, whole: -0.35})).translate([source, ""]) == [whole, ""]
    assert quick(Recording({short: -0.3, whole: -0.35}), beam_size=2).translate([source]) == [short]
    assert quick(Recording({short: -0.3, whole: -0.6})).translate([source]) == [short]
    assert quick(Recording({"Öffne langsam langsam langsam": -0.1, short: -0.6})).translate([source]) == [short]


def test_a_given_beam_an_n_best_list_and_a_fixed_beam_are_not_narrowed():
    def widths(ask, has_quick_beam=True, **given):
        engine = Recording({"Tür": -0.1})
        engine.has_quick_beam = has_quick_beam
        ask(quick(engine, **given))
        return engine.widths

    for beam_size in (1, 4):
        assert widths(lambda x: x.translate(["door"]), beam_size=beam_size) == [beam_size]
    assert widths(lambda x: x.translate(["door"]), max_length=99) == [2]
    assert widths(lambda x: x.n_best(["door"], 3)) == [4]
    assert widths(lambda x: x.translate(["door"]), has_quick_beam=False) == [4]
