"""Filling in catalogues."""

import gettext
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import polib
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.formats.writers import EN_DE, StandIn, po_header, read, saved, xliff_1, xliff_2
from xendec_tf.core.errors import UserError
from xendec_tf.formats import filling
from xendec_tf.inference.translate_file import fill_catalogue

TEMPLATE = r"""# SOME DESCRIPTIVE TITLE.
#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: PACKAGE VERSION\n"
"PO-Revision-Date: YEAR-MO-DA HO:MI+ZONE\n"
"Last-Translator: FULL NAME <EMAIL@ADDRESS>\n"
"Language-Team: LANGUAGE <LL@li.org>\n"
"Language: \n"
"MIME-Version: 1.0\n"
"Content-Type: text/plain; charset=CHARSET\n"
"Content-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#, c-format
msgid "%d cat\n"
msgid_plural "%d cats\n"
msgstr[0] ""
msgstr[1] ""
"""
TAGGED = '<g id="a">b<x id="c"/></g><bpt id="d">&lt;i&gt;</bpt>e<ept id="d">&lt;/i&gt;</ept> &lt;g1&gt;'


def filled(path, languages=EN_DE, translate=lambda text: f"«{text}»", **options):
    return fill_catalogue(path, {languages: StandIn(translate, languages, **options)})


def first(content, tag):
    return ElementTree.fromstring(content).find(f".//{{*}}{tag}")


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_only_what_is_untranslated_changes(tmp_path, start, end):
    # A line with - is in the input alone, and one with + in the output alone.
    diff = po_header(Plural_Forms="nplurals=2; plural=n != 1;") + (
        r"""#: a.c:1   b.c:2
msgid   "Done"
msgstr "Fer"
   "tig"

#, fuzzy
msgid "Unsure"
msgstr "Unsicher"

#, c-format
#~ msgid "Old"
#~ msgstr ""

+# xendec: Earlier source: Earlier
+#, fuzzy
-#| msgid "Earlier"
msgctxt "menu"
msgid "  \"Two\"\nlines\n"
msgstr ""
+"  «\"Two\"\n"
+"lines»\n"

#. A note
-#, c-format
+#, fuzzy, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d Datei"
-msgstr[1] ""
+msgstr[1] "«%d files»"
# The end
"""
    )
    before, after = (start + re.sub(rf"(?m)^\{x}.*\n|^[+-]", "", diff).replace("\n", end) for x in "+-")
    assert filled(saved(tmp_path, "a.po", before)).decode() == after
    assert filled(saved(tmp_path, "b.po", after)).decode() == after


@pytest.mark.parametrize(
    ("language", "header", "files", "cats"),
    [
        ("deu", "de", "«One file» «%d files» «%d files»", "«%d cat» «%d cats» «%d cats»"),
        ("ja-JP", "ja_JP", "«%d files» «%d files» «%d files»", "«%d cats» «%d cats» «%d cats»"),
        ("ru", "ru", "«%d files» «%d files» «%d files»", "«%d cat» «%d cats» «%d cat»"),
    ],
)
def test_a_template_gets_the_languages_plural_forms(tmp_path, language, header, files, cats):
    catalogue = polib.pofile(filled(saved(tmp_path, "a.pot", TEMPLATE), ("en", language)).decode())
    assert catalogue.metadata["Language"] == header and catalogue.metadata["Content-Type"].endswith("=UTF-8")
    count, rule = re.findall(r"=(\d); plural=(.*);", catalogue.metadata["Plural-Forms"])[0]
    assert int(count) == {"de": 2, "ja_JP": 1, "ru": 3}[header]
    for entry, expected in zip(catalogue, (files, cats), strict=True):
        assert entry.fuzzy and len(entry.msgstr_plural) == int(count)
        assert " ".join(entry.msgstr_plural[gettext.c2py(rule)(n)].strip() for n in (1, 2, 21)) == expected


def test_a_templates_english_header_gives_way(tmp_path):
    template = TEMPLATE.replace("Language: ", "Language: en").replace("INTEGER", "2").replace("EXPRESSION", "n != 1")
    text = filled(saved(tmp_path, "a.pot", template), ("en", "ja")).decode()
    assert "Language: ja" in text and "nplurals=1;" in text and "msgstr[1]" not in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's msgfmt")
