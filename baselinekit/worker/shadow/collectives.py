"""Sending the twins wherever `torch.distributed` sends their tensors."""

from functools import partial
from typing import Any

import torch

from baselinekit import torch_compat
from baselinekit.model.shadows import REDUCTION, NoShadow
from baselinekit.torch_compat import Exchange
from baselinekit.worker import context
from baselinekit.worker.failures import CannotVouch
from baselinekit.worker.shadow import twins
from baselinekit.worker.shadow.evidence import Evidence
from baselinekit.worker.shadow.operations import mapped, tensors_in


def run(
    mode: torch_compat.DispatchMode, evidence: Evidence, function: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """For an operation of which `torch_compat.exchange_of` knows."""
    kind = torch_compat.exchange_of(function)
    if kind is Exchange.COPY_OF_FSDP:
        with mode:
            return torch_compat.run_copy_of_fsdp(function, *args, **kwargs)
    tensors = tensors_in([*args, *kwargs.values()])
    if kind is Exchange.NO_VALUES:
        return function(*args, **kwargs)
    with evidence.own_work():
        if not context.current().folder_of_ranks and torch.distributed.get_world_size() > 1:
            raise CannotVouch(NoShadow.OTHER_PROCESSES)  # They would not expect the twins.
        if any(each.dtype not in twins.WIDE and twins.is_inexact(each) for each in tensors):
            raise CannotVouch(NoShadow.VIEWS_BITS)
    # Only dtypes decide this, so that all ranks decide alike.
    if not any(map(twins.is_narrow, tensors)):
        return function(*args, **kwargs)
    if kind is Exchange.UNPAIRED:
        raise evidence.refusal_for(CannotVouch(NoShadow.OPERATION_LACKS_FLOAT64, function.name()))
    if kind in (Exchange.SEND, Exchange.RECEIVE):
        return _point_to_point(evidence, function, args, kwargs)
    if "reduce" in function.name():
        for each in tensors:
            evidence.count_elements(REDUCTION, each.dtype, each.numel())
    return _collective(evidence, function, args, kwargs)


def _collective(evidence: Evidence, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Both are waited for at once, so that the tensors change nowhere but here."""
    written = tensors_in(torch_compat.written_by_exchange(function, args, kwargs))
    with evidence.own_work():
        # These come first, since an input may be a view of an output.
        wide_written = {id(each): _twin(each, to_write=True) for each in written}
        widen = partial(
            mapped, lambda each: wide_written[id(each)] if id(each) in wide_written else _twin(each)
        )
        wide_args, wide_kwargs = widen(args), {name: widen(value) for name, value in kwargs.items()}
    result = torch_compat.run_to_its_end(function, *args, **kwargs)
    with evidence.own_work():
        twin = torch_compat.run_to_its_end(function, *wide_args, **wide_kwargs)
        for each in filter(twins.is_narrow, written):
            twins.write(each, wide_written[id(each)])
        for real, wide in zip(tensors_in([result]), tensors_in([twin]), strict=True):
            if not written and twins.is_narrow(real):
                twins.pair(real, wide)
    return result


def _point_to_point(evidence: Evidence, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Waiting here could deadlock. The twin goes first, so it has arrived once the key has waited for its tensor."""
    is_receiving = torch_compat.exchange_of(function) is Exchange.RECEIVE
    with evidence.own_work():
        wide = [_twin(each, to_write=True) if is_receiving else _twin(each).clone() for each in args[0]]
        context.current().messages_in_flight.append((wide, function(wide, *args[1:], **kwargs)))
        if is_receiving:
            for each in args[0]:
                twins.expect_write(each)
    return function(*args, **kwargs)


def _twin(tensor: torch.Tensor, *, to_write: bool = False) -> torch.Tensor:
    if not twins.is_narrow(tensor):
        return tensor.clone()
    return twins.wide(tensor, to_write=to_write)
