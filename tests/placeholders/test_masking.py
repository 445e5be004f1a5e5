"""What the model reads and what comes back, with functions in place of a model."""

import collections
import doctest
import gzip
import random
import re

import pytest
import tensorflow as tf

from tests.placeholders import made_up
from tests.placeholders.made_up import MODELS, PIECES, echo, hopeless, processor, through
from xendec_tf.core.errors import UserError
from xendec_tf.placeholders import (
    access_keys,
    catalogues,
    escapes,
    inner_text,
    letters,
    masking,
    numbers,
    sentences,
    spans,
    stand_ins,
    string_ops,
    unmasking,
)
from xendec_tf.placeholders.glossary import Glossary
from xendec_tf.placeholders.graph_string_ops import GraphStringOps, Varying
from xendec_tf.placeholders.processor import PlaceholderProcessor, SpanCounts
from xendec_tf.placeholders.rules import Rules
from xendec_tf.placeholders.stand_ins import legible
from xendec_tf.placeholders.string_ops import StringOps
from xendec_tf.placeholders.training_examples import Examples
from xendec_tf.text.processor import Protection
from xendec_tf.text.vocabulary import Vocabulary

ANY_LETTER = processor()
GERMAN = processor(("en", "de"), PIECES)
ENTRY = catalogues.flags_of([])
STRINGS = [made_up.string(random.Random(seed)) for seed in range(600)]


def read(text, placeholders=ANY_LETTER, flags=""):
    masked = placeholders.hide(placeholders.ops.strings([text]), placeholders.ops.strings([flags]))
    return [legible(x) for x in masked.sources]


