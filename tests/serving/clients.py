"""Starts a server on a free port of loopback, and talks to it."""

import contextlib
import http.client
import json
import re
import subprocess

from tests.support import environment, wait_for


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.port = int(self.wait_for_log(r"http://127\.0\.0\.1:(\d+)\n")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def wait_for_log(self, pattern):
        wait_for(lambda: re.search(pattern, self.log.read_text()), self.process)
        return re.search(pattern, self.log.read_text())

    def send(self, body=None, kind="application/json", path="/translate", method="POST", **headers):
        """Returns the connection, without waiting for the answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body, {"Content-Type": kind, **headers})
        return connection

    def ask(self, q, **fields):
        return self.send(json.dumps({"q": q, "source": "en", "target": "xx", **fields}))

    def translate(self, q, **fields):
        return answer(self.ask(q, **fields))

    def post(self, path, **fields):
        return answer(self.send(json.dumps(fields), path=path))

    def suggest(self, q, s, **fields):
        return self.post("/suggest", **{"q": q, "s": s, "source": "en", "target": "xx", **fields})

    def upload(self, name, content, target="xx"):
        fields = {'"source"': b"en", '"target"': target.encode(), f'"file"; filename="{name}"': content}
        parts = [
            b"--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % (x.encode(), y) for x, y in fields.items()
        ]
        return self.send(b"".join(parts) + b"--b--\r\n", "multipart/form-data; boundary=b", "/catalogue")

    def fill(self, *arguments):
        """The answer's last line."""
        with contextlib.closing(self.upload(*arguments)) as connection:
            return json.loads(connection.getresponse().read().splitlines()[-1])

    def get(self, path):
        return answer(self.send(path=path, method="GET"))


def answer(connection, leave_out=("origin", "match", "doubts", "old_source")):
    """The status and the JSON, by default as LibreTranslate's clients read it."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        content = json.loads(response.read())
    if isinstance(content, dict):
        content = {name: value for name, value in content.items() if name not in leave_out}
    return response.status, content


@contextlib.contextmanager
def serving(folder, *line, **variables):
    """Runs a command in `folder`, which also gets its log."""
    log = folder / "server.log"
    with open(log, "wb") as file:
        variables = environment(**{"XENDEC_API_KEY": "", **variables})
        process = subprocess.Popen(list(map(str, line)), stdout=file, stderr=file, cwd=folder, env=variables)
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()
