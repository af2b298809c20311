"""The model's values as JSON, for the memo and between processes."""

import json
from typing import Any, TypeVar

Value = TypeVar("Value")


def to_json(value: object) -> bytes:
    return json.dumps(value, default=_plain).encode()


def _plain(value: Any) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    if hasattr(value, "__dataclass_fields__"):
        return vars(value)
    return str(value)


def convert(parsed: object, kind: type[Value]) -> Value:
    """Check parsed JSON against a type, and build it. A mismatch raises a `ValueError` that names the field."""
    import msgspec

    return msgspec.convert(parsed, kind, dec_hook=lambda subclass, text: subclass(msgspec.convert(text, str)))