def answered(text, output, placeholders=ANY_LETTER, flags=""):
    """The result if the model writes `output`, which is in the form of `legible`."""
    for symbol in stand_ins.SYMBOLS[:-1]:
        output = output.replace(legible(symbol), symbol)
    return through(placeholders, [text], lambda _: output, flags)[0]


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("Copied %d of %2$s (%.1f%%)", ["Copied [s0] of [n0] [s1]"]),
        ("%(name)s, {0}, {{user}}, ${HOME} or %PRODUCTNAME", ["[n0], [n1], [n2], [n3] or [n4]"]),
        ("50% off if a < b and c > d", ["[d0] off if a [n0] b and c [n1] d"]),
        (
            'Press <b>Save</b> or <a href="x?a=1&amp;b=2">go back</a><br/>',
            ["Press [t0]Save[t1] or [t2]go back[t3][t4]"],
        ),
        ("<p>One.</p><p>Two</p>", ["One.", "Two"]),
        ("See https://a.org/b?c=1, x@y.org, ~/.bashrc or `ls -l`.", ["See [n0], [n1], [n2] or [n3]."]),
        ("Ein-/Ausgabe and/or e-mail, don't, U.S. file(s)", ["Ein-/Ausgabe and/or e-mail, don't, U.S. file(s)"]),
        ("a 10-year-old's 3rd MP3 is %s-based", ["a [d0]-year-old's [d1]rd [d2] is [s0]-based"]),
        ("3.5 GB of 1,024 in v2.10.1.", ["[d0] GB of [d1] in [d2]."]),
        ("  -n, --dry-run\tdo nothing\n  add  more\n", ["do nothing", "add more"]),
        ("cannot open the\n    file, sorry\nName: %s", ["cannot open the file, sorry", "Name: [s0]"]),
        ("Dr. No came, e.g. Monday. Did he? Yes.", ["Dr. No came, e.g. Monday.", "Did he?", "Yes."]),
        ("Er kam am 3. Mai. 開く。閉じる。", ["Er kam am [d0]. Mai.", "開く。", "閉じる。"]),
        ("FILE %s NOT FOUND", ["File [s0] not found"]),
        ("USB", ["USB"]),
        ("no files | one file since Jan. 5", ["no files", "one file since Jan. [d0]"]),
        ("The field first_name is required.", ["The field [n0] is required."]),
        ("Call _Exit for AT&T & me", ["Call [n0] for [n1] & me"]),
        ("{n, plural, one {# file was deleted} other {# files}}", ["[d0] file was deleted", "[d0] files"]),
        ("You have {r, select, a {{n, plural, other {many}}} other {few}} left", ["You have [s0] left", "many", "few"]),
        ("<details open><summary>More</summary><button disabled>Go on</button></details>", ["More", "Go on"]),
        ('Run <code>make all</code> in <i translate="no">Big <b>Sky</b> now</i>', ["Run [n0] in [n1]"]),
        ("<script>if (a) { say hello }</script>Hello", ["Hello"]),
        ("<Untitled>", ["Untitled"]),
        ("cp <source> <destination>", ["cp [t0] [t1]", "source", "destination"]),
        ('See <img src="the cat" alt="A picture"> here', ["See [t0] here", "A picture"]),
        ("See [the options](#options) and **delete** it", ["See [t0]the options[t1] and [t2]delete[t3] it"]),
        ("## Install\n- [ ] Check\n> 1. quote", ["Install", "Check", "quote"]),
        ("| Name | Size |\n|---|---|\n|one|two|", ["Name", "Size", "one", "two"]),
        ("Save &amp; close, I can&rsquo;t &lt;b&gt;", ["Save & close, I can’t [n0]"]),
        (
            "Deleted [X8X] files. [X0X]Save[X7X] {0}click here{1}",
            ["Deleted [s0] files.", "[t0]Save[t1] [t2]click here[t3]"],
        ),
        ("Ֆայլը չի գտնվել։ Կրկին փորձեք։", ["Ֆայլը չի գտնվել։", "Կրկին փորձեք։"]),
        ("فائل نہیں ملی۔ دوبارہ کوشش کریں۔", ["فائل نہیں ملی۔", "دوبارہ کوشش کریں۔"]),
        ("Sie gewann beim 3. Versuch.", ["Sie gewann beim [d0]. Versuch."]),
        ("ファイル%sをhttps://a.org/東京 で開く", ["ファイル[s0]を[n0] で開く"]),
        ("%s: %d\n", []),
        ("Read [b]the rules[/b] and {i}these{/i}", ["Read [t0]the rules[t1] and [t2]these[t3]"]),
        ("{\\an8}Where {\\i1}are{\\i0} you?", ["Where [t0]are[t1] you?"]),
        ("%{link_start}Sign in%{link_end} or \x1b[1mleave\x1b[0m now", ["[t0]Sign in[t1] or [t2]leave[t3] now"]),
        ("You have one message|You have :count messages", ["You have one message", "You have [n0] messages"]),
        ("{0} None|[1,*] Some of them", ["None", "Some of them"]),
        ("apple|apples", ["apple", "apples"]),
        ("Set it to on|off now", ["Set it to [n0] now"]),
        ("See :ref:`the guide <install>`, :doc:`this<a/b>`.", ["See [t0]the guide[t1], [t2]this[t3]."]),
        ("See `the manual <https://a.org>`_ or `this page`__.", ["See [t0]the manual[t1] or [t2]this page[t3]."]),
        ("Use ``a <b>``, `Vec<T>` or `a name`_ here", ["Use [n0], [n1] or [n2] here"]),
        ("Go to gate B. Climb up. J. Smith is there.", ["Go to gate B.", "Climb up.", "J. Smith is there."]),
        ("We left the U.K. Our U.S. Senator came.", ["We left the U.K.", "Our U.S. Senator came."]),
        ("thanks for it. it ships. ok? yes", ["thanks for it.", "it ships.", "ok? yes"]),
        ('the max. size, etc. is "ok?" he said', ['the max. size, etc. is "ok?" he said']),
        ("Shopping list\nmilk\neggs", ["Shopping list", "milk", "eggs"]),
        ("Do you want to save\nyour work?", ["Do you want to save your work?"]),
        ("To do\nbuy milk\npay the rent.", ["To do", "buy milk", "pay the rent."]),
        ("Do _not_, ~~never~~ use __init__ or _START_", ["Do [t0]not[t1], [t2]never[t3] use [n0] or [n1]"]),
        ("A \\textbf{dear \\emph{old} {name}} said", ["A [t0]dear [t1]old[t2] [n0][t3] said"]),
        ("See [[Page|the rules]][^1] or <https://a.org|these>", ["See [t0]the rules[t1][t2] or [t3]these[t4]"]),
        ("Do <color=red>not</color> go", ["Do [t0]not[t1] go"]),
        ("There is one apple|there are many apples", ["There is one apple", "there are many apples"]),
        ("Open 9am-5pm on Mon. Jan. 5", ["Open [d0]am-[d1]pm on Mon. Jan. [d2]"]),
        ("M/d/yy", []),
        ("usage: git notes add [-f] [<object>]", ["usage: [n0] [n1] [n2]", "object"]),
        (f"{'Long words ' * 4}here\nPeter left\nThe end", [f"{'Long words ' * 4}here", "Peter left", "The end"]),
        (f"{'Long words ' * 4}met\nPeter there.", [f"{'Long words ' * 4}met Peter there."]),
        ("It is 1,000mg/day at 8pm", ["It is [d0]/day at [d1]pm"]),
        ("MMM d, yyyy", []),
        ("EEEE, MMMM d 'at' h:mm a", []),
        ("N j, Y", []),
        ("Use yyyy-MM-dd as a format", ["Use [n0] as a format"]),
    ],
)
def test_what_the_model_reads(text, sources):
    assert read(text) == sources


