"""Telling from a frame what was called, by the name that the test's author knows it by, and with what."""

import inspect
from functools import cache, cached_property
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import torch

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_USUAL_NAMES_OF_WRAPPED = ("func", "fn", "f", "function", "method")


class Callee(NamedTuple):
    name: str
    """Such as `focal_loss`, `Net` or `Net.decode`."""
    function: str
    subject: object
    """The `self` of a method. None for anything else."""
    arguments: dict[str, object]

    @property
    def is_property(self) -> bool:
        kind: type = type(self.subject)
        return self.subject is not None and _is_property(kind, self.function)


def callee_of(frame: FrameType, *, is_module_call: bool) -> Callee:
    code, variables = frame.f_code, frame.f_locals
    positional, keywords = _arguments(code, variables)
    if is_module_call:
        kind_of_module: type = type(positional[0])
        function, parameters = "forward", _parameters_of_forward(kind_of_module)
    elif positional and isinstance(positional[0], (torch.ScriptFunction, torch.ScriptMethod)):
        function, parameters = positional.pop(0).name, ()
    else:
        code = _wrapped_by(code, variables) or code
        function, parameters = code.co_name, code.co_varnames[: code.co_argcount]
    names = [*parameters, *(f"argument{number + 1}" for number in range(len(parameters), len(positional)))]
    arguments = dict(zip(names, positional, strict=False)) | keywords
    subject = arguments.pop(parameters[0], None) if parameters[:1] in [("self",), ("cls",)] else None
    if frame.f_code.co_flags & _RESUMABLE:  # Those that it has now may be of its own making.
        arguments = {}
    if subject is None:
        return Callee(function, function, None, arguments)
    if isinstance(subject, type):
        return Callee(f"{subject.__name__}.{function}", function, None, arguments)
    kind = type(subject).__name__
    name = kind if function in ("forward", "__call__") else f"{kind}.{function}"
    return Callee(name, function, subject, arguments)


def _arguments(code: CodeType, variables: Any) -> tuple[list[Any], dict[str, object]]:
    names, count = code.co_varnames, code.co_argcount + code.co_kwonlyargcount
    positional = [variables.get(name) for name in names[: code.co_argcount]]
    keywords = {name: variables.get(name) for name in names[code.co_argcount : count]}
    if not code.co_flags & _RESUMABLE:
        if code.co_flags & inspect.CO_VARARGS:
            positional += variables[names[count]]
            count += 1
        if code.co_flags & inspect.CO_VARKEYWORDS:
            keywords |= variables[names[count]]
    return positional, keywords


def _wrapped_by(code: CodeType, variables: Any) -> CodeType | None:
    """If it is a decorator's wrapper, the code of the function that was decorated."""
    if not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return None
    for name in sorted(code.co_freevars, key=lambda name: name not in _USUAL_NAMES_OF_WRAPPED):
        if isinstance(variables.get(name), FunctionType):
            return getattr(inspect.unwrap(variables[name]), "__code__", None)
    return None


@cache
def _parameters_of_forward(kind: type) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(inspect.getattr_static(kind, "forward")), "__code__", None)
    return ("self", *(code.co_varnames[1 : code.co_argcount] if isinstance(code, CodeType) else ()))


@cache
def _is_property(kind: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(kind, name, None), (property, cached_property))
