"""Workers meet at the chief's port before TensorFlow takes it over.

TensorFlow waits for a missing worker without end, and holds the interpreter meanwhile, so no thread could time it out.
"""

import contextlib
import socket
import time

from xendec_tf.core.errors import UserError

_GREETING = "xendec "
_ANSWER_SECONDS = 5.0


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def meet(addresses: dict[str, str], worker: int, seconds: float) -> None:
    """Returns when all workers, by name in `addresses` with the chief first, have started."""
    names, deadline = list(addresses), time.monotonic() + seconds
    with _listen(addresses[names[worker]]) as listener:
        missing = _answer(addresses, names[worker], deadline) if worker else _call(listener, names[1:], deadline)
    if missing:
        listed = ", ".join(f"{name} ({addresses.get(name)})" for name in missing)
        raise UserError(f"{listed} did not start within {seconds:g} s (Hardware.startup_seconds)")


def _listen(address: str) -> socket.socket:
    """On all interfaces, as TensorFlow will. For workers other than the chief, this only shows the port to be free."""
    both = socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", host_and_port(address)[1]), family=family, backlog=1024, dualstack_ipv6=both)
    except OSError as error:
        raise UserError(f"cannot listen at {address}: {error.strerror}") from None


def _read(connection: socket.socket, seconds: float) -> str | None:
    """A line of ours, without its greeting."""
    connection.settimeout(seconds)
    with contextlib.suppress(OSError), connection.makefile("rb") as file:
        line = file.readline(2**16).decode(errors="replace")
        if line.startswith(_GREETING):
            return line.removeprefix(_GREETING).strip()
    return None


def _call(listener: socket.socket, names: list[str], deadline: float) -> list[str]:
    """Waits for each name, then tells all who came which are missing."""
    missing, connections = list(names), []
    with contextlib.suppress(TimeoutError):
        while missing:
            listener.settimeout(max(0.001, deadline - time.monotonic()))
            connections.append(listener.accept()[0])
            if (name := _read(connections[-1], _ANSWER_SECONDS)) in missing:
                missing.remove(name)
    listener.close()
    for connection in connections:
        with connection, contextlib.suppress(OSError):
            connection.sendall(f"{_GREETING}{','.join(missing)}\n".encode())
    return missing


def _answer(addresses: dict[str, str], name: str, deadline: float) -> list[str]:
    chief, address = next(iter(addresses.items()))
    patience = deadline - time.monotonic() + _ANSWER_SECONDS  # the chief's own time starts no later than its answering
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(host_and_port(address), _ANSWER_SECONDS) as line:
            line.sendall(f"{_GREETING}{name}\n".encode())
            if (missing := _read(line, patience)) is not None:
                return [absent for absent in missing.split(",") if absent]
        time.sleep(0.2)
    return [chief]
