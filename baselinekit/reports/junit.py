"""An outcome as JUnit XML."""

from xml.etree import ElementTree

from baselinekit.model.results import Outcome
from baselinekit.model.verdict import Verdict
from baselinekit.reports import terminal, text
from baselinekit.reports.terminal import Detail

_ELEMENTS = {Verdict.ERROR: "error", Verdict.UNMEASURED: "skipped", Verdict.UNCHANGED: "system-out"}


def report(outcome: Outcome) -> str:
    suite = ElementTree.Element("testsuite", name="baselinekit")

    def add_case(group: str, name: str, element: str, message: str, body: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=text.printable(group), name=text.printable(name)
        )
        attributes = {} if element == "system-out" else {"message": text.printable(message)}
        ElementTree.SubElement(case, element, attributes).text = text.printable(body)

    for result in outcome.results:
        lines = terminal.result_lines(result, Detail.ALL_TENSORS)
        if result.failed:
            lines.append(text.environment_line(result))
        group, message = (
            f"{result.key.platform}.{result.key.fixture}",
            f"{result.verdict} {result.drift}".strip(),
        )
        add_case(
            group,
            result.key,
            "skipped" if result.held else _ELEMENTS.get(result.verdict, "failure"),
            message,
            "\n".join(lines),
        )
    for number, problem in enumerate(outcome.problems, 1):
        add_case("baselinekit", f"problem {number}", "error", problem.text, problem.text)
    suite.set("tests", str(len(suite)))
    for total, element in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{element}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