@pytest.mark.parametrize(
    ("text", "output", "result"),
    [
        ("{a} likes {b}", "[n1] gefällt [n0]", "{b} gefällt {a}"),
        ("%s has %d", "[s1] hat [s0]", "%s hat %d"),
        ("a <b>b</b>", "[t1]x[t0] y", "<b>x</b> y"),
        ('%s at <a href="%d">b</a>', "[t0]x[t1] bei [s0]", '%s x <a href="%d">bei</a>'),
        ("copy %s to the other place", "kopiere an den anderen Ort", "kopiere %s an den anderen Ort"),
        ("Use %s", "Nimm [s0] [s0] [n3] 100 %", "Nimm %s 100"),
        ("Use it", "Nimm %d es <b>", "Nimm es"),
        ("three per cent", "3 %", "3 %"),
        ("4 files", "[d0] von 15 Dateien", "4 von Dateien"),
        ("1 by 2", "[d0].[d1]", "1. 2"),
        ("the --force option", "die [n0]-Option.", "die --force Option."),
        ("the %s file", "die [s0]-Datei", "die %s-Datei"),
        (" one two\n  three four.\n", "eins zwei drei vier.", " eins zwei\n  drei vier.\n"),
        ("one<br>two <x1/>three", "eins [t0] zwei [t1] drei", "eins<br>zwei <x1/>drei"),
        ("For example::", "Zum Beispiel.", "Zum Beispiel::"),
        ("key %s", "[s0] [s0]-Taste", "%s Taste"),
        ("key %s", "-Taste [s0]", "Taste %s"),
        ("Open", "Auf\ue123\uf8ff", "Auf"),
        ("Open %s", "", "Open %s"),
        ("See **this** now", "[t1] [t0] sieh das", "**sieh** das"),
        ("See **this** now", "sieh[t0] das [t1]jetzt", "sieh **das** jetzt"),
        ("a [link](x) here", "Hier![t0]da[t1]", "Hier! [da](x)"),
        ("Save &amp; close", "Sichern & schließen", "Sichern &amp; schließen"),
        ("I can&rsquo;t", "Ça n’est pas", "Ça n&rsquo;est pas"),
        ('<img alt="A picture">', 'Ein "Bild"', '<img alt="Ein &quot;Bild&quot;">'),
        ("<Untitled>", "Ohne > Titel", "<Ohne Titel>"),
        ("the {name}", "l'[n0]", "l’{name}"),
        ("{n, plural, other {# files}}", "d'[d0] # {x}'", "{n, plural, other {d’# ’}}"),
        ("FILE %s IS BIG", "Datei [s0] ist groß", "DATEI %s IST GROSS"),
        ("Name:", "Nom ~ :", "Nom\xa0:"),
        ("開く。閉じる。", "Open.", "Open. Open."),
        ("Open. Close.", "開く。", "開く。開く。"),
    ],
)
def test_what_comes_back(text, output, result):
    assert answered(text, output) == result


@pytest.mark.parametrize(
    "span",
    [
        *("%1$@", "%#@files@", "%(file.name)s", "%(user name)s", "%<name>s", "%,d", "%I64d", "%1!s!", "%Ln"),
        *(":attribute", "${ file.name }", "#{user.name}", "{ $count }", "{file_név}", "first_name", "config.yaml"),
        *("josé@example.com", "https://a.org/s?tags[]=open&sort=name", "https://ja.wikipedia.org/wiki/東京"),
        *(
            r"C:\Program Files\My App\setup.exe",
            "/Library/Application Support/a.txt",
            "🎉",
            "👩‍💻",
            "₹",
            "山田",
            "Dvořák",
        ),
    ],
)
def test_a_span_is_hidden_whole_and_comes_back_once(span):
    texts = [f"Open {span} now", f"Is it ({span}), or not?", f"It is {span}."]
    for text in texts:
        assert re.sub(r"\[\w\d\]|\W", "", "".join(read(text, GERMAN))) == re.sub(r"\W", "", text.replace(span, ""))
    for model in MODELS:
        assert [x.count(span) for x in through(GERMAN, texts, model)] == [1, 1, 1]


@pytest.mark.parametrize("model", MODELS)
def test_placeholders_of_made_up_dialects_are_kept(model):
    chance = random.Random(0)
    spans = [made_up.placeholder(chance) for _ in range(1500)]
    frames = "Please open {} now.", "{} is lost", "Is it {}?", "We saw {}, and left", 'Type "{}" here', "It is {}."
    texts = [chance.choice(frames).format(span) for span in spans]
    results = through(GERMAN, texts, model)
    assert [
        (text, result) for span, text, result in zip(spans, texts, results, strict=True) if span not in result
    ] == []


def test_the_model_reads_only_what_it_can_spell():
    assert read("The download is complete 🎉", GERMAN) == ["The download is complete"]
    assert read("Ask Łukasz Żak or 山田 for ¿25 ₹?", GERMAN) == ["Ask [n0] or [n1] for [n2][d0] [n3]?"]
    assert read("Привет, мир", GERMAN) == []
    assert read("cafe\u0301 don’t", processor(pieces=PIECES - {"’"})) == ["café don't"]
    assert read("東京へ行く", processor(pieces=frozenset("へ行く"))) == ["[n0]へ行く"]


