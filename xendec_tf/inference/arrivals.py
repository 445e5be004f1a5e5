"""Blocks of a stream's lines that never wait for a line that has not arrived."""

import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def blocks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Each block is all that has arrived, up to `size`: one line from a co-process, and `size` from a full pipe.

    Reading starts at once, and goes on while the caller works, at most a block ahead.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)
    threading.Thread(target=_read, args=(items, arrived, sys.stdin), daemon=True).start()
    return _drain(arrived, size)


def _read(items: Iterable[Any], arrived: queue.Queue[Any], _stdin: object) -> None:
    """Holds on to stdin, since Python aborts if it closes that at exit while this thread waits on it."""
    try:
        for item in items:
            arrived.put(item)
        arrived.put(StopIteration())
    except Exception as error:
        arrived.put(error)


def _drain(arrived: queue.Queue[Any], size: int) -> Iterator[list[Any]]:
    while True:
        block = [arrived.get()]
        while len(block) < size and not arrived.empty():
            block.append(arrived.get())
        end = block.pop() if isinstance(block[-1], Exception) else None
        if block:
            yield block
        if isinstance(end, StopIteration):
            return
        if end:
            raise end