@pytest.mark.parametrize("language", ["de", "ja", "ru", "ar", "fr", "pl", "lv", "sl", "xx"])
@pytest.mark.parametrize("template", [TEMPLATE, TEMPLATE.partition("\n\n")[2]], ids=["header", "none"])
def test_msgfmt_accepts_the_result(tmp_path, language, template):
    path = saved(tmp_path, "a.po", filled(saved(tmp_path, "a.pot", template), ("en", language)))
    subprocess.run(["msgfmt", "-c", "--use-fuzzy", "-o", tmp_path / "a.mo", path], check=True)
    assert len(read(tmp_path / "a.mo", ("en", language))) == 4


@pytest.mark.parametrize(("translation", "encoding"), [("Größe", "ISO-8859-1"), ("Größe…", "UTF-8")])
def test_the_charset_stays_unless_it_lacks_a_letter(tmp_path, translation, encoding):
    content = po_header(Content_Type="text/plain; charset=ISO-8859-1") + '# für\nmsgid "Size"\nmsgstr ""\n'
    text = filled(saved(tmp_path, "a.po", content.encode("latin-1")), translate=lambda _: translation).decode(encoding)
    assert f"charset={encoding}" in text and text.endswith(f'# für\n#, fuzzy\nmsgid "Size"\nmsgstr "{translation}"\n')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.po", po_header(Language="fr"), "a catalogue for fr"),
        ("a.po", po_header(Language="en_GB"), "a catalogue for en_GB"),
        ("a.po", po_header() + 'msgid "a"\n', "cut short"),
        ("a.xlf", xliff_1("<trans-unit/>", 'source-language="de" target-language="en"'), "from de to en"),
        ("a.xlf", xliff_1("<trans-unit>"), "line 2: not readable as XLIFF"),
    ],
    ids=["po", "no template", "cut po", "xliff", "cut xliff"],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        filled(saved(tmp_path, name, content))


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_xliff_1_changes_in_its_missing_targets_alone(tmp_path, encoding, end):
    review = 'state="needs-review-translation"'
    one, two = (f'<mrk mtype="seg" mid="{n}"' for n in (1, 2))
    diff = f"""  <!-- A comment -->
  <trans-unit id="1"><source>a</source><target><![CDATA[A]]></target></trans-unit>
  <trans-unit id="2" translate="no"><source>b</source></trans-unit>
  <trans-unit id="7"><source>b</source><target><mrk mtype="protected">B</mrk></target></trans-unit>
  <trans-unit id="3">
    <source>{TAGGED}</source>
+    <target {review}>«{TAGGED}»</target>
    <note>Kept</note>
  </trans-unit>
  <trans-unit id="4"><source>c</source>
-    <target state="new">c</target>
+    <target {review}>«c»</target>
  </trans-unit>
  <trans-unit id="5"><source>d. e.</source><seg-source>{one}>d.</mrk> {two}>e.</mrk></seg-source>
-    <target>{one}>D.</mrk> {two}/></target>
+    <target {review}>{one}>D.</mrk> {two}>«e.»</mrk></target>
  </trans-unit>
  <trans-unit id="6"><source>f. g.</source><seg-source>{one}>f.</mrk> {two}>g.</mrk></seg-source>
-    <target>{one}/> {two}/></target>
+    <target {review}>{one}>«f.»</mrk> {two}>«g.»</mrk></target>
  </trans-unit>
"""
    prolog = '<?xml version="1.0"?>\n'
    before, after = (prolog + xliff_1(re.sub(rf"(?m)^\{x}.*\n|^[+-]", "", diff)) for x in "+-")
    path = saved(tmp_path, "a.xlf", before.replace("\n", end).encode(encoding))
    assert filled(path).decode(encoding) == after.replace("\n", end)


def test_xliff_2_gets_its_language_and_state_and_is_not_trained_on(tmp_path):
    body = '<unit id="u"><segment><source>a\n    <pc id="1">b</pc> <ph id="2"/></source></segment></unit>'
    model = StandIn(lambda _: "<x2/>B & <g1>A</g1>\x01")
    written = fill_catalogue(saved(tmp_path, "a.xlf", xliff_2(body, 'srcLang="en"')), {("en", "de"): model})
    assert [(x.text, x.catalogue) for x in model.asked] == [("a <g1>b</g1> <x2/>", True)]
    assert b'<target><ph id="2"/>B &amp; <pc id="1">A</pc></target>' in written and b'trgLang="de"' in written
    assert first(written, "segment").attrib == {"state": "translated", "subState": "xendec:needs-review"}
    assert read(saved(tmp_path, "b.xlf", written)) == []


