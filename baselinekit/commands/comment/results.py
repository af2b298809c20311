"""The bundles of a pull request's head, and what they say together."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from shutil import copyfileobj

from baselinekit import encoding
from baselinekit.engine.triage import patterns_for
from baselinekit.errors import BaselineError, Damage
from baselinekit.files import sha256, sha256_of_file
from baselinekit.forges.api import Api, Refused
from baselinekit.forges.forge import Artifact
from baselinekit.model.keys import Key
from baselinekit.model.summaries import GroupSummary, Summary
from baselinekit.model.verdict import Verdict
from baselinekit.model.witnesses import Witness
from baselinekit.reports.comment import Offer
from baselinekit.store import bundles

MOST_BUNDLES = 100
MOST_WITNESSES = 20
MOST_BYTES_OF_COMPARISON = 64 << 20
MOST_BYTES = 1 << 30
"""Of one artifact, and of one bundle when it is unpacked."""


@dataclass(frozen=True)
class _Source:
    path: Path
    summary: Summary
    keys: frozenset[Key]
    """Those that it measured or found removed."""

    @property
    def acceptable(self) -> set[Key]:
        moved = (key for group in self.summary.groups if group.verdict.moves_ref for key in group.keys)
        return {*moved, *map(Key, self.summary.outdated)} & self.keys


class Results:
    def __init__(self, commit: str) -> None:
        self.commit = commit
        self.pages: list[str] = []
        self.problems: list[str] = []
        """Why bundles were refused."""
        self.witnesses: list[Witness] = []
        self._sources: list[_Source] = []

    def add_artifact(self, api: Api, artifact: Artifact, folder: Path) -> None:
        folder.mkdir()
        try:
            if not api.download(artifact.api_path, folder / "artifact", MOST_BYTES):
                raise Damage(f"it is larger than {MOST_BYTES >> 20} MiB")
            paths = list(_bundles_in(folder / "artifact", folder))
            self.witnesses += _witnesses_in(folder / "artifact", self.commit)
        except Refused as refused:
            if refused.status not in (404, 410):
                raise
            self.problems.append(f"the artifact {artifact.name} has expired. Run its job again.")
        except (*bundles.ERRORS_OF_A_ZIP, Damage) as error:
            self.problems.append(f"the artifact {artifact.name} cannot be read: {error}")
        else:
            taken = [path for path in paths if self.add_bundle(path)]
            if taken and artifact.page not in self.pages:
                self.pages.append(artifact.page)

    def add_bundle(self, path: Path) -> bool:
        """Returns whether it was taken."""
        try:
            bundle = bundles.read_without_objects(path, MOST_BYTES)
        except BaselineError as error:
            self.problems.append(str(error).replace(str(path), path.name))
            return False
        commit, summary = bundle.commit, bundle.summary
        if summary is None or not commit:
            problem = (
                "names no commit. Measure a checkout that has no edits, with this version of baselinekit."
            )
        elif commit != self.commit:
            problem = (
                f"is of another commit, {commit[:12]}. Measure the pull request's head, not a merge of it."
            )
        else:
            self._sources.append(_Source(path, summary, frozenset({*bundle.measurements, *bundle.removed})))
            return True
        self.problems.append(f"the bundle {path.name} is refused: it {problem}")
        return False

    @property
    def fingerprint(self) -> str:
        """It changes with the commit, and with anything that a reply would accept."""
        return sha256(repr([self.commit, *sorted(sha256_of_file(each.path) for each in self._sources)]))[:32]

    @property
    def acceptable(self) -> set[Key]:
        return set().union(*(source.acceptable for source in self._sources))

    def bundles_with(self, keys: Sequence[Key]) -> list[Path]:
        return [source.path for source in self._sources if not source.acceptable.isdisjoint(keys)]

    @property
    def summary(self) -> Summary | None:
        summaries = [source.summary for source in self._sources]
        if not summaries:
            return None
        groups: dict[object, GroupSummary] = {}
        for group in (group for summary in summaries for group in summary.groups):
            alike = groups.setdefault((group.verdict, group.cause, group.origin), group)
            drifts = tuple(dict([*alike.drifts, *group.drifts]).items())
            groups[group.verdict, group.cause, group.origin] = replace(alike, drifts=drifts)
        counts: Counter[Verdict] = Counter()
        for summary in summaries:
            counts.update(summary.counts)
        # Every shard finds the removed keys and the store's problems, and knows only the code that its own keys run.
        counts[Verdict.REMOVED] = sum(
            len(each.drifts) for each in groups.values() if each.verdict is Verdict.REMOVED
        )
        return Summary(
            counts=dict(counts),
            renamed=sum(summary.renamed for summary in summaries),
            held=sum(summary.held for summary in summaries),
            groups=tuple(groups.values()),
            problems=tuple(dict.fromkeys(text for summary in summaries for text in summary.problems)),
            outdated=tuple(dict.fromkeys(key for summary in summaries for key in summary.outdated)),
            unguarded=summaries[0].unguarded if len({each.unguarded for each in summaries}) == 1 else "",
        )

    def offers(self) -> dict[Key, Offer]:
        """The globs are worked out here, so that none takes in a key of another platform's group."""
        summary = self.summary or Summary(counts={})
        key_lists = [group.keys for group in summary.groups if group.verdict.moves_ref]
        key_lists += [list(map(Key, summary.outdated))] if summary.outdated else []
        acceptable, offers = self.acceptable, {}
        failing = {*acceptable, *(key for group in summary.groups for key in group.keys)}
        for keys in key_lists:
            # A renamed key of another platform is listed, and waits for that platform's bundle.
            if at_hand := [key for key in keys if key in acceptable]:
                files = [path.name for path in self.bundles_with(at_hand)]
                offers[keys[0]] = Offer(patterns=patterns_for(at_hand, failing.difference(keys)), files=files)
        return offers


def _bundles_in(artifact: Path, folder: Path) -> Iterator[Path]:
    with zipfile.ZipFile(artifact) as archive:
        bundles.refuse_odd_compression(archive)
        members = [member for member in archive.infolist() if member.filename.endswith(".zip")]
        if len(members) > MOST_BUNDLES or sum(member.file_size for member in members) > MOST_BYTES:
            raise Damage(f"it holds more than {MOST_BUNDLES} bundles or {MOST_BYTES >> 20} MiB")
        for number, member in enumerate(members):
            name = re.sub(r"^\W|[^\w.-]", "_", PurePosixPath(member.filename).name[-60:])
            path = folder / str(number) / name
            path.parent.mkdir()
            with archive.open(member) as source, open(path, "wb") as target:
                copyfileobj(source, target)
            yield path


@dataclass(frozen=True)
class _Comparison:
    commit: str | None
    witnesses: tuple[Witness, ...]


def _witnesses_in(artifact: Path, commit: str) -> Iterator[Witness]:
    """They fail no job, so a file that `compare` did not finish is passed over."""
    with zipfile.ZipFile(artifact) as archive:
        members = [
            member for member in archive.infolist() if PurePosixPath(member.filename).name == "compare.json"
        ]
        for member in members[:1]:
            with archive.open(member) as file, suppress(ValueError, RecursionError):
                found = encoding.convert(json.loads(file.read(MOST_BYTES_OF_COMPARISON)), _Comparison)
                yield from found.witnesses[:MOST_WITNESSES] if found.commit == commit else ()
