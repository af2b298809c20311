"""Operation logs as a run of `model.py` would make them."""

from baselinekit.model.operation_logs import Fingerprint, LogEntry, OperationLog, Place


def entry(op, line, value, *inputs, dtype="torch.float32", callers=(), library="torch"):
    stack = tuple(Place("model.py", each) for each in (line, *callers))
    return LogEntry(op, Fingerprint(8, value, abs(value), 0.0), dtype, inputs, stack, library, False)


def log(*entries, **fields):
    """Its last entry is the output."""
    return OperationLog(list(entries), {len(entries) - 1}, **fields)
