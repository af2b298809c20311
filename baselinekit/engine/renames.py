"""Telling which key was which, after fixtures were renamed or moved.

The best evidence is a run of the old fixture on the new code, since whichever key gives those values has taken its
place. Names are weaker evidence. A pair that rests on them is held against the old baseline like any other, so a wrong
guess asks for a reason, and never passes anything.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache

from baselinekit.engine.judge import compare_objects
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured
from baselinekit.model.refs import Ref

MOST_COMPARISONS = 20
"""Of one old key with new keys that have other bits."""

Pair = tuple[Key, Key]
"""A new key and an old one."""


Dropped = tuple[str, ...]
"""The outputs that a baseline lacks, and that a run which is held against it must lack too."""


@dataclass(frozen=True)
class OldKey:
    """It has a baseline, and is gone or fails."""

    ref: Ref
    files: tuple[str, ...]
    """Those that declared it."""
    sources: frozenset[str]
    """The project's other Python files that it read, as far as they are still there."""


@dataclass(frozen=True)
class NewKey:
    """It has no baseline, or fails against its own."""

    measured: Mapping[Dropped, Measured]
    files: tuple[str, ...]
    sources: frozenset[str]


class Pairing:
    """Each step pairs some of the keys that the earlier ones have left."""

    def __init__(
        self, olds: Mapping[Key, OldKey], news: Mapping[Key, NewKey], read_object: Callable[[str], bytes]
    ) -> None:
        self._olds, self._news, self._read_object = olds, news, read_object
        self._types = cache(self._read_types)
        self._pairs: dict[Key, Key] = {}
        self.unpaired_olds, self._unpaired_news = set(olds), set(news)
        self._gone = olds.keys() - news.keys()
        self._added = news.keys() - olds.keys()
        self.guessed: set[Key] = set()

    def pair_unchanged_namesakes(self) -> None:
        """A file or a folder that has only moved needs no further run."""
        for new, old in self._namesakes():
            if self._measured(new, old).sha256 == self._olds[old].ref.sha256:
                self._pair(new, old)

    def pair_the_rest(self, on_new_code: Mapping[Key, Measured]) -> None:
        """`on_new_code` is what the old fixtures give now, of those that could be run."""
        self._pair_by_values({old: each.sha256 for old, each in on_new_code.items()})
        moved_files = {(self._news[new].files, self._olds[old].files) for new, old in self._pairs.items()}
        for new, old in self._namesakes():
            before, now = self._types_of(new, old)
            has_moved_along = (self._news[new].files, self._olds[old].files) in moved_files
            is_alike = before == now if old in on_new_code else bool(before.keys() & now.keys())
            if has_moved_along or is_alike:
                self._pair(new, old, is_guess=not has_moved_along)
        not_run = self._gone - on_new_code.keys()
        self._pair_by_values({old: str(self._olds[old].ref.sha256) for old in not_run})
        self._pair_lone_neighbours(not_run & self.unpaired_olds)

    @property
    def renames(self) -> dict[Key, Key]:
        """The old key of each new one. No key gives up a baseline that no other takes, which would be a removal."""
        renames = {new: old for new, old in self._pairs.items() if new != old}
        while overwritten := (renames.keys() & self._olds.keys()) - set(renames.values()):
            renames = {new: old for new, old in renames.items() if new not in overwritten}
        return renames

    def _pair_by_values(self, expected: Mapping[Key, str]) -> None:
        by_object = defaultdict(list)
        for new in self._unpaired_news:
            for dropped, measured in self._news[new].measured.items():
                by_object[dropped, measured.sha256].append(new)
        with_same_bits = [
            (new, old)
            for old in self.unpaired_olds & expected.keys()
            for new in by_object[self._olds[old].ref.provenance.dropped, expected[old]]
            if self._may_pair(new, old)
        ]
        for new, old in self._likeliest_first(with_same_bits):
            self._pair(new, old)

        # A key that does not repeat bit for bit, or whose baseline is from another machine.
        for old in sorted(self.unpaired_olds & expected.keys()):
            alike = [
                (new, old)
                for new in self._unpaired_news
                if self._may_pair(new, old)
                and self._types(self._measured(new, old).sha256) == self._types(expected[old])
            ]
            terms = self._olds[old].ref.terms(same_machine=False)
            for new, _ in self._likeliest_first(alike)[:MOST_COMPARISONS]:
                objects = map(self._read_object, (expected[old], self._measured(new, old).sha256))
                if compare_objects(next(objects), next(objects), terms).passed:
                    self._pair(new, old)
                    break

    def _pair_lone_neighbours(self, olds: Collection[Key]) -> None:
        """Keys of one file with outputs of the same names and shapes, where there is no choice."""
        alike = []
        for old in olds:
            for new in self._unpaired_news & self._added:
                if self._news[new].files == self._olds[old].files and self._may_pair(new, old):
                    before, now = self._types_of(new, old)
                    alike += [(new, old)] if before == now else []
        of_one_variant = [(new, old) for new, old in alike if new.variant == old.variant]
        for new, old in [*_without_rivals(of_one_variant), *_without_rivals(alike)]:
            self._pair(new, old, is_guess=True)

    def _namesakes(self) -> Iterator[Pair]:
        """Those that alone have the same function and variant, and as many of the names before them as can be."""
        olds, news = self.unpaired_olds & self._gone, self._unpaired_news & self._added
        longest = max((key.count("/") for key in olds), default=0)
        for length in range(longest, 1, -1):
            by_ending: dict[tuple[str, ...], tuple[list[Key], list[Key]]] = defaultdict(lambda: ([], []))
            for side, keys in enumerate((news, olds)):
                for key in keys:
                    ending = (key.platform, *key.split("/")[1:][-length:])
                    by_ending[ending][side].append(key)
            for with_ending, olds_with_ending in by_ending.values():
                if len(with_ending) == len(olds_with_ending) == 1:
                    [new], [old] = with_ending, olds_with_ending
                    news.remove(new)
                    olds.remove(old)
                    if self._may_pair(new, old):
                        yield new, old

    def _may_pair(self, new: Key, old: Key) -> bool:
        before, now = self._olds[old], self._news[new]
        runs_other_code = before.sources and before.sources.isdisjoint(now.sources)
        return (
            new.platform == old.platform
            and before.ref.provenance.dropped in now.measured
            and not runs_other_code
        )

    def _pair(self, new: Key, old: Key, *, is_guess: bool = False) -> None:
        if new in self._unpaired_news and old in self.unpaired_olds:
            self._pairs[new] = old
            self._unpaired_news.remove(new)
            self.unpaired_olds.remove(old)
            self.guessed |= {new} if is_guess else set()

    def _likeliest_first(self, pairs: Iterable[Pair]) -> list[Pair]:
        def unlikelihood(pair: Pair) -> tuple[object, ...]:
            new, old = pair
            still_exist = (old not in self._gone) + (new not in self._added)
            return new != old, still_exist, -SequenceMatcher(None, new, old).ratio(), pair

        return sorted(pairs, key=unlikelihood)

    def _measured(self, new: Key, old: Key) -> Measured:
        return self._news[new].measured[self._olds[old].ref.provenance.dropped]

    def _types_of(self, new: Key, old: Key) -> tuple[dict[str, str], dict[str, str]]:
        return self._types(str(self._olds[old].ref.sha256)), self._types(self._measured(new, old).sha256)

    def _read_types(self, name: str) -> dict[str, str]:
        """The dtype and shape of each output."""
        from baselinekit.store.objects import decode

        return {output: each.describe() for output, each in decode(self._read_object(name)).tensors.items()}


