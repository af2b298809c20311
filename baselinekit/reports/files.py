"""Writing the reports that the user asked for."""

import os
from dataclasses import dataclass
from pathlib import Path

from baselinekit.files import write_output
from baselinekit.model.measurements import ReadObject
from baselinekit.model.results import Outcome
from baselinekit.reports import markdown


@dataclass(frozen=True, kw_only=True)
class ReportFiles:
    markdown: Path | None = None
    junit: Path | None = None
    html: Path | None = None

    def write(self, outcome: Outcome, *, read_old: ReadObject, read_new: ReadObject) -> None:
        """The page draws the two objects of each comparison."""
        write_markdown(markdown.report(outcome), self.markdown)
        if self.junit:
            from baselinekit.reports import junit

            write_output(self.junit, junit.report(outcome).encode())
        if self.html:
            from baselinekit.reports import page

            write_output(self.html, page.report(outcome, read_old, read_new).encode())


def write_markdown(text: str, path: Path | None) -> None:
    """Also to the summary of a GitHub Actions job."""
    if path:
        write_output(path, text.encode())
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(text + "\n")
