"""Writing the workflows that verify a pull request and comment on it."""

import json
import re
import shlex
import sys
from dataclasses import dataclass
from importlib import metadata, resources

from baselinekit import config
from baselinekit.errors import BaselineError
from baselinekit.files import read_if_present, sha256, write_atomically
from baselinekit.project import Project

LIBRARIES_OF_THE_COMMENT = "click filelock gitpython msgspec numpy pyyaml requests rich safetensors"
"""It needs no torch, which would take longer to install than all the rest of its job."""
_GITLAB_MAIN = ".gitlab-ci.yml"
_GITLAB_VERIFY, _GITLAB_COMMENT = ".gitlab/baselinekit.yml", ".gitlab/baselinekit-comment.yml"
_TEMPLATES = {
    "github": {
        ".github/workflows/baselinekit.yml": "github-verify.yml",
        ".github/workflows/baselinekit-comment.yml": "github-comment.yml",
    },
    "gitlab": {_GITLAB_VERIFY: "gitlab.yml", _GITLAB_COMMENT: "gitlab-comment.yml"},
}
_TO_DO = {
    "github": ["The comment starts to work when these workflows are on the default branch."],
    "gitlab": [
        "The comment needs a second project, a token and a webhook: see docs/guides/pull-requests.md in "
        "baselinekit's manual."
    ],
}
_GITLAB_INCLUDE = f"include:\n  - local: {_GITLAB_VERIFY}\n"
_GITLAB_FIRST_JOB = """
# baselinekit's jobs only join a pipeline that has another job. Delete this one when you have tests of your own.
start-pipeline:
  script: echo "The baselines are verified in the stage .post."
"""
_UNSAFE_GITLAB_TEMPLATE = "766f026ce9058a7fcddf5d90067cec625891c04dec0c7aa36743fc5998ba0e0e"
"""The SHA-256 of the template of 0.2.0, in which the commenting job ran in the project's own pipeline."""
_FILLED_IN = {
    "@PYTHON@": r"(?m)(?<=^  image: python:)[\d.]+$",
    "@SOURCE@": r'(?m)(?<=^    BASELINEKIT_SOURCE: ").*(?="$)',
    "@PROJECT@": r'(?<=set it in \.gitlab/baselinekit\.yml\}").*',
    "@LIBRARIES@": r"(?<=--no-warn-conflicts ).*",
}
"""Where each blank stood in that template."""
_SOURCE = r"((git\+)?https?://|git\+ssh://(\w+@)?)[\w.-]+(:\d+)?/[\w./@~+%-]+|file:///[\w./@~+%-]+"
"""No password, and nothing that a shell, YAML or a workflow would read as more than text."""


@dataclass(frozen=True, kw_only=True)
class Workflows:
    forge: str
    source: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.source is not None and not re.fullmatch(_SOURCE, self.source):
            raise BaselineError(
                "--source must be an address that pip can install from, with no password in it, such as "
                "git+https://HOST/OWNER/baselinekit.git@COMMIT. baselinekit is not on PyPI, so a name will not do."
            )


def write_and_stage(project: Project, workflows: Workflows) -> list[str]:
    """Returns what to tell the user."""
    blanks = {
        "@PYTHON@": "{}.{}".format(*sys.version_info),
        "@PROJECT@": "".join(f" {shlex.quote(word)}" for word in _pip_arguments(project)),
        "@LIBRARIES@": LIBRARIES_OF_THE_COMMENT + (" tomli" if sys.version_info < (3, 11) else ""),
    }
    lines, to_write, lacks_source = [], {}, False
    for path, template in _TEMPLATES[workflows.forge].items():
        present = _text(project, path)
        source = workflows.source or _source_in_use(project, workflows.forge, path) or _installed_source()
        lacks_source |= not source
        earlier = _blanks_of_unsafe_recipe(present or "")
        text = _filled(template, blanks | earlier | {"@SOURCE@": source})
        if present is None or earlier or (present != text and workflows.overwrite):
            to_write[path] = text
        elif present != text:
            lines.append(f"Kept {project.from_here(path)}, which differs from ours. --overwrite replaces it.")
    if workflows.forge == "gitlab":
        # Any other is the user's own. A missing one is not written either, as that would switch Auto DevOps off.
        if _text(project, _GITLAB_MAIN) == _GITLAB_INCLUDE:
            to_write[_GITLAB_MAIN] = _GITLAB_INCLUDE + _GITLAB_FIRST_JOB
        lines += _advice_on_gitlab(project, is_replaced=_GITLAB_VERIFY in to_write)
    for path, text in to_write.items():
        write_atomically(project.git.root / path, text.encode())
    project.git.stage(to_write)
    if lacks_source:
        lines.append(
            "The jobs fail until they know where to install baselinekit from, as it is not on PyPI. Set "
            "BASELINEKIT_SOURCE in them, or add --source git+https://HOST/OWNER/baselinekit.git@COMMIT --overwrite."
        )
    written = [f"Wrote {project.from_here(path)}" for path in to_write]
    return [*written, *lines, *(_TO_DO[workflows.forge] if to_write else ())]