def test_capitals_are_read_as_ordinary_text_unless_they_are_an_acronym():
    texts = "USB", "CSV:", "JSON", "HTTPSS", "DATE", "WARNING", "NOT SET"
    assert [read(x, GERMAN)[0] for x in texts] == ["USB", "CSV:", "JSON", "HTTPSS", "Date", "Warning", "Not set"]


def test_turkish_has_two_letters_i():
    assert answered("INVALID FILE NAME", "Geçersiz dosya adı", processor(("en", "tr"))) == "GEÇERSİZ DOSYA ADI"
    assert read("KAPI AÇIK DEĞİL", processor(("tr", "en"))) == ["Kapı açık değil"]
    assert answered("KAPI AÇIK", "It is open", processor(("tr", "en"))) == "IT IS OPEN"


@pytest.mark.parametrize(
    ("languages", "text", "result"),
    [
        (("en", "de"), "Only 1,024 MB of 2.5 GB for $1,299.50.", "Only 1.024 MB of 2,5 GB for $1.299,50."),
        (("en", "de"), "About 2.5 million, 3.5%, 1.5GB or €45.00", "About 2,5 million, 3,5%, 1,5GB or €45,00"),
        (("en", "de"), "The value must be 2.5", "The value must be 2,5"),
        (("en", "de"), "Python 3.11 and 3.12, v2.10.1, version 2.5 or 10.0.0.1 at 10.30 am", None),
        (("en", "de"), "It needs glibc 2.17 or later, and {0:.2f} of 1,2,3", None),
        (("en", "de"), "Inject 1.250 units. Price: 1.250", "Inject 1,250 units. Price: 1,250"),
        (("en", "de"), "1,000mg/day, ~2,500 or $1,250-$2,500", "1.000mg/day, ~2.500 or $1.250-$2.500"),
        (("en", "de"), "It rose from 3.5 to 4.2 percent", "It rose from 3,5 to 4,2 percent"),
        (("en", "de"), "Deprecated since 3.9, removed in 3.13. See numpy 1.26, clause 4.2, version 0.9", None),
        (("en", "de"), "between 0.0 and 1.0", "between 0,0 and 1,0"),
        (("en", "de"), "the point (100,200) in 4.2BSD, 3.8+ or 3.9rc", None),
        (("en", "de"), "at 8 am, 8:30 pm, 12 am or 12 PM", "at 8 am, 20:30, 0 am or 12"),
        (("en", "de"), "from 9 to 5 p.m. or 7-10pm or 11 to 1 am", "from 9 to 17 or 19-22 or 23 to 1 am"),
        (("en-US", "en-GB"), "at 8 pm", None),
        (("en", "de"), "at <b>8</b> am, 8.30pm, or 6, 8 and 10 pm", "at <b>8</b> am, 20.30, or 18, 20 and 22"),
        (("en", "de"), "Day 2 - 8 pm, or 8:30:15 pm", "Day 2 - 20, or 20:30:15"),
        (("en", "de"), "Python 3.10 has ports 80,443 in section 3.2 points a", None),
        (
            ("en", "de"),
            "n=1,000 at 1:1,000, 1.250±0.005 or 1,000mg/kg",
            "n=1.000 at 1:1.000, 1,250±0,005 or 1.000mg/kg",
        ),
        (("en", "fr"), "at 8:30 pm on 12/25/2020, or 20.12.2012", "at 20\xa0h\xa030 on 25/12/2020, or 20/12/2012"),
        (("en", "de"), "on 12/25/2020, 25/12/2020, 03/04/2020", "on 25.12.2020, 25.12.2020, 03/04/2020"),
        (("en", "fr"), "In 2012 118,800 came, at 1.2 children each", "In 2012 118800 came, at 1,2 children each"),
        (("en", "fr"), "for 1,299.50 each", "for 1\u202f299,50 each"),
        (("fr", "en"), "pour 1\xa0299,50 euros", "pour 1,299.50 euros"),
        (("de", "en"), "Größe 1.024 oder 2,5 mit Python 3.11", "Größe 1,024 oder 2.5 mit Python 3.11"),
        (("en", "ja"), "Only 1,024 MB of 2.5 GB", None),
        (("en", "made-up"), "Only 1,024 MB of 2.5 GB", None),
    ],
)
def test_quantities_take_the_target_s_format_and_versions_do_not(languages, text, result):
    assert through(processor(languages), [text], echo) == [result or text]


