"""Packs slots into rows of one fixed length, on the source and the target side at once."""

import bisect

import numpy as np


def pack(source_slots: np.ndarray, target_slots: np.ndarray, row_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the slots in the order that they are laid down, and how many go in each row.

    A row takes the largest slot that still fits until none does.
    """
    waiting: dict[int, list[int]] = {}
    for index, size in enumerate(np.maximum(source_slots, target_slots).tolist()):
        waiting.setdefault(size, []).append(index)
    sizes, sources, targets = sorted(waiting), source_slots.tolist(), target_slots.tolist()
    order: list[int] = []
    ends = [0]
    while sizes:
        source_room = target_room = row_length
        while fitting := bisect.bisect_right(sizes, min(source_room, target_room)):
            group = waiting[sizes[fitting - 1]]
            index = group.pop()
            if not group:
                del sizes[fitting - 1]
            order.append(index)
            source_room -= sources[index]
            target_room -= targets[index]
        ends.append(len(order))
    return np.array(order, np.int64), np.diff(ends)
