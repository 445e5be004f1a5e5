"""The HTTP server's protocol, queue and life cycle, round a stub of a model."""

import asyncio
import concurrent.futures
import contextlib
import gzip
import http.client
import itertools
import json
import re
import resource
import select
import shutil
import signal
import socket
import sys
import urllib.request
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.clients import answer, serving
from tests.support import refusal, wait_for
from xendec_tf.core.records import Translation
from xendec_tf.serving import jobs
from xendec_tf.serving.batcher import Batcher

FORM = "application/x-www-form-urlencoded"


def add_version(folder, name, languages="en xx", export="export"):
    (folder / export / name).mkdir(parents=True, exist_ok=True)
    (folder / "new.json").write_text(languages)
    (folder / "new.json").rename(folder / export / name / "xendec.json")


def stub(folder, *models, **variables):
    exports = dict(zip(["export", "other"], models or ["en xx"], strict=False))
    for export, languages in exports.items():
        add_version(folder, "1", languages, export)
    return serving(folder, sys.executable, "-m", "tests.serving.stub_server", *exports, **variables)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with stub(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Four directions, from two models."""
    folder = tmp_path_factory.mktemp("team")
    with stub(folder, "en xx", "en de,de en,fr de", CORRECTIONS="corrections.jsonl") as running:
        yield running


def hold(server, gate):
    """Keeps the one worker busy until `gate` is deleted."""
    connection = server.ask(f"hold {gate}")
    wait_for(gate.exists, server.process)
    return connection


def queue(server, *texts, **fields):
    connections = [server.ask(text, **fields) for text in texts]
    for _ in range(2):  # by the second answer, the server has read all that came before the first
        server.get("/health")
    return connections


def test_a_string_gives_a_string_and_a_list_a_list(server):
    assert server.translate("a") == (200, {"translatedText": "1/1/a"})
    assert server.translate(["a", "b"]) == (200, {"translatedText": ["1/2/a", "1/2/b"]})


def test_an_unprotected_model_gets_a_line_at_a_time(server):
    assert server.translate(["a\nb", "c"])[1] == {"translatedText": ["1/3/a\n1/3/b", "1/3/c"]}


def test_an_answer_carries_its_record(server):
    _, one = answer(server.ask("doubt"), leave_out=["old_source"])
    assert one == {"translatedText": "1/1/doubt", "origin": "model", "match": 0.5, "doubts": ["number"]}
    _, several = answer(server.ask(["a", "human\n\nhuman", "human\ndoubt"]), leave_out=["translatedText"])
    assert several["doubts"] == [[], [], ["number"]]
    _, several = answer(server.ask(["human", "human\ndoubt"]), leave_out=["translatedText", "doubts", "old_source"])
    assert several == {"origin": ["memory", "model"], "match": [1.0, 0.5]}


ENGLISH = "Please close the window before you leave the house."
GERMAN = "Bitte schließen Sie das Fenster, bevor Sie das Haus verlassen."
FRENCH = "Veuillez fermer la fenêtre avant de quitter la maison."


def test_every_direction_is_listed_and_served_and_no_other(team):
    listed = {entry["code"]: entry["targets"] for entry in team.get("/languages")[1]}
    assert listed == {"en": ["xx", "de"], "de": ["en"], "fr": ["de"], "xx": []}
    served = {(x, y) for x in listed for y in listed if team.translate("a", source=x, target=y)[0] == 200}
    assert served == {("en", "xx"), ("en", "de"), ("de", "en"), ("fr", "de")}


def test_detection_chooses_among_the_servers_languages(team):
    for text, code in ((ENGLISH, "en"), (GERMAN, "de"), ([FRENCH, "OK"], "fr")):
        status, found = team.post("/detect", q=text)
        assert (status, found[0]["language"]) == (200, code) and 90 < found[0]["confidence"] <= 100
    spanish = "Por favor, cierre la ventana antes de salir de casa."
    assert team.post("/detect", q=spanish)[1][0]["language"] == "xx"  # the one that it cannot know
    assert team.post("/detect")[0] == 400


def test_auto_picks_the_direction(team):
    _, body = team.translate([FRENCH], source="auto", target="de")
    assert body["translatedText"] == [f"1/1/{FRENCH}"] and body["detectedLanguage"][0]["language"] == "fr"
    assert team.translate(GERMAN, source="auto", target="de")[1]["translatedText"] == GERMAN
    assert "fr to en is not supported" in team.translate(FRENCH, source="auto", target="en")[1]["error"]
    unsure = team.translate("a", source="auto", target="en")[1]
    assert (unsure["translatedText"], unsure["detectedLanguage"]["language"]) == ("1/1/a", "de")


def test_settings_say_what_the_server_offers(server, team):
    settings = server.get("/frontend/settings")[1]
    assert settings["language"] == {"source": {"code": "en", "name": "English"}, "target": {"code": "xx", "name": "xx"}}
    assert (settings["keyRequired"], settings["suggestions"], settings["filesTranslation"]) == (False, False, False)
    assert server.suggest("a", "b")[0] == 403
    assert team.get("/frontend/settings")[1]["suggestions"]


def test_the_newest_correction_counts_at_once_in_its_direction_and_in_a_new_version(team):
    def texts():
        return [team.translate("door", target=code)[1]["translatedText"] for code in ("de", "xx")]

    for correction in ("Tor", "Tür"):
        assert team.suggest("door", correction, source="en-GB", target="DE") == (200, {"success": True})
        assert texts() == [correction, "1/1/door"]
    assert team.translate("Tür", source="de", target="en")[1]["translatedText"] == "1/1/Tür"
    add_version(team.log.parent, "2", "en de,de en,fr de", "other")
    team.wait_for_log("Now serving other/2")
    assert texts() == ["Tür", "1/1/door"] and team.translate("a", target="de")[1] == {"translatedText": "2/1/a"}
    shutil.rmtree(team.log.parent / "other/2")
    team.wait_for_log("Now serving other/1")


@pytest.mark.parametrize("fields", [{"s": " "}, {"s": "a\0"}, {"s": "x" * 20_001}, {"q": ["a"]}, {"target": "fr"}])
def test_a_bad_correction_is_not_kept(team, fields):
    before = (team.log.parent / "corrections.jsonl").read_bytes()
    assert team.suggest(**{"q": "a", "s": "b"} | fields)[0] == 400
    assert (team.log.parent / "corrections.jsonl").read_bytes() == before


def test_a_second_server_on_the_corrections_and_a_file_of_another_kind_are_refused(team, tmp_path):
    (tmp_path / "link.jsonl").symlink_to(team.log.parent / "corrections.jsonl")
    assert "another process" in refusal("serve", "--export_dir=unused", f"--corrections={tmp_path}/link.jsonl")
    assert ".jsonl" in refusal("serve", "--export_dir=unused", f"--corrections={tmp_path}/a.tsv")


def test_every_acknowledged_correction_outlives_a_kill(tmp_path):
    acknowledged = []

    def stream(client):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for number in itertools.count():
                if server.suggest(f"{client} {number}", f"ü {number}" * 500)[0] == 200:
                    acknowledged.append((client, number))

    with stub(tmp_path, CORRECTIONS="c.jsonl") as server, concurrent.futures.ThreadPoolExecutor() as pool:
        streams = pool.map(stream, "abcd")
        wait_for(lambda: len(acknowledged) > 60, server.process)
        server.process.kill()
        list(streams)
    with (tmp_path / "c.jsonl").open("ab") as file:  # the worst that a kill can leave
        file.write(b'{"xendec_corrections":1,"source_lang":"en","target_lang":"xx","source":"\xc3')
    with stub(tmp_path, CORRECTIONS="c.jsonl") as server:
        found = server.translate([f"{client} {number}" for client, number in acknowledged])[1]["translatedText"]
        assert found == [f"ü {number}" * 500 for _, number in acknowledged]
        assert server.suggest("next", "one")[0] == 200
    assert [json.loads(line)["target"] for line in (tmp_path / "c.jsonl").read_bytes().splitlines()][-1] == "one"


def test_a_busy_direction_does_not_take_all_places(team, tmp_path):
    first = hold(team, tmp_path / "gate")
    busy = queue(team, "a", "b", "c")
    assert team.translate("a")[0] == 429
    (other,) = queue(team, "a", target="de")
    (tmp_path / "gate").unlink()
    assert [answer(x)[0] for x in (first, *busy, other)] == [200] * 5


def test_directions_take_turns_however_much_one_has_waiting():
    order = []

    def job(name):
        def translate(texts, scored):
            order.append(name)
            return list(map(Translation, texts))

        translator = translators.setdefault(name, mock.Mock(translate_with_details=translate))
        return jobs.Job(translator, ["x" * 980])

    async def ask():
        batcher = Batcher(1)
        await asyncio.gather(*(batcher.translate(job(name)) for name in [*["busy"] * 65, "quiet"]))

    translators = {}
    asyncio.run(ask())
    assert order == ["busy", "busy", "quiet", "busy", "busy", "busy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example.org"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:8000", "Host": "localhost:5000"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Origin": "http://localhost:5000", "Host": "localhost:5000"}, 200),
        ({"Origin": "https://proxy.example.org", "Sec_Fetch_Site": "same-origin"}, 200),
        ({"Origin": "https://wiki.example.org", "Sec_Fetch_Site": "cross-site"}, 200),
    ],
)
def test_only_its_own_page_and_named_sites_may_use_it(team, headers, status):
    for path in ("/translate", "/suggest", "/detect"):
        assert answer(team.send("q=site&s=b&source=en&target=xx", FORM, path, **headers))[0] == status


def test_only_a_named_site_may_read_answers(team):
    for origin, allowed in (("https://wiki.example.org", True), ("https://other.example.org", False)):
        with contextlib.closing(team.send(method="OPTIONS", Origin=origin, Access_Control_Request_Method="POST")) as x:
            assert (x.getresponse().getheader("Access-Control-Allow-Origin") == origin) == allowed


def test_the_page_may_load_nothing_from_elsewhere(server):
    with urllib.request.urlopen(server.url) as page:
        assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
        names = set(re.findall(r'(?:src|href)="(.*?)"', page.read().decode()))
    for name in names:
        with urllib.request.urlopen(f"{server.url}/{name}") as file:
            assert file.read()


def test_a_catalogue_reports_its_progress_and_stops_when_its_client_leaves(server, tmp_path):
    texts = ["word " * 3200, f"hold {tmp_path}/gate. touch {tmp_path}/rest"]
    connection = server.upload("a.pot", "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in texts).encode())
    with contextlib.closing(connection), connection.getresponse() as response:
        assert {"done": 1, "total": 2} in map(json.loads, response)
        wait_for((tmp_path / "gate").exists, server.process)
    queue(server)
    (tmp_path / "gate").unlink()
    assert server.translate(long_string())[0] == 200
    assert not (tmp_path / "rest").exists() and "never retrieved" not in server.log.read_text()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.docx", b"", "must be a .po"),
        ("a.po", b"msgid", ": a.po, line 1"),
        ("a.xlf", b"<xliff", ": a.xlf, line 1"),
        ("a.po", gzip.compress(b" " * 10**7), "a.po is compressed"),
        ("a.po", b" " * 2**22, "the limit is 4,194,304 bytes"),
    ],
    ids=["kind", "po", "xliff", "compressed", "large"],
)
def test_a_bad_catalogue_is_refused_by_its_own_name(server, name, content, cause):
    assert cause in server.fill(name, content)["error"]


MULTIPART = "".join(
    f'--b\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
    for name, value in {"q": "Grüße", "source": "en", "target": "xx", "alternatives": "0"}.items()
)


@pytest.mark.parametrize(
    ("body", "kind", "path"),
    [
        ("q=Gr%C3%BC%C3%9Fe&source=en&target=xx&api_key=&format=text", FORM, "/translate"),
        ("q=Grüße&source=en-GB&target=XX", FORM, "/translate"),
        ("", FORM, "/translate?q=Gr%C3%BC%C3%9Fe&source=en&target=xx"),
        (MULTIPART + "--b--\r\n", "multipart/form-data; boundary=b", "/translate"),
        ('{"q": "Grüße", "source": "en", "target": "xx", "api_key": null}', "application/json; x=y", "/translate"),
    ],
)
def test_every_kind_of_body_is_read_as_utf_8(server, body, kind, path):
    assert answer(server.send(body.encode(), kind, path)) == (200, {"translatedText": "1/1/Grüße"})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"q": ""}, "missing q parameter"),
        ({"source": None}, "missing source parameter"),
        ({"target": "fr"}, "en to fr is not supported"),
        ({"source": "xx", "target": "en"}, "xx to en is not supported"),
        ({"q": ["a", 1]}, "q[1]"),
        ({"alternatives": "many"}, "alternatives"),
        ({"format": "pdf"}, "format"),
        ({"q": "<b>a</b>", "format": "html"}, "without protection"),
    ],
)
def test_a_bad_parameter_is_named(server, fields, cause):
    status, body = server.translate(**{"q": "a"} | fields)
    assert status == 400
    assert cause in body["error"]


@pytest.mark.parametrize("kind", ["application/json", FORM, "multipart/form-data; boundary=b", "multipart/form-data"])
@pytest.mark.parametrize("body", [b"", b'{"q": "a', b"[]", b"q=%FF", b'{"q": "\xff"}', b'{"x":' + b"[" * 50_000])
def test_a_broken_body_gets_400(server, body, kind):
    status, content = answer(server.send(body, kind))
    assert (status, list(content)) == (400, ["error"])


VALUES = st.recursive(st.none() | st.integers() | st.text("enx-_@.01é\0\n\ud800"), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from(["q", "source", "target", "format", "api_key"]), VALUES, max_size=2))
def test_no_parameter_gives_500(server, fields):
    assert server.translate(**{"q": "a"} | fields)[0] in (200, 400)


def test_languages_and_health(server):
    english = {"code": "en", "name": "English", "targets": ["xx"]}
    assert server.get("/languages") == (200, [english, {"code": "xx", "name": "xx", "targets": []}])
    assert server.get("/health") == (200, {"status": "ok"})
    assert server.get("/translate") == (405, {"error": "Method Not Allowed"})


@pytest.mark.parametrize(
    ("languages", "sources", "targets"),
    [
        ("en-US de-DE", {"en-US", "en"}, {"de-DE", "de"}),
        ("zh_TW sr-Cyrl-RS", {"zh-TW", "zh-Hant"}, {"sr-Cyrl-RS", "sr-RS", "sr-Cyrl", "sr"}),
    ],
)
def test_the_shorter_codes_of_a_language_are_listed_and_served(tmp_path, languages, sources, targets):
    with stub(tmp_path, languages) as server:
        listed = {entry["code"]: set(entry["targets"]) for entry in server.get("/languages")[1]}
        assert listed == dict.fromkeys(sources, targets) | {code: set() for code in targets}
        assert {server.translate("a", source=x, target=y)[0] for x in sources for y in targets} == {200}


def test_weblate_can_add_a_server_of_any_languages(server):
    probe = json.dumps({"q": ["test"], "source": "en", "target": "de"})
    assert answer(server.send(probe, User_Agent="Weblate/5.14")) == (200, {"translatedText": ["test"]})
    assert answer(server.send(probe))[0] == 400


def test_a_large_body_gets_413_before_it_is_sent(server):
    assert answer(server.send(Content_Length=str(2**20 + 1)))[0] == 413


def test_a_client_that_sends_all_of_a_large_body_gets_its_413_too(server):
    assert answer(server.send(b" " * 2**24, Connection="close"))[0] == 413


def test_a_large_body_of_no_stated_length_gets_413(server):
    assert answer(server.send(iter([b" " * 2**19] * 3)))[0] == 413


def test_requests_that_wait_are_one_batch_and_a_full_queue_gets_429(server, tmp_path):
    first = hold(server, tmp_path / "gate")
    waiting = queue(server, "a", "b", "c")
    assert server.translate("d") == (429, {"error": "Slowdown: the queue is full"})
    (tmp_path / "gate").unlink()
    assert answer(first)[0] == 200
    assert [answer(x)[1]["translatedText"] for x in waiting] == ["1/3/a", "1/3/b", "1/3/c"]


def test_one_request_cannot_fail_another_and_no_text_is_logged(server, tmp_path):
    first = hold(server, tmp_path / "gate")
    waiting = queue(server, "refuse", "confidential", "crash confidential")
    (tmp_path / "gate").unlink()
    assert [answer(x)[0] for x in [first, *waiting]] == [200, 400, 200, 500]
    answer(server.send(path="/translate?q=confidential"))
    assert "ValueError" in server.log.read_text()
    assert "confidential" not in server.log.read_text()


def long_string(*sentences):
    return ". ".join([*sentences, "word " * 4000])


def test_a_short_request_does_not_wait_for_a_long_string(server, tmp_path):
    text = long_string(f"hold {tmp_path}/gate")
    long = server.ask(text)
    wait_for((tmp_path / "gate").exists, server.process)
    assert server.translate("a") == (200, {"translatedText": "1/1/a"})
    (tmp_path / "gate").unlink()
    assert answer(long) == (200, {"translatedText": f"1/1/{text}"})


@pytest.mark.parametrize("form", [long_string, lambda *texts: [*texts, *["word " * 20] * 400]], ids=["string", "list"])
def test_long_requests_take_turns(server, tmp_path, form):
    gates = [tmp_path / str(number) for number in range(8)]
    first = server.ask(form(*(f"hold {gate}" for gate in gates)))
    wait_for(gates[0].exists, server.process)
    (second,) = queue(server, long_string(f"touch {tmp_path}/passed"))
    for gate in gates[:-1]:
        wait_for(gate.exists, server.process)
        server.get("/health")
        gate.unlink()
    wait_for(gates[-1].exists, server.process)
    passed = (tmp_path / "passed").exists()
    gates[-1].unlink()
    assert [answer(first)[0], answer(second)[0]] == [200, 200] and passed


def test_work_stops_when_its_client_has_left_and_sigterm_does_not_wait_for_it(tmp_path):
    with stub(tmp_path) as server:
        long = server.ask(long_string("hold long", "touch rest"))
        wait_for((tmp_path / "long").exists, server.process)
        for connection in (long, hold(server, tmp_path / "short"), *queue(server, "touch queued")):
            connection.close()
        queue(server)
        for name in ("long", "short"):
            (tmp_path / name).unlink()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    assert not (tmp_path / "rest").exists() and not (tmp_path / "queued").exists()
    assert "Error" not in server.log.read_text()


def test_no_one_request_fills_the_queue(server, tmp_path):
    body = {"q": [f"hold {tmp_path}/gate", *[""] * 340_000], "source": "en", "target": "xx"}
    huge = server.send(json.dumps(body, separators=(",", ":")))
    wait_for((tmp_path / "gate").exists, server.process)
    (long,) = queue(server, long_string())
    short = server.translate("a")
    huge.close()
    (tmp_path / "gate").unlink()
    assert [short[0], answer(long)[0]] == [200, 200]


def test_a_full_queue_of_long_requests_leaves_room_for_short_ones(server, tmp_path):
    first = server.ask(long_string(f"hold {tmp_path}/gate"))
    wait_for((tmp_path / "gate").exists, server.process)
    waiting = queue(server, *[long_string()] * 3)
    statuses = [server.translate(text)[0] for text in (long_string(), "a")]
    (tmp_path / "gate").unlink()
    assert statuses == [429, 200] and {answer(x)[0] for x in [first, *waiting]} == {200}


HEAD = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000001\r\n\r\n"


@contextlib.contextmanager
def stalled(server, count, sent):
    """Connections that send the start of a request, and then nothing."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 200), hard))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(count)]
        for client in clients:
            with contextlib.suppress(ConnectionError):
                client.sendall(sent)
        yield clients


def dropped(clients):
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)
    return len(poll.poll(0))


