from collections.abc import Iterator

import click

from baselinekit.cli import options as shared
from baselinekit.cli import output
from baselinekit.errors import some
from baselinekit.pipeline.explain import Explanation, explain
from baselinekit.pipeline.session import Options, Session
from baselinekit.project import Project


@click.command("explain")
@shared.key
@shared.as_json
def command(key: str, as_json: bool) -> None:
    """Say what moved KEY, by running the commit that recorded it on this machine."""
    with Session(Project.find(), Options(progress=output.progress)) as session:
        found = explain(session, key)
    if as_json:
        causes = {
            name: {"drift": c.summary(), "first_divergence": c.first_divergence}
            for name, c in found.causes.items()
        }
        output.say_json({**vars(found), "cause": " and ".join(causes) or None, "causes": causes})
    else:
        output.say(_lines(found))


def _lines(found: Explanation) -> Iterator[str]:
    yield f"{found.key} was recorded in {found.commit[:12]} ({found.subject})."
    if not found.causes:
        yield "Nothing moved: the working tree gives the baseline's bits."
    elif found.within_tolerance:
        yield "It is within tolerance, and its bits moved."
    if effect := found.causes.get("nondeterminism"):
        yield f"Nondeterminism moved it: two runs of one revision differ ({effect.summary()})."
    if effect := found.causes.get("code"):
        yield f"The code moved it: that commit and the working tree differ on this machine ({effect.summary()})."
        yield f"  Changed since: {some(found.files, 10) or 'nothing in its footprint'}"
    if effect := found.causes.get("environment"):
        yield f"The environment moved it: that very commit gives other values on this machine ({effect.summary()})."
        unknown = "nothing that the ref names. Look at ignored files, and at the packages that others import."
        yield f"  What differs: {'; '.join(found.environment_changes) or unknown}"
