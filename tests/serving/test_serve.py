"""`xendec serve` with real models, real clients, and the install without TensorFlow."""

import base64
import json
import os
import shutil
import subprocess
import sys
import urllib.request

import pytest

from tests.serving.clients import answer, serving
from tests.support import ROOT, blocks, lines, python, refusal, succeed, write
from xendec_tf import Translator

SERVE = sys.executable, "-m", "xendec_tf.serve", "--port=0"
MESSAGES = ["The cat sees %s and the dog.", "The baker sees %d dogs at %s."]


def translated(folder, sentences, *flags):
    return succeed("translate", f"--input={write(folder / 'input.txt', sentences)}", *flags).out.splitlines()


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    """In CTranslate2's format, and protected whatever the run was trained with."""
    pytest.importorskip("ctranslate2")
    folder = tmp_path_factory.mktemp("served") / "export"
    succeed("export", f"--run_dir={trained}", f"--output_dir={folder}", "--format=ctranslate2", "--quantization=int8")
    stored = json.loads((folder / "1/xendec.json").read_text())
    (folder / "1/xendec.json").write_text(json.dumps(stored | {"protection": stored["protection"] or {}}))
    return folder


@pytest.fixture(scope="module")
def both(export):
    """The flags for two pairs. The second model only says that it writes German, and has a term to tell it by."""
    german = shutil.copytree(export / "1", export.with_name("german"))
    stored = json.loads((german / "xendec.json").read_text())
    (german / "xendec.json").write_text(json.dumps(stored | {"target_lang": "de", "glossary": {"cat": "Katze"}}))
    return "--export_dir", export, german


def test_two_models_for_one_direction_are_refused(trained, monkeypatch):
    monkeypatch.setattr("xendec_tf.serving.process.set_up", lambda: None)
    assert "two of the models translate en to xx" in refusal("serve", "--export_dir", trained, trained, "--port=0")


@pytest.mark.slow
def test_each_pair_has_its_own_memory_terms_and_corrections_and_others_read_those(both, tmp_path):
    memory = write(tmp_path / "memory.csv", ["en,de", "The dog.,Der Hund.", "The cat.,Die Katze."])
    glossary = write(tmp_path / "terms.jsonl", [json.dumps({"en": "dog", "xx": "QQQ"})])
    corrections = tmp_path / "corrections.jsonl"
    flags = f"--memory={memory}", f"--glossary={glossary}", f"--corrections={corrections}"
    with serving(tmp_path, *SERVE, *both, *flags) as server:

        def texts(text):
            return [server.translate(text, target=code)[1]["translatedText"] for code in ("xx", "de")]

        assert ["QQQ" in text for text in texts("The baker sees the dog.")] == [True, False]
        assert [text == "Die Katze." for text in texts("The cat.")] == [False, True]
        for text, code in (("Ein Kater.", "de"), ("Kato.", "xx"), ("Der Kater.", "de")):
            server.suggest("The cat.", text, target=code)
        assert texts("The cat.") == ["Kato.", "Der Kater."]
        server.suggest("Step 12 of the plan", "Schritt 12 des Plans", target="de")
        _, near = answer(server.ask("Step 14 of the plan", target="de"), leave_out=["doubts"])
        assert list(near.values()) == ["Schritt 14 des Plans", "repaired", 0.8, "Step 12 of the plan"]
    flags = f"--export_dir={both[2]}", "--memory", memory, corrections
    assert translated(tmp_path, ["The cat.", "The dog."], *flags) == ["Der Kater.", "Der Hund."]


def test_concurrent_requests_get_the_answers_of_translate(trained, translator, demo_text, tmp_path):
    sentences = lines(demo_text / "test.en")[:20]
    memory = write(tmp_path / "memory.jsonl", [json.dumps({"en": "Two\nlines", "xx": "By a\nhuman"})])
    with serving(tmp_path, *SERVE, "--run_dir", trained, "--memory", memory) as server:
        assert server.translate("Two\nlines", alternatives=1)[1] == {
            "translatedText": "By a\nhuman",
            "alternatives": [],
        }
        connections = [server.ask(sentence) for sentence in sentences]
        assert [answer(x)[1]["translatedText"] for x in connections] == translator.translate(sentences)
        _, body = server.translate(sentences[:2], alternatives=2)
        long = " ".join(lines(demo_text / "source_mono.en")[:150])
        assert server.translate(long)[1]["translatedText"] == translator.translate([long])[0]
        assert answer(server.ask("Two\nlines"), leave_out=())[1]["origin"] == "memory"
    beams = [[hypothesis.text for hypothesis in beam] for beam in translator.n_best(sentences[:2], 3)]
    assert body == {"translatedText": [x[0] for x in beams], "alternatives": [x[1:] for x in beams]}