def test_silent_connections_make_way_for_a_request(server):
    with stalled(server, 1000, b"") as clients:
        assert server.get("/health")[0] == server.translate("a")[0] == 200
        assert dropped(clients[:1]) and not dropped(clients[10:])


@pytest.mark.parametrize("start", [HEAD, HEAD[:-4] + b"\r\nEndless: "], ids=["body", "header"])
def test_unfinished_requests_are_held_only_up_to_a_limit(server, start):
    with stalled(server, 50, start + b"x" * 1_000_000) as clients:
        wait_for(lambda: dropped(clients) >= 50 - 2**25 // 1_000_000, server.process, seconds=20)
        assert server.translate("a")[0] == 200


def test_a_client_that_stalls_is_timed_out_but_not_one_that_waits_for_its_answer(tmp_path):
    with stub(tmp_path, WAIT_SECONDS="0.5") as server:
        patient = hold(server, tmp_path / "gate")
        with stalled(server, 1, b"") as silent, stalled(server, 1, HEAD[:20]) as head, stalled(server, 1, HEAD) as body:
            assert silent[0].recv(99) == head[0].recv(99) == b""
            assert body[0].recv(99).startswith(b"HTTP/1.1 408")
        (tmp_path / "gate").unlink()
        assert answer(patient)[0] == 200


def test_dropped_connections_give_their_places_back(server, tmp_path):
    hold(server, tmp_path / "gate").close()
    for connection in [*queue(server, "a", "b", "c"), server.send(b"{", Content_Length="100")]:
        connection.close()
    (tmp_path / "gate").unlink()
    wait_for(lambda: server.translate("d") == (200, {"translatedText": "1/1/d"}), server.process, seconds=60)
    assert "Traceback" not in server.log.read_text()


@given(st.lists(st.integers(0, 20_000), min_size=1))
def test_parts_keep_every_text_in_order_and_fit_a_batch(lengths):
    texts = [str(index).ljust(length) for index, length in enumerate(lengths)]
    parts = [texts[part] for part in jobs.parts(texts)]
    assert [text for part in parts for text in part] == texts
    assert all(len(part) == 1 or len("".join(part)) <= 16_000 for part in parts)


def test_without_a_key_only_loopback_names_are_answered(server):
    body = "q=a&source=en&target=xx"
    assert answer(server.send(body, FORM, Host="localhost:5000"))[0] == 200
    assert answer(server.send(body, FORM, Host="example.org"))[0] == 403


def test_a_key_is_required_once_it_is_set(tmp_path):
    with stub(tmp_path, XENDEC_API_KEY="sécret") as server:
        assert server.translate("a")[0] == 400
        assert server.translate("a", api_key="secret") == (403, {"error": "Invalid API key"})
        assert server.translate("a", api_key="sécret")[0] == 200
        assert server.post("/detect", q="a")[0] == server.suggest("a", "b")[0] == 400
        assert "api_key" in server.fill("a.po", b"")["error"]
        assert server.get("/languages")[0] == 200  # Weblate sends no key here


def test_an_open_address_without_a_key_and_a_taken_port_are_refused(tmp_path, monkeypatch):
    monkeypatch.delenv("XENDEC_API_KEY", raising=False)
    assert "XENDEC_API_KEY" in refusal("serve", f"--export_dir={tmp_path}", "--host=0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal("serve", f"--export_dir={tmp_path}", f"--port={taken.getsockname()[1]}")


def test_versions_change_and_sigterm_ends_without_dropping_a_request(tmp_path):
    gate = tmp_path / "gate"
    with stub(tmp_path) as server:
        first = hold(server, gate)
        (old,) = queue(server, "a")
        add_version(tmp_path, "2")
        server.wait_for_log("Now serving export/2")
        (new,) = queue(server, "b")
        gate.unlink()
        assert answer(first)[0] == 200
        assert [answer(x)[1]["translatedText"] for x in (old, new)] == ["1/1/a", "2/1/b"]

        for languages, cause in (("", "it is damaged"), ("en fr", "it translates en to fr")):
            add_version(tmp_path, "3", languages)
            server.wait_for_log(f"export/3 is not taken up.*{cause}")
            assert server.translate("c")[1] == {"translatedText": "2/1/c"}
        for name in ("3", "2"):
            shutil.rmtree(tmp_path / "export" / name)
        server.wait_for_log("Now serving export/1")

        first = hold(server, gate)
        (last,) = queue(server, "d")
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: is_closed(server.port), server.process)
        gate.unlink()
        assert answer(first)[0] == 200
        assert answer(last) == (200, {"translatedText": "1/1/d"})
        assert server.process.wait(60) == 0


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0