@pytest.mark.parametrize(
    ("text", "formats", "sources", "output", "result"),
    [
        ("_Open", [], ["Open"], "Öffnen", "_Öffnen"),
        ("Save _As", [], ["Save As"], "Speichern als", "Speichern _als"),
        ("E~xit", [], ["Exit"], "Ende", "~Ende"),
        ("&Open %s", [], ["Open [s0]"], "[s0] jetzt offen", "%s jetzt &offen"),
        ("~Open...", [], ["Open..."], "開く...", "開く(~O)..."),
        ("開く(&O)", [], ["開く"], "Open", "&Open"),
        ("Invalid file_name", [], ["Invalid [n0]"], "[n0] ungültig", "file_name ungültig"),
        ("Took % d days", ["c-format"], ["Took [s0] days"], "[s0] Tage 5 %", "% d Tage 5"),
        ("50% done", ["no-c-format"], ["[d0] done"], "[d0] fertig", "50% fertig"),
        ("Open ~a now", ["scheme-format"], ["Open [s0] now"], "[s0] auf", "~a auf"),
        ("The user cannot open {0}", ["java-format"], ["The user cannot open [n0]"], "L'ami [n0]", "L''ami {0}"),
        ("Can''t open ''{0}'' or '{'", ["java-format"], ["Can't open '[n0]' or [n1]"], "'[n0]' [n1]", "''{0}'' '{'"),
    ],
)
def test_an_entry_s_flags_say_what_is_syntax(text, formats, sources, output, result):
    flags = catalogues.flags_of(formats)
    assert read(text, flags=flags) == sources
    assert answered(text, output, flags=flags) == result
    assert catalogues.is_valid(text, result, formats)


def test_a_number_whose_form_cannot_tell_is_copied_with_a_doubt():
    texts = "It needs numpy 1.26", "Go to (100,200)", "It needs version 1.26", "It is 1.26 GB", "On 03/04/2020"
    masked = GERMAN.hide(GERMAN.ops.strings(texts))
    assert GERMAN.restore(masked, masked.sources).doubts["number"].tolist() == [True, True, False, False, True]


def test_an_entry_is_read_as_a_program_s_string():
    known = processor(pieces=PIECES | {"\u2581values"})
    assert read("Zero val_ues", known, ENTRY) == ["Zero values"]
    assert read("Zero user_id", known, ENTRY) == ["Zero [n0]"]
    assert read('if "play-sound-file" is set', flags=ENTRY) == ['if "[n0]" is set']
    assert answered("Add a guide", "Fügen Sie eine Linie hinzu.", flags=ENTRY) == "Fügen Sie eine Linie hinzu"
    assert answered("Asian fonts", "asiatische Schriften usw.", flags=ENTRY) == "Asiatische Schriften usw."


@pytest.mark.parametrize(
    ("language", "text"),
    [("de", "Öffnungszeiten der Ärzte in Österreich: Öl, Älteres, Änderung"), ("fr", "À Noël, Israël a un cœur naïf")],
)
def test_a_letter_that_the_model_lacks_is_restored(language, text):
    assert answered("Some words", re.sub("[ÄÖÀëïœ]", "\ufffd", text), processor(("en", language))) == text


def test_a_translation_is_invalid_if_the_program_would_read_other_arguments():
    assert not catalogues.is_valid("Can't open {0}", "Kann {0} nicht öffnen", ["java-format"])
    assert not catalogues.is_valid("%s has %d", "%d hat %s", ["c-format"])
    assert not catalogues.is_valid("Hello {name}", "Hallo {nam}", [])
    assert catalogues.is_valid("%s has {n, plural, one {file}}", "%s hat {n, plural, one {Datei}}", [])
    assert catalogues.is_valid("%1$s has %2$d", "%2$d hat %1$s", ["c-format"])


def test_a_text_has_failed_if_a_sentence_is_left_in_the_source_language():
    masked = GERMAN.hide(GERMAN.ops.strings(["One. Two.", '<img alt="Two.">', "One.", "%s"]))
    restored = GERMAN.restore(masked, GERMAN.ops.strings([{"One.": "Eins."}.get(x, "") for x in masked.sources]))
    assert restored.texts.tolist() == ["Eins. Two.", '<img alt="Two.">', "Eins.", "%s"]
    assert restored.doubts["unusable"].tolist() == [True, True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "language"), [("ende.en", "en"), ("ende.de", "de"), ("enfr.fr", "fr")])
def test_under_one_in_a_hundred_words_of_news_is_hidden(outside_data, name, language):
    with gzip.open(outside_data / f"newstest/newstest2013-{name}.gz", "rt", encoding="utf-8") as file:
        lines = file.read().splitlines()
    placeholders = processor((language, language), PIECES | set("àâçèêëîïôùûœÀÉ") if language == "fr" else PIECES)
    given, shown = (
        len(re.findall(r"\b[^\W\d_]+\b", " ".join(x)))
        for x in (lines, placeholders.hide(placeholders.ops.strings(lines)).sources)
    )
    assert shown > 0.99 * given


def test_awkward_strings_come_back_as_written():
    many = " ".join(f"word {{{n}}}" for n in range(200))
    texts = [
        "",
        " \n",
        "%s",
        "%d" * 200,
        many,
        "word " * 5000,
        f"a {''.join(stand_ins.SYMBOLS)} b{stand_ins.WRAP}\u2581",
        "x" * 999,
    ]
    assert through(ANY_LETTER, texts, echo) == texts
    assert max(map(len, read("word " * 5000))) <= 400


