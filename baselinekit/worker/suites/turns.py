"""Which of a file's tests a process runs, and in what order."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from baselinekit.files import unwatched
from baselinekit.model.keys import Key
from baselinekit.worker.assignment import Batch, Order


class Turn(NamedTuple):
    key: Key
    following: Key | None
    """pytest keeps the fixtures that this one needs too."""
    is_out_of_order: bool
    """Whether other tests have run before it than under plain pytest."""


def turns(batch: Batch, collected: Sequence[Key]) -> Iterator[Turn]:
    collected, asked = [key for key in collected if key not in batch.passed_over], set(batch.keys)
    places = [place for place, key in enumerate(collected) if key in asked]
    if batch.order is Order.WHOLE:
        places = list(range(max(places, default=-1) + 1))
    elif batch.order is Order.BACKWARDS:
        places.reverse()
    claims = _claimed(places, batch.claims_file)
    place, done, is_in_order = next(claims, None), 0, True
    while place is not None:
        following = next(claims, None)
        is_in_order &= place == done
        yield Turn(collected[place], None if following is None else collected[following], not is_in_order)
        place, done = following, done + 1


def _claimed(places: Sequence[int], claims_file: str) -> Iterator[int]:
    """Processes that share a batch each take the next test that none has taken. The file's size counts those."""
    while True:
        file = unwatched(claims_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(file, b".")
        taken = os.lseek(file, 0, os.SEEK_CUR)
        os.close(file)
        if taken > len(places):
            return
        yield places[taken - 1]
