"""An outcome as JSON and as JUnit XML."""

import json
import math
from typing import Any

from baselinekit.keys import Verdict, fixture_of, platform_of
from baselinekit.reports import terminal, text
from baselinekit.results import Outcome, Result
from baselinekit.review.block import Entry


def dumps(value: object) -> str:
    def finite(item: object) -> object:
        if isinstance(item, dict):
            return {name: finite(child) for name, child in item.items()}
        if isinstance(item, (list, tuple)):
            return [finite(child) for child in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=2, default=str)


def result_json(result: Result) -> dict[str, Any]:
    comparison = result.comparison
    return {
        "key": result.key,
        "verdict": result.verdict,
        "measured": result.measured,
        "sha256": result.sha256,
        "reason": result.reason,
        "detail": result.detail or None,
        "drift": (comparison and comparison.summary()) or None,
        "first_divergence": comparison and comparison.first_divergence,
        "hint": comparison and comparison.hint,
        "notes": comparison.notes if comparison else [],
        "environment_changes": result.environment_changes,
        "tensors": [vars(drift) for drift in comparison.tensors if drift.moved or drift.sketch]
        if comparison
        else [],
    }


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "results": [result_json(result) for result in outcome.results],
        "problems": outcome.problems,
        "warnings": outcome.warnings,
        "advice": outcome.advice,
    }


def entries_json(entries: list[Entry]) -> dict[str, Any]:
    return {
        e.key: {"reason": e.reason, "sha256": e.sha256, "verdict": e.verdict}
        for e in sorted(entries, key=lambda e: e.key)
    }


def junit(outcome: Outcome) -> str:
    from xml.etree import ElementTree

    kinds = {Verdict.ERROR: "error", Verdict.UNMEASURED: "skipped", Verdict.UNCHANGED: "system-out"}
    suite = ElementTree.Element("testsuite", name="baselinekit")

    def add(group: str, name: str, kind: str, message: str, body: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=text.plain(group), name=text.plain(name))
        attributes = {} if kind == "system-out" else {"message": text.plain(message)}
        ElementTree.SubElement(case, kind, attributes).text = text.plain(body)

    for result in outcome.results:
        lines = [
            *terminal.result_lines(result, tensors=None),
            *([text.environment_line(result)] if result.failed else []),
        ]
        group = f"{platform_of(result.key)}.{fixture_of(result.key)}"
        add(
            group,
            result.key,
            kinds.get(result.verdict, "failure"),
            f"{result.verdict} {result.drift}".strip(),
            "\n".join(lines),
        )
    for number, problem in enumerate(outcome.problems, 1):
        add("baselinekit", f"problem {number}", "error", problem, problem)
    suite.set("tests", str(len(suite)))
    for total, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{kind}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
