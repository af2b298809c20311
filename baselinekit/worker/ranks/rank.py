"""One rank of a fixture. Each runs the key, and rank 0 also answers for it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
import torch.distributed

from baselinekit import torch_compat
from baselinekit.authoring.leaves import leaves
from baselinekit.authoring.outputs import to_tensor
from baselinekit.errors import BaselineError
from baselinekit.model.keys import of_rank
from baselinekit.model.measurements import Answer
from baselinekit.tracing import tracer
from baselinekit.worker.context import KeyContext
from baselinekit.worker.ranks import parcels
from baselinekit.worker.ranks.forking import RankProcess


class LastWord(NamedTuple):
    """Rank 0's answer for the key, or any rank's reason for giving up."""

    answer: Answer
    modules_of_torch: tuple[str, ...] = ()


class Rank:
    def __init__(self, context: KeyContext, number: int, ranks: Sequence[RankProcess], line: Any) -> None:
        """`line` is its connection to the supervisor."""
        self._context, self._ranks, self._line = context, ranks, line
        self.number, self.count = number, len(ranks)
        self.pid = os.getpid()

    def join_group(self, device: str) -> None:
        """The ranks meet in a file, so no key needs a port that another could have taken."""
        number, count = str(self.number), str(self.count)
        with tracer.paused():
            os.environ.update(RANK=number, LOCAL_RANK=number, WORLD_SIZE=count, LOCAL_WORLD_SIZE=count)
        if device == "cuda":
            torch.cuda.set_device(self.number)
        torch.distributed.init_process_group(
            "nccl" if device == "cuda" else "gloo",
            store=torch_compat.file_store(str(self._ranks[0].folder / "store"), self.count),
            rank=self.number,
            world_size=self.count,
        )

    def whole_outputs(self, result: object) -> dict[str, object]:
        """The leaves of what the fixture returned on this rank, with each DTensor gathered."""
        self._wait_for_all()  # Or gathering could pair up with a collective that another rank makes by mistake.
        outputs: dict[str, object] = {}
        for name, value in leaves(result):
            if torch_compat.is_dtensor(value):
                value = _gathered(value)
            if value is not None:
                _add(outputs, name, torch_compat.when_arrived(value))
        return outputs

    def outputs_of_all(self, own: dict[str, object]) -> dict[str, object]:
        """It returns only on rank 0."""
        context = self._context
        if self.number:
            # Layers only tell where a change begins, for which rank 0's will do.
            outputs = {name: value for name, value in own.items() if name not in context.captured_layers}
            parcels.send(self._ranks[self.number], context, outputs)
        self._wait_for_all()
        if self.number:
            self._wait_for_the_end()
        outputs = dict(own)
        for rank in self._ranks[1:]:
            parcel = parcels.receive(rank, context)
            assert parcel
            for name, value in parcel.outputs.items():
                if name not in own or self._differ(name, own[name], value):
                    _add(outputs, of_rank(rank.number, name), value)
        return outputs

    def _differ(self, name: str, one: object, other: object) -> bool:
        with torch_compat.without_dispatch_modes():
            first, second = (
                (each.dtype, each.shape, each.raw.tobytes())
                for each in (to_tensor(name, one), to_tensor(name, other))
            )
        return first != second or any(relay.tells_apart(one, other) for relay in self._context.relays)

    def end(self, answer: Answer, modules_of_torch: list[str]) -> NoReturn:
        tracer.finish_rank()
        self._line.send(LastWord(answer, tuple(modules_of_torch)))
        self._wait_for_the_end()

    def _wait_for_all(self) -> None:
        self._line.send(None)
        self._line.recv()

    def _wait_for_the_end(self) -> NoReturn:
        """Leaving now would break the other ranks' connections, and their errors would hide the first."""
        try:
            self._line.recv()
        finally:
            os._exit(1)


def _gathered(tensor: Any) -> object:
    """None on a rank that is not in its mesh."""
    return None if tensor.device_mesh.get_coordinate() is None else tensor.detach().full_tensor()


def _add(outputs: dict[str, object], name: str, value: object) -> None:
    if name in outputs:
        raise BaselineError(f"two outputs are both called {name!r}. Rename one.")
    outputs[name] = value
