"""Seeing the files that well-known libraries read or write from native code, where system calls cannot be watched."""

from contextlib import suppress
from functools import partial, reduce
from types import ModuleType

from baselinekit.tracing import tracer, writes
from baselinekit.tracing.borrowing import Write
from baselinekit.tracing.events import Event
from baselinekit.tracing.patching import Patches

_READERS = {
    "safetensors": "safe_open",
    "tokenizers": "Tokenizer.from_file",
    "sentencepiece": "SentencePieceProcessor.LoadFromFile",
    "onnxruntime": "InferenceSession.__init__",
    "h5py": "File.__init__",
}
_WRITERS = {"torch": "save", "safetensors": "serialize_file"}


def install() -> None:
    """Call before anything imports these libraries, since their users copy the names."""
    patches = Patches()  # They stay for as long as the process, and do nothing while no tracer runs.
    for library, function in _READERS.items():
        patches.when_imported(library, partial(_observe, patches, function))
    for library, function in _WRITERS.items():
        patches.when_imported(library, partial(patches.call_before, name=function, observer=_on_write))


def _on_write(*args: object, **kwargs: object) -> None:
    """The path comes after what is saved."""
    for value in (*args[1:2], kwargs.get("f"), kwargs.get("filename")):
        writes.check(Write.NEW_CONTENTS, value)


def _observe(patches: Patches, function: str, module: ModuleType) -> None:
    *owners, name = function.split(".")
    with suppress(AttributeError, TypeError):  # Another version of the library.
        tracer.observe(patches, reduce(getattr, owners, module), name, _on_read)


def _on_read(*args: object, **kwargs: object) -> None:
    """The path is the first argument, or the second of a method, or a keyword. Bytes are a model in memory."""
    for value in (*args[:2], *kwargs.values()):
        if not isinstance(value, bytes):
            tracer.note_path(Event.READ, value)
