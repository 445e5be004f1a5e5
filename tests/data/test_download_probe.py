"""The HEAD request before a download only asks for a size."""

import http.server
import socket
import threading

import pytest

from xendec_tf.core.errors import UserError
from xendec_tf.data import download
from xendec_tf.data.download import Download, fetch_all


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.path == "/silent":
            self.server.over.wait()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"content")

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("manner", ["silent", "hangs-up"])
def test_a_server_that_does_not_answer_head_still_serves(manner, monkeypatch, tmp_path):
    monkeypatch.setattr(download, "_HEAD_SECONDS", (5, 0.05), raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.over = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            fetch_all([Download(f"http://127.0.0.1:{server.server_port}/{manner}", tmp_path / "file")])
        finally:
            server.over.set()
            server.shutdown()
    assert (tmp_path / "file").read_bytes() == b"content"


def test_no_connection_at_all_is_told_at_once(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf, pytest.raises(UserError, match="cannot reach the network"):
        deaf.bind(("127.0.0.1", 0))
        fetch_all([Download(f"http://127.0.0.1:{deaf.getsockname()[1]}/file", tmp_path / "file")])
