"""Outcomes and entries as JSON. Released fields never change."""

from collections.abc import Iterable
from typing import Any

from baselinekit.model.comparison import Comparison, Drift
from baselinekit.model.entries import Entry
from baselinekit.model.results import Outcome, Result


def of_result(result: Result) -> dict[str, Any]:
    comparison = result.comparison or Comparison(())
    return {
        "key": result.key,
        "verdict": result.verdict,
        "cause": result.cause,
        "judged_by": result.judged_by,
        "recorded_as": result.recorded_as,
        "moved_by": result.moved_by,
        "renamed_from": result.renamed_from,
        "renamed_to": result.renamed_to,
        "held": result.held,
        "measured": result.ran_now,
        "sha256": result.sha256,
        "reason": result.reason,
        "detail": result.detail or None,
        "drift": comparison.summary() or None,
        "first_divergence": comparison.first_divergence,
        "hint": comparison.hint,
        "notes": comparison.notes,
        "environment_changes": result.environment_changes,
        "tensors": [_of_drift(drift) for drift in comparison.tensors if drift.moved or drift.sketch],
    }


def _of_drift(drift: Drift) -> dict[str, Any]:
    return {name: value for name, value in vars(drift).items() if name != "note_without_text"}


def of_outcome(outcome: Outcome) -> dict[str, Any]:
    return {
        "results": [of_result(result) for result in outcome.results],
        "problems": [problem.text for problem in outcome.problems],
        "warnings": outcome.warnings,
        "advice": outcome.advice,
        "groups": [
            {
                "verdict": each.verdict,
                "cause": each.cause,
                "origin": each.origin or None,
                "edits": each.edits,
                "keys": each.keys,
            }
            for each in outcome.groups
        ],
        "unguarded": [each._asdict() for each in outcome.unguarded],
    }


def of_comparison(outcome: Outcome) -> dict[str, Any]:
    return {
        "results": [of_result(result) for result in outcome.results],
        "unreached": [function._asdict() for function in outcome.unreached],
        "witnesses": [vars(witness) for witness in outcome.witnesses],
        "warnings": outcome.warnings,
        "advice": outcome.advice,
        "variations": outcome.remark or None,
    }


def of_entries(entries: Iterable[Entry]) -> dict[str, Any]:
    return {
        entry.key: {"reason": entry.reason, "sha256": entry.sha256, "verdict": entry.verdict}
        for entry in sorted(entries, key=lambda entry: entry.key)
    }
