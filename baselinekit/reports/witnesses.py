"""What `compare` found besides its tests' verdicts, in words that every report shares."""

from baselinekit.model.results import Outcome
from baselinekit.model.witnesses import Witness, WitnessKind
from baselinekit.wording import first_few

MOST_LINES_OF_SCRIPT = 40
_TITLES = {
    WitnessKind.RAISES: "A call now fails",
    WitnessKind.NOT_FINITE: "A result is now NaN or infinite",
    WitnessKind.SHAPE: "A result has another shape",
    WitnessKind.DTYPE: "A result has another dtype",
    WitnessKind.ALIASING: "A result now shares memory",
    WitnessKind.SIDE_EFFECT: "A call now has a side effect",
    WitnessKind.VALUE: "A value differs",
    WitnessKind.GRADIENT: "A gradient differs",
}


def title(witness: Witness) -> str:
    """It holds none of the user's text."""
    return _TITLES[witness.kind]


def facts(witness: Witness) -> list[str]:
    rows = {
        "call": witness.call,
        "varied": f"{witness.variation}, from {witness.key}",
        "before": witness.before,
        "after": witness.after,
        "line": witness.line,
    }
    return [f"{label + ':':<8}{text}" for label, text in rows.items() if text]


def script_lines(witness: Witness) -> list[str]:
    lines = (witness.script or "").splitlines()
    if not lines or len(lines) > MOST_LINES_OF_SCRIPT:
        return ["# Its script is long. `compare --json` has it."] if lines else []
    return lines


def closing_lines(outcome: Outcome) -> list[str]:
    names = first_few((f"{function.function} in {function.file}" for function in outcome.unreached), 10)
    return list(filter(None, [outcome.remark, names and f"Not checked, because nothing ran it: {names}."]))
