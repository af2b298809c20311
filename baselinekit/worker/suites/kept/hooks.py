"""What rewritten test code calls. Unless a test is being watched in this thread, each does just what was written."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from typing import Any

from torch.compiler import is_dynamo_compiling

from baselinekit import torch_compat
from baselinekit.worker.suites.kept.sites import site_of
from baselinekit.worker.suites.kept.watcher import watchers

Fields = tuple[Any, ...]


class _Key:
    """`KEY[1:, 0]` gives what stands between the brackets."""

    def __getitem__(self, key: object) -> object:
        return key


KEY = _Key()


class Method:
    __slots__ = ("function", "subject")

    def __init__(self, subject: object, name: str) -> None:
        self.subject, self.function = subject, getattr(subject, name)


def is_off() -> bool:
    """Whether a function is to run as it was written. Dynamo takes the first of these for a constant."""
    return is_dynamo_compiling() or torch_compat.are_values_stand_ins()


def call(site: Fields, function: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
    method = function if type(function) is Method else None
    function = method.function if method else function
    if watcher := watchers.get(get_ident()):
        subject = method.subject if method else None
        args = watcher.before_call(sys._getframe(1), site_of(site), subject, function, args, kwargs)
    # `partial` refuses what cannot be called, in other words than the test may expect.
    return partial(function, *args, **kwargs) if callable(function) else function


def read(site: Fields, subject: object, name: str) -> Callable[[], Any]:
    if watcher := watchers.get(get_ident()):
        watcher.before_read(sys._getframe(1), site_of(site), subject)
    return partial(getattr, subject, name)


def index(site: Fields, subject: Any, key: object) -> Callable[[], Any]:
    if watcher := watchers.get(get_ident()):
        watcher.before_read(sys._getframe(1), site_of(site), subject)
    return partial(operator.getitem, subject, key)


def operate(site: Fields, name: str, *operands: object) -> Callable[[], Any]:
    if watcher := watchers.get(get_ident()):
        watcher.before_operator(sys._getframe(1), site_of(site), getattr(operator, name), operands)
    return partial(getattr(operator, name), *operands)


def got(result: Any) -> Any:
    if watcher := watchers.get(get_ident()):
        watcher.after_step(sys._getframe(1), result)
    return result


def named(site: Fields, value: Any) -> Any:
    if watcher := watchers.get(get_ident()):
        watcher.on_name(site_of(site), value)
    return value


def awaited(site: Fields, value: Any) -> Any:
    watcher = watchers.get(get_ident())
    return watcher.on_item(site_of(site), value) if watcher else value


def each(site: Fields, iterable: Any) -> Any:
    watcher = watchers.get(get_ident())
    return watcher.items_of(site_of(site), iterable) if watcher else iterable


def entered(site: Fields, *arguments: object) -> None:
    if watcher := watchers.get(get_ident()):
        watcher.on_entry(sys._getframe(1), site_of(site), arguments)
