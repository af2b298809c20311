"""The gradients of results that the test itself does not differentiate.

They are taken once the test has ended, so that none of its hooks, generators or `.grad` can tell.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from baselinekit import torch_compat
from baselinekit.worker.suites.kept import graphs
from baselinekit.worker.suites.kept.values import Values, unwatched

FIRST_CALLS = 3
"""Of each site. These and its last call are probed."""
_MOST_VISITS = 4
_PRIME = 2_147_483_647

Gradients = list[tuple[torch.Tensor, torch.Tensor]]
"""Each leaf with its gradient."""


@dataclass
class Probe:
    name: str
    """That of the call."""
    subject: str
    results: list[torch.Tensor]
    """Copies that still have their graph, in the order of their names."""
    is_overdue: bool = False
    """Whether its graph is only still there because we had the test's own backward pass retain it."""
    gradients: Gradients | None = None
    has_failed: bool = False


class Probes:
    def __init__(self, differentiate: Callable[..., Any], *, are_on: bool) -> None:
        self._are_on = are_on
        self._is_in_gradcheck = False
        self._offered: MutableMapping[torch.Tensor, None] = WeakIdKeyDictionary()
        self._differentiate = differentiate
        self._by_callee: dict[str, list[Probe]] = {}
        self._skipped: set[str] = set()

    def wants(self, result: torch.Tensor) -> bool:
        """Each result once, though the test may read it again."""
        if result.grad_fn is None or not torch.is_grad_enabled() or result in self._offered:
            return False
        self._offered[result] = None
        return self._are_on or self._is_in_gradcheck

    @contextmanager
    def taken_at_once(self) -> Iterator[None]:
        """One probe stands for all the gradients that `gradcheck` takes."""
        self._is_in_gradcheck = True
        try:
            yield
        finally:
            self._is_in_gradcheck = False

    def offer(self, callee: str, name: str, subject: str, results: Values) -> None:
        probes = self._by_callee.setdefault(callee, [])
        if len(probes) > FIRST_CALLS and probes.pop().results:
            self._skipped.add(callee)
        probes.append(Probe(name, subject, [results[ending] for ending in sorted(results)]))
        if self._is_in_gradcheck:  # It is about to free the graph.
            self._take(probes[-1], retain_graph=True)

    def _waiting(self) -> list[Probe]:
        return [each for probes in self._by_callee.values() for each in probes if each.results]

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting())

    def before_backward(self, nodes: Collection[Any], only_summed: Collection[Any]) -> bool:
        """Drop those that this pass does the work of. Tells whether others need it to retain their graph."""
        reached, needs_graph = set(nodes), False
        for probe in self._waiting():
            makers = {_maker(each): each for each in probe.results if _maker(each) in reached}
            if any(maker in only_summed and result.numel() > 1 for maker, result in makers.items()):
                needs_graph = True
            elif makers:
                probe.results = []
        return needs_graph and not any(map(torch_compat.is_compiled_node, nodes))

    def note_retained(self, nodes: Collection[Any]) -> None:
        reached = set(nodes)
        for probe in self._waiting():
            probe.is_overdue |= any(_maker(each) in reached for each in probe.results)

    def take_overdue(self) -> None:
        """Before a step changes the weights, or another backward pass expects that graph to be freed."""
        overdue = [each for each in self._waiting() if each.is_overdue]
        for probe in overdue:
            self._take(probe, retain_graph=probe is not overdue[-1])

    def take_all(self) -> Iterator[Probe]:
        for probe in self._waiting():
            self._take(probe, retain_graph=True)
        for probes in self._by_callee.values():
            yield from probes

    @property
    def skipped(self) -> list[str]:
        """The callees with more calls to probe than were."""
        return sorted(self._skipped)

    def _take(self, probe: Probe, *, retain_graph: bool) -> None:
        results, probe.results = probe.results, []
        nodes = graphs.nodes_behind(results)
        leaves = [each for each in graphs.leaves_among(nodes) if each.requires_grad]
        retain_graph &= not any(map(torch_compat.is_compiled_node, nodes))
        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings(), _without_circles(nodes):
                warnings.simplefilter("ignore")
                with torch.inference_mode(False), torch.enable_grad():
                    total = _projection(results)
                gradients = self._differentiate(total, leaves, retain_graph=retain_graph, allow_unused=True)
        except Exception:  # The project's own `backward` may raise anything.
            probe.has_failed = True
        else:
            probe.gradients = [pair for pair in zip(leaves, gradients, strict=True) if pair[1] is not None]


@contextmanager
def _without_circles(nodes: Iterable[Any]) -> Iterator[None]:
    """A custom `backward` that differentiates the graph behind it doubles the work with each such node.

    A count gives up at the same point on every machine, which a clock would not.
    """

    def count(visits: Iterator[int], _: object) -> None:
        if next(visits) >= _MOST_VISITS:
            raise RecursionError

    with ExitStack() as hooks:
        for node in nodes:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                hooks.enter_context(node.register_prehook(partial(count, itertools.count())))
        yield


def _maker(copy: torch.Tensor) -> Any:
    """The node that made the result itself."""
    assert copy.grad_fn is not None
    return copy.grad_fn.next_functions[0][0]


def _projection(results: Sequence[torch.Tensor]) -> torch.Tensor:
    terms = []
    for seed, result in enumerate(results, 1):
        real = torch.view_as_real(result.resolve_conj()) if result.is_complex() else result
        wide = real if real.itemsize >= 4 else real.float()
        terms.append((wide * _weights(real.shape, seed).to(wide)).sum())
    return sum(terms[1:], terms[0])


@lru_cache(maxsize=64)
def _small_weights(shape: torch.Size, seed: int) -> torch.Tensor:
    return _new_weights(shape, seed)


def _weights(shape: torch.Size, seed: int) -> torch.Tensor:
    with unwatched():
        return (_small_weights if shape.numel() <= 1 << 14 else _new_weights)(shape, seed)


def _new_weights(shape: Sequence[int], seed: int) -> torch.Tensor:
    """Between -1 and 1, never 0, exact in every dtype, and the same on every machine."""
    mixed = (torch.arange(math.prod(shape), device="cpu") * 1_103_515_245 + seed * 912_367_421) % _PRIME
    mixed = (mixed * mixed + 12_345) % _PRIME
    return ((mixed * mixed % _PRIME % 128 * 2 - 127).float() / 128).reshape(shape)