def test_an_entry_without_a_valid_translation_stays_as_it_is(tmp_path):
    model = StandIn(doubts=dict.fromkeys(("%d files", "b"), ("placeholder",)))
    files, cats = polib.pofile(fill_catalogue(saved(tmp_path, "a.pot", TEMPLATE), {("en", "de"): model}).decode())
    assert (files.fuzzy, files.msgstr_plural) == (False, {0: "", 1: ""})
    assert cats.msgstr_plural[0] == "«%d cat»\n"
    assert {x.formats for x in model.asked} == {frozenset({"c-format"})}
    units = "<trans-unit><source>a</source></trans-unit><trans-unit><source>b</source></trans-unit>"
    written = fill_catalogue(saved(tmp_path, "a.xlf", xliff_1(units)), {("en", "de"): model})
    assert "«a»" in written.decode() and b"<trans-unit><source>b</source></trans-unit>" in written


@pytest.mark.parametrize(("source", "output"), [("-", "a.md"), ("a.en", "a.tsv"), ("a.pot", "a.po.gz"), ("a.xlf", "b")])
def test_outputs_that_fit_pass_where_another_kind_of_catalogue_does_not(source, output):
    assert filling.check_formats(Path(source), Path(output)) is None
    with pytest.raises(UserError, match="cannot write"):
        filling.check_formats(Path(source), Path("a.po" if source == "a.xlf" else "a.xlf"))


def test_a_protected_span_may_cross_segments(tmp_path):
    sources = 'a <sm id="1" translate="no"/>b', "c", 'd<em startRef="1"/> e'
    body = "".join(f"<segment><source>{source}</source></segment>" for source in sources)
    path = saved(tmp_path, "a.xlf", xliff_2(f"<unit>{body}</unit>"))
    text = filled(path, translate=lambda text: re.sub("[a-e]", "Z", text)).decode()
    assert re.findall("<target>(.*?)</target>", text) == ['Z <sm id="1" translate="no"/>b', 'd<em startRef="1"/> Z']


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("msginit"), reason="needs gettext's msginit")
@pytest.mark.parametrize(
    "language",
    [
        "cs",
        "da",
        "de",
        "el",
        "es",
        "et",
        "fi",
        "fr",
        "ga",
        "he",
        "hr",
        "hu",
        "it",
        "ja",
        "ko",
        "lt",
        "lv",
        "pl",
        "pt",
        "pt_BR",
        "ro",
        "ru",
        "sl",
        "tr",
    ],
)
def test_plural_forms_are_those_of_msginit(tmp_path, language):
    def forms(text):
        count, rule = re.findall(r"=(\d); plural=(.*);", polib.pofile(text.decode()).metadata["Plural-Forms"])[0]
        return count, list(map(gettext.c2py(rule), [*range(200), 10**6]))

    path = saved(tmp_path, "a.pot", TEMPLATE)
    line = ["msginit", "--no-translator", "-l", language, "-i", path, "-o", "-"]
    assert forms(filled(path, ("en", language))) == forms(subprocess.run(line, capture_output=True, check=True).stdout)


TAGS = ["<g2>", "<x3/>", "</g2>", "<g4>", "</g4>"]  # the text itself holds <g1>


@given(st.permutations([*TAGS, "ü", "<g1>"]) | st.lists(st.sampled_from([*TAGS, "ü", "<", "&"]), min_size=1))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_inline_elements_return_whatever_the_model_does(tmp_path, parts):
    path = saved(tmp_path, "a.xlf", xliff_1(f"<trans-unit><source>{TAGGED}</source></trans-unit>"))
    target = first(filled(path, translate=lambda _: "".join(parts)), "target")
    tags = [element.tag.partition("}")[2] for element in target.iter()][1:]
    assert sorted(tags) == ["bpt", "ept", "g", "x"] and tags.index("bpt") < tags.index("ept")
    assert re.sub("</?i>", "", "".join(target.itertext())) == "".join(x for x in parts if x not in TAGS)