def test_two_hundred_placeholders_return_whatever_the_model_writes():
    spans = [f"{{{n}}}" if n % 2 else f"%{n + 1}d" for n in range(200)]
    [result] = through(ANY_LETTER, [" word ".join(spans)], hopeless)
    found = re.findall(r"\{\d+\}|%\d+d", result)
    assert sorted(found) == sorted(spans) and [x for x in found if "%" in x] == spans[::2]


@pytest.mark.parametrize("mark", "_~&")
def test_one_accelerator_returns_whatever_the_model_writes(mark):
    for label in (f"{mark}Open", f"Save {mark}As", f"E{mark}xit %s now"):
        for output in ("", "...", "7", "開く", "[s0]", "_a ~b &c _d ~e &f", f"{mark} {mark}{mark}", "zu"):
            result = answered(label, output, flags=ENTRY)
            assert result.count(mark) == 1 and re.search(rf"(?<!%){mark}[A-Za-z]", result), (label, output, result)


def test_every_span_returns_whatever_the_model_writes():
    results = through(processor(terms=made_up.TERMS), [text for text, _ in STRINGS], hopeless)
    known = sorted({*made_up.SPECIFIERS, *made_up.OTHERS, *sum(made_up.TAGS, ())}, key=len, reverse=True)
    tags = {tag for pair in made_up.TAGS for tag in pair}
    for (text, kept), result in zip(STRINGS, results, strict=True):
        found = re.findall("|".join(map(re.escape, known)), result)
        assert collections.Counter(found) == collections.Counter(kept), (text, result)
        for ordered in (made_up.SPECIFIERS, tags):
            assert [x for x in found if x in ordered] == [x for x in kept if x in ordered], (text, result)
        assert re.findall(r"\A\s*|\s*\Z", result) == re.findall(r"\A\s*|\s*\Z", text), (text, result)
        for character in "\n\t" + "%" * ("%" in text):
            assert result.count(character) == text.count(character), (text, result)
        assert result.lower().count("datei") >= text.lower().count("file"), (text, result)


@pytest.mark.parametrize(
    "rules", [processor(("tr", "de"), PIECES | set("開く"), patterns=(r"\bruns\b",)).rules, GERMAN.rules, None]
)
def test_the_graph_does_as_python_does(rules):
    plain = PlaceholderProcessor(rules, Glossary(made_up.TERMS | {"C++": "C"}))
    graph = PlaceholderProcessor(rules, plain.glossary, GraphStringOps())
    mixed = ["BIG DOG İß ΟΔΟΣ", "a\0b\ufeff", "word, " * 200, "語" * 500, "", "1.024 GB 🎉 C++", "cp <file>", "DATE"]
    mixed += [
        "<2de> One. two",
        "from 9 to 5 p.m. or 7-10pm",
        "numpy 1.26 (100,200) at <b>8</b> pm, 6, 8 or 9 am on 12/25/2020",
        "a<br>b",
        "list\nmilk\nthe\nend.",
    ]
    mixed += [
        "See :ref:`the file <x>`::",
        "One file|:n files",
        "on 12/25/2020",
        "MMM d, yyyy",
        "[b]the file[/b] Datei file",
    ]
    mixed += [text for text, _ in STRINGS[:150]]
    for make in (made_up.icu_message, made_up.html, made_up.markdown, made_up.placeholder):
        mixed += [make(random.Random(seed)) for seed in range(30)]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2, autograph=False)
    def in_graph(texts, outputs):
        masked = graph.hide(texts)
        return masked.sources, *graph.restore(masked, outputs)

    for texts in (mixed, ["Plain words."], ["%s"], []):
        masked = plain.hide(plain.ops.strings(texts))
        for model in (echo, hopeless):
            outputs = [model(x) for x in masked.sources]
            expected = plain.restore(masked, plain.ops.strings(outputs))
            sources, results, repaired, doubts = in_graph(*(tf.constant(x, tf.string) for x in (texts, outputs)))
            assert [x.decode() for x in sources.numpy()] == masked.sources.tolist()
            assert [x.decode() for x in results.numpy()] == expected.texts.tolist()
            assert repaired.numpy().tolist() == expected.repaired.tolist()
            assert {x: list(y.numpy()) for x, y in doubts.items()} == {x: list(y) for x, y in expected.doubts.items()}


def test_one_graph_handles_each_direction_as_python_does():
    pairs = [("en", "de"), ("en", "fr"), ("de", "en"), ("tr", "en"), ("en", "tr"), ("fr", "de"), ("de", "de")]
    texts = ["Take 1,250 mg or 2.5 g at 8:30 pm on 12/25/2020.", "BIG LIST", "Siehe Kap. Eins. Es ist da.", "big list"]
    rules = Rules(Protection(), tuple(map(Varying, zip(*pairs, strict=True))))

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def in_graph(direction):
        graph = PlaceholderProcessor(rules, ops=GraphStringOps(direction))
        masked = graph.hide(tf.constant(texts))
        return masked.sources, graph.restore(masked, masked.sources).texts

    seen = set()
    for direction, pair in enumerate(pairs):
        plain = PlaceholderProcessor(Rules(Protection(), pair))
        masked = plain.hide(plain.ops.strings(texts))
        expected = *masked.sources, *plain.restore(masked, masked.sources).texts
        assert tuple(x.decode() for column in in_graph(direction) for x in column.numpy()) == expected
        seen.add(expected)
    assert len(seen) == len(pairs)


