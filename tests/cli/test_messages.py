"""How a command ends."""

import logging
import signal

from xendec_tf import cli


def test_sigterm_is_a_stop_even_if_a_library_turns_it_into_an_error(monkeypatch):
    monkeypatch.setattr(logging.getLogger("xendec_tf"), "handlers", [])

    def command(_):
        try:
            signal.raise_signal(signal.SIGTERM)
        except SystemExit:
            raise RuntimeError("as pybind11 does") from None

    assert cli.run(cli.Parser("test", ""), command, []) == 143
