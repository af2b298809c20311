import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.git import WORKTREE
from baselinekit.keys import fixture_of
from baselinekit.pipeline.session import Options, Session
from baselinekit.pipeline.survey import Scope, survey
from baselinekit.project import Project
from baselinekit.reports import text
from baselinekit.store.footprints import Footprint
from baselinekit.store.view import Store


@click.command("list")
@shared.choice_of_keys
@shared.as_json
def command(
    patterns: tuple[str, ...], tags: tuple[str, ...], platforms: tuple[str, ...], as_json: bool
) -> int:
    """List the keys that the fixture files declare, with their baselines."""
    project = Project.find()
    store = Store(project, WORKTREE)
    with Session(project, Options(progress=output.progress)) as session:
        found = survey(session.site(), [store], Scope(None, patterns, tags, platforms), "use")
    notes = {key: m.unavailable for key, m in found.measurements.items()} | dict.fromkeys(
        found.removed, "no fixture declares it"
    )
    keys = sorted({*found.jobs, *notes})
    hashes = {key: ref.sha256 for key, ref in store.refs(keys).items()}
    declared = {key: found.declared.get(fixture_of(key), Footprint()) for key in keys}
    problems = [*found.problems, *dict.fromkeys(m.error for m in found.measurements.values() if m.error)]
    if as_json:
        rows = [
            {
                "key": key,
                "sha256": hashes.get(key),
                "file": next(iter(declared[key].of("defined")), None),
                "tags": declared[key].of("tag"),
                "note": notes.get(key) or None,
            }
            for key in keys
        ]
        output.say_json({"results": rows, "problems": problems})
    else:
        cells = [
            [
                key,
                (hashes.get(key) or "no baseline")[:12],
                " ".join(declared[key].of("tag")),
                notes.get(key, ""),
            ]
            for key in keys
        ]
        output.say(text.table(cells))
    output.complain(f"error: {problem}" for problem in problems)
    return int(bool(problems))
