"""Declaring fixtures."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

from baselinekit.authoring import context
from baselinekit.authoring.fixtures import Fixture, GivenTolerance, names_key
from baselinekit.errors import BaselineError
from baselinekit.model.keys import check_key, check_name
from baselinekit.model.tolerance import normalise
from baselinekit.wording import suggestion

if TYPE_CHECKING:
    from typing_extensions import Unpack

Function = TypeVar("Function", bound=Callable[..., object])
MOST_RANKS = 64


class Options(TypedDict, total=False):
    platforms: Sequence[str]
    variants: Mapping[str, Mapping[str, Any]]
    exclude: Mapping[str, Sequence[str]]
    tolerance: GivenTolerance | Callable[[Any], GivenTolerance]
    depends: Sequence[str]
    tags: Sequence[str]
    hook: bool
    timeout: float
    allow_nonfinite: bool
    deterministic: bool
    shadow: bool
    store: Literal["auto", "full"]
    image: str | Mapping[str, str]
    agree: bool | Sequence[Sequence[str]]
    xfail: str | Mapping[str, str]
    ranks: int | Mapping[str, int]


@overload
def fixture(name: Function, /) -> Function: ...
@overload
def fixture(name: str | None = None, **options: "Unpack[Options]") -> Callable[[Function], Function]: ...
def fixture(name: Any = None, **options: Any) -> Any:
    """Declare a function `(case)` whose outputs are kept as baselines, one for each platform and variant.

    The function returns tensors, arrays, numbers, booleans and strings, nested in dicts, lists, tuples,
    dataclasses and model outputs. What is under `grads` is compared as gradients.

    Args:
        name: May hold slashes. The function's name by default.
        platforms: Where it runs: `cpu` (the default), `cuda`, `mps`, `xpu` or names from the config.
        variants: Parameters by variant name, which reach the function as `case.params`. See `matrix`.
        exclude: The variants to leave out, by platform: `{"mps": ["float64"]}`.
        tolerance: A `Tolerance`, a dict of them by output name, or a function of the case that gives either.
        depends: Globs, from the project's root, of files that matter although tracing cannot see them.
        tags: Names that `--tag` and the config's `hook_tags` select by.
        hook: False keeps a heavy fixture out of the commit hook. `record` and `verify` still run it.
        timeout: Seconds for one key. The config's `timeout` by default.
        allow_nonfinite: Record NaN and infinity instead of refusing them.
        deterministic: False lets torch use operations that have no deterministic form.
        shadow: False does without the run in float64, so that the rule judges the key.
        store: `"full"` keeps large tensors whole instead of as sketches.
        image: The container image to require instead of the platform's, or a dict of them by platform.
        agree: True says that its variants compute one function. Lists of their names say so of each list.
        xfail: Why it is known to fail, or a dict of reasons by variant or key glob. Such a failure stops nothing.
        ranks: How many processes run it, with torch's default process group ready. Or a dict by variant or key glob.
    """

    def decorate(function: Function) -> Function:
        register(function.__name__ if name is None or callable(name) else name, function, options)
        return function

    return decorate(name) if callable(name) else decorate


def matrix(**axes: Iterable[object]) -> dict[str, dict[str, Any]]:
    """A variant for each combination of values, named like `batch_size=4,dtype=float32`."""
    for name, values in axes.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise BaselineError(
                f"matrix({name}={values!r}): expected a list of values, such as [{values!r}]."
            )
    variants = {}
    for values in itertools.product(*axes.values()):
        params = dict(zip(axes, values, strict=True))
        label = point_name(params)
        if label in variants:
            raise BaselineError(f"matrix: two combinations are both called {label!r}. Drop or rename one.")
        variants[label] = params
    return variants


def point_name(params: Mapping[str, object]) -> str:
    def word(value: object) -> str:
        text = str(getattr(value, "__name__", value)).removeprefix("torch.")
        return re.sub(r"[^\w.+-]+", "_", text).strip("_.")

    return ",".join(f"{name}={word(value)}" for name, value in params.items())


def register(name: str, function: Callable[..., object], options: Mapping[str, Any], **extra: Any) -> None:
    check_name("fixture", name)
    try:
        new = Fixture(name, function, _importing_file(), **_checked(options), **extra)
        for key in new.keys:
            check_key(key)
        _check_references(new)
    except BaselineError as error:
        raise BaselineError(f"fixture {name}: {error}") from None
    context.current().fixtures.append(new)


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    known = {field.name for field in fields(Fixture)} & Options.__annotations__.keys()
    for name in options.keys() - known:
        raise BaselineError(f"there is no option {name!r}. {suggestion(name, known)}")
    for name in options.keys() & {"platforms", "depends", "tags"}:
        value = options[name]
        listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        options[name] = tuple(dict.fromkeys(map(str, listed)))
    variants = options.get("variants", {"default": {}})
    if not (isinstance(variants, Mapping) and all(isinstance(p, Mapping) for p in variants.values())):
        raise BaselineError(
            'variants must be a dict of dicts, such as {"default": {}, "wide": {"width": 8}}.'
        )
    for kind, names in (
        ("variant", variants),
        ("platform", options.get("platforms", ())),
        ("tag", options.get("tags", ())),
    ):
        for name in names:
            check_name(kind, name)
    _check_values(options)
    return options


def _check_values(options: Mapping[str, Any]) -> None:
    if options.get("store", "auto") not in ("auto", "full"):
        raise BaselineError(f"store must be 'auto' or 'full', not {options['store']!r}.")
    for name in options.keys() & {"hook", "allow_nonfinite", "deterministic", "shadow"}:
        if not isinstance(options[name], bool):
            raise BaselineError(f"{name} must be True or False, not {options[name]!r}.")
    agree, xfail = options.get("agree", False), options.get("xfail", {})
    if not isinstance(agree, bool) and not _are_groups(agree):
        raise BaselineError(
            f'agree must be True, or lists of two or more variants such as [["eager", "fused"]], not {agree!r}.'
        )
    reasons = [*xfail, *xfail.values()] if isinstance(xfail, Mapping) else [xfail]
    if not all(isinstance(each, str) and each.strip() for each in reasons):
        raise BaselineError(f"xfail must say why, as a string or a dict of them by variant, not {xfail!r}.")
    timeout = options.get("timeout")
    if timeout is not None and not (isinstance(timeout, (int, float)) and 0 < timeout < 1e6):
        raise BaselineError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    _check_ranks(options.get("ranks", {}))
    if not callable(options.get("tolerance")):
        normalise(options.get("tolerance"))


def _check_ranks(given: object) -> None:
    counts = given if isinstance(given, Mapping) else {"*": given}
    for pattern, count in counts.items():
        if not (isinstance(pattern, str) and type(count) is int and 1 <= count <= MOST_RANKS):
            raise BaselineError(
                f"ranks must be a whole number from 1 to {MOST_RANKS}, or a dict of them by variant, not {given!r}."
            )


def _are_groups(given: object) -> bool:
    return isinstance(given, (list, tuple)) and all(
        isinstance(each, (list, tuple)) and len(each) > 1 for each in given
    )


def _check_references(fixture: Fixture) -> None:
    if not isinstance(fixture.exclude, Mapping) or any(isinstance(v, str) for v in fixture.exclude.values()):
        raise BaselineError('exclude must list variants by platform, such as {"cuda": ["eager"]}.')
    for platform in [*fixture.exclude, *(() if isinstance(fixture.image, str) else fixture.image)]:
        if platform not in fixture.platforms:
            raise BaselineError(
                f"{platform!r} is not among its platforms. {suggestion(platform, fixture.platforms)}"
            )
    for variant in itertools.chain(*fixture.exclude.values()):
        if variant not in fixture.variants:
            raise BaselineError(
                f"it excludes {variant!r}, which is no variant. {suggestion(variant, fixture.variants)}"
            )
    if fixture.agree is True and len(fixture.variants) < 2:
        raise BaselineError("agree=True needs two variants or more. Add one, or drop it.")
    for variant in map(str, itertools.chain(*fixture.groups_that_agree)):
        if variant not in fixture.variants:
            raise BaselineError(
                f"agree names {variant!r}, which is no variant. {suggestion(variant, fixture.variants)}"
            )
    _check_patterns(fixture)
    if not fixture.keys:
        raise BaselineError("it has no keys. Give it at least one platform and one variant.")


def _check_patterns(fixture: Fixture) -> None:
    # The cases of a file share their options, and a glob may be for another.
    for option, given in (("xfail", fixture.xfail), ("ranks", fixture.ranks)):
        for pattern in given if isinstance(given, Mapping) and not fixture.op else ():
            if not any(names_key(pattern, key) for key in fixture.keys):
                raise BaselineError(
                    f"{option} names {pattern!r}, which matches none of its keys. "
                    f"{suggestion(pattern, fixture.variants)}"
                )


def _importing_file() -> str:
    """The file whose top level is running."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""
