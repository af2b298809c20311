"""How values of other types become what a fixture may return. None of their libraries is imported here."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from baselinekit.authoring import context
from baselinekit.errors import BaselineError

Converter = Callable[[Any], object]
Function = TypeVar("Function", bound=Converter)

MOST_DENSE_ELEMENTS = 1 << 16
"""A sparse array up to this size is kept as a dense one, which reports can show by place."""

_built_in: dict[type | str, Converter] = {}


def converter(kind: type | str) -> Callable[[Function], Function]:
    """Register a function that turns a value of a type, or of its subclasses, into outputs.

    The function returns anything that a fixture may return, other convertible values included. It outranks the
    built-in conversions. Register it in the fixture file, or in a module that the file imports.

    Args:
        kind: The class, or `"package.Class"` to spare importing it. That is its top-level package and its name.
    """
    if not isinstance(kind, type) and not (isinstance(kind, str) and "." in kind):
        raise BaselineError(f"converter({kind!r}): expected a class, or a name such as 'pandas.DataFrame'.")
    if isinstance(kind, str):
        kind = f"{kind.partition('.')[0]}.{kind.rpartition('.')[2]}"

    def register(function: Function) -> Function:
        context.current().converters[kind] = function
        return function

    return register


def users_converter_for(value: object) -> Converter | None:
    of_users = context.current().converters
    return _look_up(of_users, type(value)) if of_users else None


def built_in_converter_for(value: object) -> Converter | None:
    if hasattr(type(value), "__attrs_attrs__"):
        return _attrs_object
    return _look_up(_built_in, type(value))


def _look_up(table: dict[type | str, Converter], kind: type) -> Converter | None:
    for base in kind.__mro__:
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if function := table.get(base) or table.get(name):
            return function
    return None


def _for(*kinds: type | str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _built_in.update(dict.fromkeys(kinds, function))
        return function

    return register


def as_text(strings: Any) -> str:
    """An array of strings as one, with its shape and the bounds of each element."""
    array = np.asarray(strings)
    listed = array.tolist() if array.size else f"none, in the shape {list(array.shape)}"
    return json.dumps(listed, ensure_ascii=False)


# Python's own


_for("datetime.date", "datetime.time")(lambda value: value.isoformat())
_for("datetime.timedelta", "decimal.Decimal", "fractions.Fraction", "pathlib.PurePath", "uuid.UUID")(str)
_for("types.SimpleNamespace", "argparse.Namespace")(vars)


@_for("enum.Enum")
def _member(value: Any) -> object:
    if issubclass(type(value), (str, int, float)):  # It stands for its value.
        return value.value
    return f"{type(value).__name__}.{value.name or value.value}"


@_for(set, frozenset, "builtins.dict_keys")
def _set(members: Iterable[Any]) -> object:
    listed = list(members)
    if all(isinstance(member, str) for member in listed):
        return json.dumps(sorted(listed), ensure_ascii=False)
    if all(isinstance(member, (int, float, np.number)) for member in listed):
        return sorted(listed)
    return sorted(listed, key=_text_without_hash_order)


def _text_without_hash_order(member: object) -> str:
    if isinstance(member, (frozenset, tuple)):
        parts = list(map(_text_without_hash_order, member))
        return repr(sorted(parts) if isinstance(member, frozenset) else parts)
    return repr(member)


@_for(deque, "builtins.dict_values")
def _sequence(items: Any) -> object:
    try:
        array = np.asarray(items)
    except (ValueError, TypeError, RuntimeError):  # Ragged, or tensors that NumPy cannot take.
        return list(items)
    return array if array.dtype.kind in "biufcU" else list(items)


def _attrs_object(value: Any) -> object:
    return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}


_for("pydantic.BaseModel")(dict)


# Arrays


@_for("numpy.MaskedArray")
def _masked_array(array: Any) -> object:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    # What lies under the mask is often whatever the memory held.
    return {"data": array.filled(np.zeros((), array.dtype)), "mask": np.ma.getmaskarray(array)}


@_for("scipy._spbase", "scipy.spmatrix")
def _sparse_matrix(matrix: Any) -> object:
    if np.prod(matrix.shape, dtype=float) <= MOST_DENSE_ELEMENTS:
        return matrix.toarray()
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()  # Also sorts them.
    places = getattr(entries, "coords", None) or (entries.row, entries.col)
    return {
        "shape": np.array(matrix.shape),
        "indices": np.stack(places).astype(np.int64),
        "values": entries.data,
    }


@_for("PIL.Image")
def _image(image: Any) -> object:
    frames = getattr(image, "n_frames", 1)
    says_all = (
        image.mode in ("1", "L", "I", "F", "RGB", "RGBA") and frames == 1 and "transparency" not in image.info
    )
    if says_all:
        return np.asarray(image)
    if frames > 1:
        return {"frames": _frames_of(image)}
    palette = image.getpalette("RGBA")
    return {
        "mode": image.mode,
        "pixels": np.asarray(image),
        "palette": np.array(palette, np.uint8).reshape(-1, 4) if palette else None,
        "transparency": image.info.get("transparency"),
    }


def _frames_of(image: Any) -> list[object]:
    current, frames = image.tell(), []
    for number in range(image.n_frames):
        image.seek(number)
        frames.append(image.copy())
    image.seek(current)
    return frames


# Tables


def _by_column(names: Iterable[object], columns: Iterable[object]) -> dict[str, object]:
    """Columns may share a name, so a repeated one gets its position too."""
    table: dict[str, object] = {}
    for position, (name, column) in enumerate(zip(map(str, names), columns, strict=True)):
        table[f"{name}#{position}" if name in table else name] = column
    return table


@_for("pandas.DataFrame")
def _frame(frame: Any) -> object:
    columns = (_column(frame.iloc[:, position]) for position in range(frame.shape[1]))
    return {"columns": frame.columns, "index": frame.index, "data": _by_column(frame.columns, columns)}


@_for("pandas.Series")
def _series(series: Any) -> object:
    return {
        "name": None if series.name is None else str(series.name),
        "index": series.index,
        "data": _column(series),
    }


@_for("pandas.Index")
def _index(index: Any) -> object:
    if index.nlevels == 1 and index.name is None:
        return _column(index)
    names = (position if name is None else name for position, name in enumerate(index.names))
    return _by_column(names, (_column(index.get_level_values(level)) for level in range(index.nlevels)))


@_for("pandas.ExtensionArray")
def _extension_array(values: Any) -> object:
    return _column(values)


def _column(values: Any) -> object:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return np.asarray(values)
    missing = np.asarray(values.isna())
    if dtype.kind in "biuf":  # Numbers that may be missing.
        return np.ma.masked_array(values.to_numpy(dtype.numpy_dtype, na_value=0), missing)
    items = np.array(values.astype(object), object)
    items[missing] = None
    if dtype.name == "category":
        return {"values": items, "categories": dtype.categories, "ordered": bool(dtype.ordered)}
    return items


_for("pandas.NaTType", "pandas.Period", "pandas.Interval")(str)


@_for("polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch")
def _arrow_table(table: Any) -> object:
    columns = table.to_pydict() if hasattr(table, "to_pydict") else table.to_dict(as_series=False)
    return {
        "columns": as_text(list(columns)),
        "data": {name: _objects(items) for name, items in columns.items()},
    }


def _objects(items: list[object]) -> object:
    return np.fromiter(items, object, len(items))


@_for("xarray.DataArray")
def _labelled_array(array: Any) -> object:
    coordinates = {name: coordinate.values for name, coordinate in array.coords.items()}
    return {"dims": as_text(list(map(str, array.dims))), "coords": coordinates, "data": array.values}


# torch and transformers


_for("torch.dtype", "torch.device")(str)


@_for("torch.MaskedTensor")
def _masked_tensor(tensor: Any) -> object:
    return {"data": tensor.to_tensor(0), "mask": tensor.get_mask()}


@_for("torch.Distribution")
def _distribution(distribution: Any) -> object:
    parts = _public_attributes(distribution)
    for name in distribution.arg_constraints:
        # A lazy one is derived from the others, such as `probs` from `logits`.
        if "lazy_property" not in type(getattr(type(distribution), name, None)).__name__.lower():
            parts[name] = getattr(distribution, name)
    for name in ("mixture_distribution", "component_distribution"):
        parts[name] = getattr(distribution, name, None)
    return {"type": type(distribution).__name__, **parts}


@_for("torch.Transform")
def _transform(transform: Any) -> object:
    from baselinekit.torch_compat import is_inverse_transform

    if is_inverse_transform(transform):
        return {"inverse_of": transform.inv}
    return {"type": type(transform).__name__, **_public_attributes(transform)}


def _public_attributes(value: object) -> dict[str, object]:
    return {
        name: each
        for name, each in vars(value).items()
        if not name.startswith("_") and not _is_constraint(each)
    }


def _is_constraint(value: object) -> bool:
    return type(value).__module__ == "torch.distributions.constraints"


@_for("transformers.Cache", "transformers.CacheLayerMixin")
def _cache(cache: Any) -> object:
    """Its tensors alone. What else it holds differs between versions of transformers."""
    return _tensors_in(cache)


def _tensors_in(value: Any) -> object:
    if hasattr(value, "is_floating_point"):
        return value
    if isinstance(value, (list, tuple)):
        return [_tensors_in(item) for item in value]
    if isinstance(value, dict):
        return {name: _tensors_in(item) for name, item in value.items() if not str(name).startswith("_")}
    is_part_of_cache = type(value).__name__.endswith(("Cache", "Layer")) and hasattr(value, "__dict__")
    return _tensors_in(vars(value)) if is_part_of_cache else None