def test_a_text_is_treated_alike_whatever_texts_come_with_it():
    """Python skips the steps that no text of a batch needs."""
    texts = [text for text, _ in STRINGS[:60]] + ["Plain words.", "1,024 MB", "C:\\My App\\a", "a;b;", "((a b))"]
    texts += ["Go to room 5–", "–8 pm is late"]
    texts += [make(random.Random(seed)) for make in (made_up.html, made_up.markdown) for seed in range(20)]
    assert [through(GERMAN, [text], hopeless)[0] for text in texts] == through(GERMAN, texts, hopeless)


def test_terms_match_whole_words_and_the_longest_first():
    terms = {
        "a b": "AB",
        "b c d": "BCD",
        "file": "Datei",
        "File": "Akte",
        "MP3 player": "Spieler",
        "開く": "auf",
        "2": "II",
        "C++ code": "Quelltext",
    }
    placeholders = processor(terms=terms)
    assert read("a b c d, a\nb", placeholders) == ["a [g0] BCD|, [g1] AB|"]
    assert read("files, Größefile, --file or File, fiLe", placeholders) == [
        "files, Größefile, [n0] or [g0] Akte|, [g1] Datei|"
    ]
    assert read("C++ code in C++", placeholders) == ["[g0] Quelltext| in [n0]"]
    assert read("my mp3 player 2.5を開くと", placeholders) == ["my [g0] Spieler| [d0]を[g1] auf|と"]


def test_a_term_follows_the_case_of_the_source_and_is_inserted_if_left_out():
    placeholders = processor(terms={"open": "öffnen", "GUI": "Oberfläche"})
    assert through(placeholders, ["_Open", "OPEN", "GUI", "open"], echo, ENTRY) == [
        "_Öffnen",
        "ÖFFNEN",
        "Oberfläche",
        "öffnen",
    ]
    assert answered("Open it", "Es [g0] öffn|", placeholders) == "Es öffnen"
    assert answered("we open it", "wir es", placeholders) == "wir öffnen es"


def test_a_term_in_capitals_matches_only_capitals():
    placeholders = processor(terms={"IT": "EDV", "US": "USA"})
    assert through(placeholders, ["It is good for us.", "IT in the US"], echo) == [
        "It is good for us.",
        "EDV in the USA",
    ]


def test_a_name_matches_only_as_listed_and_an_apostrophe_in_either_form():
    placeholders = processor(terms={"Windows": "Windows", "user's guide": "Handbuch"})
    assert read("windows in Windows, user’s guide", placeholders) == ["windows in [g0] Windows|, [g1] Handbuch|"]


def test_words_in_syntax_that_is_not_taken_apart_have_a_doubt():
    masked = GERMAN.hide(GERMAN.ops.strings(["{0,choice,0#no files|1#one file}", "{0,number,integer} files"]))
    assert GERMAN.restore(masked, masked.sources).doubts["untranslated"].tolist() == [True, False]


def test_a_term_that_the_model_writes_itself_stands_once():
    placeholders = processor(terms={"statement": "instruction"})
    for output in ("l'instruction [g0]| ici", "l'[g0] instruction ici", "l'instruction ici", "l'[g0] instruction| ici"):
        assert answered("the statement here", output, placeholders) == "l'instruction ici"


def test_a_term_that_looks_like_a_span_leaves_no_mark_between_sentences():
    assert through(processor(terms={"C++": "C", "built-in": "fest"}), ["One. It is built-in."], echo) == [
        "One. It is fest."
    ]


def test_without_protection_a_term_is_put_in_the_source_and_inserted_if_not_copied():
    placeholders = PlaceholderProcessor(None, Glossary({"dog": "Hund"}))
    assert read("the  dog has 4 legs", placeholders) == ["the Hund has 4 legs"]
    assert answered("the dog runs", "die Hunde laufen", placeholders) == "die Hunde laufen"
    assert answered("the dog runs", "der läuft", placeholders) == "der Hund läuft"


def test_a_large_glossary_and_a_term_too_long():
    placeholders = processor(terms={f"term{n} of mine": f"Wort{n}" for n in range(3000)})
    assert through(placeholders, ["term7 of mine, Term2999 of mine"], echo) == ["Wort7, Wort2999"]
    with pytest.raises(UserError, match="at most 200 characters"):
        Glossary({"a": "b" * 201})