@pytest.mark.slow
def test_libretranslatepy_lists_detects_and_translates(both, tmp_path):
    library = pytest.importorskip("libretranslatepy")
    messages = [*MESSAGES, "The <b>cat</b> sees {name} & the café."]
    with serving(tmp_path, *SERVE, *both, XENDEC_API_KEY="key") as server:
        client = library.LibreTranslateAPI(server.url, "key")
        assert [language["code"] for language in client.languages()] == ["en", "xx", "de"]
        assert client.detect("Die Katze sieht den Hund.")[0]["language"] == "de"
        answers = [client.translate(message, "en", "xx") for message in messages]
        assert "Katze" in client.translate(MESSAGES[0], "auto", "de")
    assert answers == translated(tmp_path, messages, f"--export_dir={both[1]}")
    assert all(span in answers[-1] for span in ("<b>", "</b>", "{name}"))


@pytest.mark.slow
def test_weblates_client_translates(both, tmp_path):
    if not (interpreter := os.environ.get("XENDEC_TEST_WEBLATE")):
        pytest.skip("XENDEC_TEST_WEBLATE is not set; it names a Python that has Weblate (see docs/server.md)")
    with serving(tmp_path, *SERVE, *both, XENDEC_API_KEY="key") as server:
        line = [interpreter, ROOT / "tests/serving/weblate_client.py", server.url, "key", "xx", "de"]
        output = subprocess.check_output(line, input="\n".join(MESSAGES), text=True)
    for found, export in zip(map(json.loads, output.splitlines()), both[1:], strict=True):
        assert found["sent"] == ["The cat sees [X13X] and the dog.", "The baker sees [X15X] dogs at [X26X]."]
        first, second = translated(tmp_path, found["sent"], f"--export_dir={export}")
        restored = [first.replace("[X13X]", "%s"), second.replace("[X15X]", "%d").replace("[X26X]", "%s")]
        assert found["answers"] == restored and [text.count("%") for text in restored] == [1, 2]


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the page's test needs chromium")
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=[only_loopback]).new_page()
        playwright.expect.set_options(timeout=60_000)
        yield page