def _filled(template: str, blanks: dict[str, str]) -> str:
    text = (resources.files("baselinekit.commands.init") / "workflows" / template).read_text("utf-8")
    return re.sub("|".join(blanks), lambda blank: blanks[blank[0]], text)


def _blanks_of_unsafe_recipe(text: str) -> dict[str, str]:
    """What `init` filled in, if this is GitLab's recipe of 0.2.0 with no other edit. Otherwise it is empty."""
    blanks = {}
    for blank, place in _FILLED_IN.items():
        if match := re.search(place, text):
            blanks[blank] = match[0]
            text = text[: match.start()] + blank + text[match.end() :]
    return blanks if sha256(text) == _UNSAFE_GITLAB_TEMPLATE else {}


def _advice_on_gitlab(project: Project, *, is_replaced: bool) -> list[str]:
    """It reads the files as they were before this `init`."""
    lines = []
    main, main_path = _text(project, _GITLAB_MAIN), project.from_here(_GITLAB_MAIN)
    if main is None:
        lines += [
            f"Create {main_path} with the lines below. If the project uses Auto DevOps, write "
            "`- template: Auto-DevOps.gitlab-ci.yml` under `include:` in place of the job, or its tests will stop.",
            *(f"    {line}".rstrip() for line in (_GITLAB_INCLUDE + _GITLAB_FIRST_JOB).splitlines()),
        ]
    elif _GITLAB_VERIFY not in main:
        lines.append(f"Add `- local: {_GITLAB_VERIFY}` under `include:` in {main_path}.")
    if "\ncomment-on-baselines:" in (_text(project, _GITLAB_VERIFY) or ""):
        if not is_replaced:
            lines.append(
                f"{project.from_here(_GITLAB_VERIFY)} is unsafe: it can let a merge request merge while your own "
                "tests fail. Run this again with --overwrite, and then redo your edits."
            )
        lines.append(
            "Delete the webhook that starts this project's pipeline for each comment, since that can deploy. "
            "baselinekit's changelog lists the other steps."
        )
    return lines


def _text(project: Project, path: str) -> str | None:
    data = read_if_present(project.git.root / path)
    return None if data is None else data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _source_in_use(project: Project, forge: str, path: str) -> str:
    """The one to keep in the workflow at `path`."""
    # GitLab's measuring job may still name 0.2.0, which would push to forks if the commenting job ran it.
    paths = [path] if path == _GITLAB_COMMENT else list(_TEMPLATES[forge])
    texts = "".join(_text(project, each) or "" for each in paths)
    match = re.search(rf"""(?m)^ *BASELINEKIT_SOURCE: ["']?({_SOURCE})["']?$""", texts)
    return match[1] if match else ""


def _installed_source() -> str:
    """Where pip got this baselinekit. Empty if that is a place which CI cannot reach, such as a folder."""
    try:
        record = json.loads(metadata.distribution("baselinekit").read_text("direct_url.json") or "")
        source = record["url"]
        if "vcs_info" in record:
            source = f"{record['vcs_info']['vcs']}+{source}@{record['vcs_info']['commit_id']}"
    except (metadata.PackageNotFoundError, ValueError, LookupError):
        return ""
    return source if re.fullmatch(_SOURCE, source) and "file://" not in source else ""


def _pip_arguments(project: Project) -> list[str]:
    """Those that install the project. In one command with baselinekit, so that pip never looks that up by name."""
    settings = config.parse_toml(read_if_present(project.folder / "pyproject.toml") or b"", "pyproject.toml")
    arguments = []
    if "project" in settings or "build-system" in settings or (project.folder / "setup.py").exists():
        table = settings.get("project")
        declared = table.get("optional-dependencies", ()) if isinstance(table, dict) else ()
        extra = next((f"[{name}]" for name in ("test", "tests", "testing", "dev") if name in declared), "")
        arguments += ["-e", f"./{project.prefix}".rstrip("/") + extra]
    if (project.folder / "requirements.txt").exists():
        arguments += ["-r", f"./{project.prefix}requirements.txt"]
    return arguments
