"""Recognising those errors of torch's that have no class of their own. This needs no import of torch."""

import re
import warnings

_NOT_DETERMINISTIC = "does not have a deterministic implementation"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and "DefaultCPUAllocator: " in str(error)


def lacks_deterministic_form(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and _NOT_DETERMINISTIC in str(error)


def ignore_warning_of_determinism() -> None:
    """Only our setting brings it, and a project may turn warnings into errors."""
    warnings.filterwarnings(
        "ignore", f"(?s).*({_NOT_DETERMINISTIC}|non-deterministic algorithm|is not deterministic)"
    )


def mixes_dtypes(error: RuntimeError) -> bool:
    return re.search(r"BFloat16|bfloat16|Half|float16|dtype|scalar type", str(error)) is not None
