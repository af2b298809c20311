"""Recognising those errors of torch's that have no class of their own. This needs no import of torch."""

import re


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and "DefaultCPUAllocator: " in str(error)


def lacks_deterministic_form(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "does not have a deterministic implementation" in str(error)


def mixes_dtypes(error: RuntimeError) -> bool:
    return re.search(r"BFloat16|bfloat16|Half|float16|dtype|scalar type", str(error)) is not None