@pytest.mark.slow
def test_the_page_translates_corrects_and_fills_a_catalogue(page, both, tmp_path):
    from playwright.sync_api import expect

    markup = '<script>document.title = "run"</script><b>bold</b> &amp;'
    line = *SERVE, *both, "--corrections=corrections.jsonl"
    text, translation = page.get_by_label("Text to translate"), page.get_by_role("status", name="Translation")
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))

    with serving(tmp_path, *line, XENDEC_API_KEY="key") as server:
        page.goto(server.url)
        page.get_by_label("This server needs a key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That key is not right.")
        page.get_by_label("This server needs a key").fill("key")
        page.keyboard.press("Enter")
        expect(text).to_be_focused()
        page.keyboard.type(MESSAGES[0])
        expect(translation).to_have_text(Translator.load(both[1]).translate(MESSAGES[:1])[0])
        page.keyboard.press("Tab")
        page.keyboard.type("G")  # for German
        expect(translation).to_contain_text("Katze")
        for key in ("Tab", "Tab", "Tab", "Enter", "Control+A"):  # past the translation and Copy, to Correct
            page.keyboard.press(key)
        page.keyboard.type(markup)
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("Saved.")).to_be_visible()

    with serving(tmp_path, *line) as server:
        page.set_viewport_size({"width": 320, "height": 640})
        page.goto(server.url)
        page.get_by_label("Into").select_option("de")
        text.fill(MESSAGES[0])
        expect(translation).to_have_text(markup)
        expect(page.get_by_text("A human translation, from the memory.")).to_be_visible()
        expect(page.get_by_label("What to check")).to_have_text("Check: a placeholder differs from the source's.")
        assert page.title() != "run" and not page.locator("main b, main script").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 320

        page.locator("#file").set_input_files(write(tmp_path / "<b>.po", ["broken"]))
        expect(page.get_by_text("<b>.po, line 1")).to_be_visible()
        template = write(tmp_path / "app.pot", [f'msgid "{message}"\nmsgstr ""\n' for message in MESSAGES])
        files = page.evaluate_handle("new DataTransfer()")
        files.evaluate("(files, text) => files.items.add(new File([text], 'app.pot'))", template.read_text())
        page.get_by_role("heading", name="Fill a catalogue").dispatch_event("drop", {"dataTransfer": files})
        with page.expect_download() as download:
            page.get_by_role("link", name="Download app.de.po").click()
        filled = download.value.path().read_text()

        page.goto(f"http://localhost:{server.port}/health")  # another origin
        form = "new URLSearchParams('q=a&s=b&source=en&target=de')"
        with page.expect_response("**/suggest") as response:
            page.evaluate(f"fetch('{server.url}/suggest', {{method: 'POST', mode: 'no-cors', body: {form}}})")
        assert response.value.status == 403 and len(lines(tmp_path / "corrections.jsonl")) == 1
    flags = f"--export_dir={both[2]}", f"--memory={tmp_path}/corrections.jsonl", f"--input={template}"
    assert filled == succeed("translate", *flags).out and "<b>bold</b>" in filled
    assert not faults


@pytest.mark.slow
def test_overload_faults_and_a_new_version_give_no_wrong_answer(export, demo_text, tmp_path):
    other = shutil.copytree(export / "1", tmp_path / "other")
    stored = json.loads((other / "xendec.json").read_text())
    (other / "xendec.json").write_text(json.dumps(stored | {"glossary": {"the": "QQQ"}}))
    sentences = write(tmp_path / "input.txt", lines(demo_text / "source_mono.en")[:300])
    flags = f"--export_dir={export}", f"--next_version={other}", f"--input={sentences}", "--seconds=6"
    result = python(ROOT / "tools/benchmarks/load_server.py", "soak", *flags)
    assert result.status == 0, result
    assert "Traceback" not in result.err
    assert {"200", "400", "from the new version"} <= set(json.loads(result.out)["answers"])


@pytest.mark.slow
def test_the_install_without_tensorflow_is_small_and_serves(export, both, trained, tmp_path):
    source = tmp_path / "source"
    for name in ("xendec_tf", "gin", "tools"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    small = tmp_path / "small"
    script = blocks("server.md", "bash")[1].replace("python3", sys.executable).replace("small", str(small))
    subprocess.run(["bash", "-ec", script], cwd=source, check=True, env=os.environ | {"PYTHONPATH": ""})
    shutil.rmtree(source)

    def xendec(*arguments, stdin=""):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}, "capture_output": True, "text": True}
        return subprocess.run([small / "bin/xendec", *arguments], input=stdin, **options)

    expected = Translator.load(export).translate(MESSAGES)
    line = small / "bin/xendec", "serve", *both, "--port=0", "--corrections=corrections.jsonl"
    with serving(tmp_path, *line, PYTHONPATH="") as server:
        assert server.translate(MESSAGES) == (200, {"translatedText": expected})
        assert server.suggest("The cat sees it.", "Sie sieht es.", source="auto", target="de")[0] == 200
        filled = server.fill("app.pot", b'msgid "The cat sees it."\nmsgstr ""\n', "de")
        assert b'msgstr "Sie sieht es."' in base64.b64decode(filled["file"])
        for name in ("", "page.js", "page.css", "icon.svg"):
            urllib.request.urlopen(f"{server.url}/{name}").close()
    assert xendec("translate", f"--export_dir={export}", stdin="\n".join(MESSAGES)).stdout.splitlines() == expected
    assert "serve" in xendec("--help").stdout
    assert xendec("translate", f"--run_dir={trained}").stderr.startswith("error: this needs tensorflow")
    assert sum(path.lstat().st_blocks * 512 for path in small.rglob("*")) < 300e6