def test_the_tally_tells_the_model_from_the_repair():
    placeholders = processor(terms={"file": "Datei"})
    tally = SpanCounts()
    masked = placeholders.hide(placeholders.ops.strings(["%s", "file %s, file {0} or 3"]))
    output = "x " + stand_ins.stand_in(stand_ins.TERM) + stand_ins.stand_in(stand_ins.NAME)
    tally.add(masked, placeholders.restore(masked, placeholders.ops.strings([output])))
    assert tally == SpanCounts(spans=4, spans_sent=3, spans_repaired=2, terms=2, terms_repaired=1)


def test_a_user_extends_the_table():
    placeholders = processor(patterns=("Big Sky",), ordered=(r"\?\?",), abbreviations=("Tel.",))
    assert read("Tel. Berlin Big Sky ?? now", placeholders) == ["Tel. Berlin [n0] [s0] now"]
    for pattern, fault in ((r"(?<=a)b", "no look-around"), ("a*", "matches empty text")):
        with pytest.raises(UserError, match=fault):
            Protection(patterns=(pattern,))


def examples(rows, vocabulary=None, sample=(), **protection):
    made = Examples(Protection(**protection), sample).rows(rows, ("en", "de")[: len(rows[0])], vocabulary)
    return [[tuple(map(legible, example)) for example in row] for row in made]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            ("{a} has 3.5 of {b}. Try again\n", "{b}: 3,5 hat {a}. Nochmal\n"),
            [("[n0] has [d0] of [n1].", "[n1]: [d0] hat [n0]."), ("Try again", "Nochmal")],
        ),
        (("one file of %s", "1 fichier\xa0: %s"), [("one file of [s0]", "1 fichier ~ : [s0]")]),
        (("an MP3 file", "eine MP3-Datei"), [("an [d0] file", "eine [d0]-Datei")]),
        (("IPv4 address", "IPv4-Adresse"), [("[d0] address", "[d0]-Adresse")]),
        (("One. Two.", "Eins, zwei."), [("One. Two.", "Eins, zwei.")]),
        (("NOT FOUND", "FEHLT"), [("Not found", "Fehlt")]),
        (("Use spa_ces", "Leer_zeichen nehmen"), [("Use spaces", "Leerzeichen nehmen")]),
        (("No first_name", "Kein first_name"), [("No [n0]", "Kein [n0]")]),
        (("copy <file>", "<Datei> kopieren"), [("copy [t0]", "[t0] kopieren"), ("file", "Datei")]),
        (("%s", "%s"), []),
        (
            ("a <b>big</b> dog", "ein <b>großer</b> Hund"),
            [("a [t0] big [t1] dog", "ein [t0] großer [t1] Hund"), ("a big dog", "ein großer Hund")],
        ),
        (("<2de> One. Two.", "Eins. Zwei."), [("<2de> One.", "Eins."), ("<2de> Two.", "Zwei.")]),
        (("Eins. Zwei\n",), [("Eins.",), ("Zwei",)]),
    ],
)
def test_training_examples_share_their_stand_ins(row, expected):
    assert examples([row]) == [expected]


def test_a_training_source_is_what_the_model_reads_when_it_translates():
    vocabulary = Vocabulary.learn(["open the big file, don't. Window"], 400, stand_ins.SYMBOLS)
    placeholders = processor(pieces=frozenset(vocabulary.pieces(range(vocabulary.size))))
    texts = [make(random.Random(seed)) for make in (made_up.html, made_up.markdown) for seed in range(20)]
    texts += ["open Привет 🎉 file", "{n, plural, one {# file} other {the # file}}"]
    for text, made in zip(texts, examples([(x, x) for x in texts], vocabulary), strict=True):
        sources = placeholders.hide(placeholders.ops.strings([text])).sources
        spaced = [legible(x) for x in stand_ins.spaced(placeholders.ops, sources)]
        plain = [" ".join(re.sub(r"\[t\d\]", "", legible(x)).split()) for x in sources]
        assert [source for source, _ in made if source in spaced] == spaced
        assert {source for source, _ in made} <= {*spaced, *plain}


def test_training_terms_are_words_that_occur_together():
    sample = [(f"{a} file", f"Datei {b}") for a, b in (("open", "öffnen"), ("save", "sichern"), ("drop", "löschen"))]
    [made] = examples([("no file names", "keine Dateinamen")], sample=sample, term_share=1)
    assert made == [("no file names", "keine Dateinamen"), ("no [g0] Datei| names", "keine [g0]namen")]


def test_a_token_that_starts_sources_and_no_target_is_a_control_token():
    sample = [
        (f"{tag} word {n}", f"{kept}Wort {n}")
        for n in range(9)
        for tag, kept in (("<formal>", ""), ("<file>", "<Datei> "), ("{0}", "{0} "))
    ]
    assert Examples(Protection(), sample).control_tokens == ["<formal>"]


@pytest.mark.parametrize(
    "module", [letters, numbers, sentences, spans, string_ops, masking, unmasking, inner_text, escapes, access_keys]
)
def test_the_examples_in_the_docstrings(module):
    names = {"Rules": Rules, "Protection": Protection, "StringOps": StringOps}
    failed, tried = doctest.testmod(module, extraglobs=names)
    assert tried and not failed
