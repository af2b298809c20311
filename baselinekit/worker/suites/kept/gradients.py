"""The gradients that a test takes, leaves behind or could have taken, and what they are called."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from baselinekit.worker.suites.kept import graphs
from baselinekit.worker.suites.kept.probes import Gradients, Probes
from baselinekit.worker.suites.kept.series import Series
from baselinekit.worker.suites.kept.state import NamedTensors, State
from baselinekit.worker.suites.kept.values import Parts, Values, are_equal, copy_of, unwatched

_MOST_ITEMS_TO_NAME = 16
_MOST_LEAVES = 1000
_UNNAMED = "tensor"


class GradientsOfTest:
    def __init__(self, state: State, probes: Probes) -> None:
        self._state, self._probes = state, probes
        self.taken = Series("grads")
        self.not_kept: dict[str, str] = {}
        self.has_hidden_backward_pass = False
        """Whether the project has run one."""
        self._leaves: NamedTensors = {}
        """By the words that the test first used for them."""
        self._latest: dict[int, torch.Tensor | None] = {}
        """The gradient that was last kept of each leaf, by its id."""

    def note_leaves(self, words: Iterable[str], operands: Iterable[object]) -> None:
        for name, value in zip(words, operands, strict=False):
            kind = type(value)
            if kind in (list, tuple) and len(value) <= _MOST_ITEMS_TO_NAME:  # type: ignore[arg-type]
                for position, item in enumerate(value):  # type: ignore[arg-type,var-annotated]
                    self._note_leaf(f"{name}.{position}", item)
            elif kind in (torch.Tensor, torch.nn.Parameter):
                self._note_leaf(name, value)

    def _note_leaf(self, name: str, value: object) -> None:
        is_leaf = isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf
        if is_leaf and len(self._leaves) < _MOST_LEAVES:
            self._leaves.setdefault(id(value), (name, value))  # type: ignore[arg-type]

    def run_for_test(self, run: Callable[..., Any], given: dict[str, Any], *, returns_gradients: bool) -> Any:
        """Run `torch.autograd.grad` or `backward`, with the arguments that the test has `given`."""
        roots = _tensors(given["outputs" if returns_gradients else "tensors"])
        seeds = given.get("grad_outputs" if returns_gradients else "grad_tensors")
        self._probes.take_overdue()
        nodes = graphs.nodes_behind(roots)
        if self._probes.are_waiting:
            with unwatched():
                only_summed = graphs.only_summed(
                    roots, [None] * len(roots) if seeds is None else _listed(seeds)
                )
            retains = (
                given.get("create_graph") if given.get("retain_graph") is None else given["retain_graph"]
            )
            if self._probes.before_backward(nodes, only_summed) and not retains:
                self._probes.note_retained(nodes)
                given = {**given, "retain_graph": True}
        result = run(**given)
        if returns_gradients:
            pairs = zip(_listed(given["inputs"]), _listed(result), strict=False)
            values = self._copies([pair for pair in pairs if all(map(torch.is_tensor, pair))])
        else:
            leaves = graphs.leaves_among(nodes)
            values = self._copies([(each, each.grad) for each in leaves if each.grad is not None])
        if values:
            self.taken.add(values)
        return result

    def outputs(self) -> Iterator[tuple[str, Any]]:
        """Call it after all else is copied, since a probe runs the project's code."""
        yield from self.taken.outputs()
        yield from ((f"final.grads{ending}", each) for ending, each in self._copies(self._left()).items())
        unprobed = dict.fromkeys(self._probes.skipped, "of all but its first three calls and its last")
        for probe in self._probes.take_all():
            if probe.has_failed:
                unprobed[probe.name] = "its backward pass could not be run"
            for ending, value in self._copies(probe.gradients or []).items():
                is_of_subject = ending.startswith(f".{probe.subject}.")
                yield (
                    f"{probe.name}.grads{ending[len(probe.subject) + 1 :] if is_of_subject else ending}",
                    value,
                )
        if not (
            self.taken.count or self.has_hidden_backward_pass
        ):  # Else those passes have used the graphs up.
            self.not_kept |= {f"{name}.grads": why for name, why in unprobed.items()}

    def has_gradient(self, parameter: torch.Tensor) -> bool:
        return id(parameter) in self._latest

    def _left(self) -> Gradients:
        """The `.grad` that no backward pass of the test has shown as they are now."""
        tensors = [each for _, each in {**self._leaves, **self._state.tensors}.values()]
        pairs = [(each, each.grad) for each in tensors if each.is_leaf and each.grad is not None]
        with unwatched():
            return [(leaf, now) for leaf, now in pairs if not are_equal(self._latest.get(id(leaf)), now)]

    def _copies(self, gradients: Gradients) -> Values:
        parts = Parts()
        # Such as a loss that the project starts from `torch.tensor(0.0, requires_grad=True)`.
        gradients = [pair for pair in gradients if pair[0].dim() or self._name_of(pair[0]) != _UNNAMED]
        names = self._names([leaf for leaf, _ in gradients])
        for name, (_, gradient) in zip(names, gradients, strict=True):
            parts.add(f".{name}", gradient)
        self.not_kept |= {f"grads{name}": kind for name, kind in parts.not_kept.items()}
        copies = {name: copy_of(value) for name, value in parts.values.items()}
        for name, (leaf, _) in zip(names, gradients, strict=True):
            self._latest[id(leaf)] = copies.get(f".{name}")
        return copies

    def _names(self, leaves: Sequence[torch.Tensor]) -> list[str]:
        names = [self._name_of(each) for each in leaves]
        for shared in {name for name in names if name == _UNNAMED or names.count(name) > 1}:
            # The order of the graph moves with any refactor, and that of the values does not.
            places = [at for at, name in enumerate(names) if name == shared]
            with unwatched():
                places.sort(key=lambda at: (tuple(leaves[at].shape), float(leaves[at].detach().abs().sum())))
            for number, at in enumerate(places, 1):
                names[at] = f"{shared}{number}"
        return names

    def _name_of(self, leaf: torch.Tensor) -> str:
        if id(leaf) in self._state.tensors:
            return self._state.tensors[id(leaf)][0]
        return self._leaves.get(id(leaf), (_UNNAMED,))[0]


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return list(given.values())
    return list(given) if isinstance(given, (list, tuple)) else [given]


def _tensors(given: Iterable[object]) -> list[torch.Tensor]:
    return [each for each in _listed(given) if isinstance(each, torch.Tensor)]