def _without_rivals(pairs: Collection[Pair]) -> list[Pair]:
    news, olds = [new for new, _ in pairs], [old for _, old in pairs]
    return [(new, old) for new, old in pairs if news.count(new) == olds.count(old) == 1]


def renamed_alike(keys: Iterable[Key], gone: Collection[Key], examples: Mapping[Key, Key]) -> dict[Key, Key]:
    """The old key of each of `keys`, which cannot run here, if its name has changed as that of an example has."""
    beginnings = set()
    for new, old in examples.items():
        now, before = new.split("/")[1:], old.split("/")[1:]
        while len(now) > 1 and len(before) > 1 and now[-1] == before[-1]:
            del now[-1], before[-1]
        beginnings.add(("/".join(now), "/".join(before)))
    renames: dict[Key, Key] = {}
    for key in sorted(keys):
        olds = {_with_other_beginning(key, *each) for each in beginnings}.intersection(gone)
        if len(olds) == 1 and (former := olds.pop()) and former not in renames.values():
            renames[key] = former
    return renames


def _with_other_beginning(key: Key, beginning: str, other: str) -> Key | None:
    """None unless `beginning` is the key's fixture, a folder of that, or the fixture with the variant."""
    name = key.partition("/")[2]
    if not f"{name}/".startswith(f"{beginning}/"):
        return None
    return Key(f"{key.platform}/{other}{name.removeprefix(beginning)}")
