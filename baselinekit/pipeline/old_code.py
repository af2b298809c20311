"""Asking the code that a baseline is of, to tell what a change has done from what this machine does.

A key may be skipped, lack its shadow or give other text on one machine only. If the old code does not do the same
here, the change is the cause.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from baselinekit.errors import BaselineError
from baselinekit.git.trees import EMPTY, WORKTREE
from baselinekit.model.failures import Unmeasured
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob, Measurement
from baselinekit.model.refs import Ref, live
from baselinekit.pipeline.from_runner import RunnerMeasurer
from baselinekit.pipeline.measure import Measurer
from baselinekit.pipeline.select import Selection
from baselinekit.pipeline.shadows import Occasion, Shadower
from baselinekit.project import Project
from baselinekit.review import history
from baselinekit.store.view import Store

Measurements = Mapping[Key, Measurement]


class OldCode:
    def __init__(self, project: Project, measurer: Measurer, jobs: Mapping[Key, MeasureJob]) -> None:
        self._project, self._measurer, self._jobs = project, measurer, jobs

    def with_skips_explained(self, measurements: Measurements, baselines: Collection[Key]) -> Measurements:
        skipped = {
            key: each
            for key, each in measurements.items()
            if isinstance(each, Unmeasured) and (each.is_skipped or each.lacks_platform) and key in baselines
        }
        committed = Store(self._project, self._project.git.head).refs(skipped)
        old = self._measure({key: each for key, each in skipped.items() if live(committed.get(key))}, {})
        return {
            **measurements,
            **{
                key: replace(each, is_due_to_the_change=True)
                for key, each in skipped.items()
                if isinstance(old.get(key), Measured)
            },
        }

    def with_answers(
        self, keys: Collection[Key], measurements: Measurements, refs: Mapping[Key, Ref]
    ) -> Measurements:
        """The same measurements, in which each of `keys` has that of its old code if there is one."""
        # No commit has the code of a baseline that is itself not committed yet.
        committed = Store(self._project, self._project.git.head).refs(keys)
        new = {
            key: each
            for key in keys
            if isinstance(each := measurements[key], Measured)
            and key in refs
            and refs[key] == committed.get(key)
            and not each.of_old_code
        }
        with_shadows = {key: refs[key] for key in new if refs[key].shadow}
        answered = {
            key: replace(new[key], of_old_code=old)
            for key, old in self._measure(new, with_shadows).items()
            if isinstance(old, Measured)
        }
        return {**measurements, **answered}

    def _measure(self, new: Measurements, with_shadows: Mapping[Key, Ref]) -> dict[Key, Measurement]:
        """From the commit that wrote each key's ref. If the clone lacks that, or it no longer runs, from HEAD."""
        git = self._project.git
        if not new or git.head == EMPTY or not isinstance(self._measurer, RunnerMeasurer):
            return {}
        written_in, by_commit = history.last_commits_of_refs(self._project), defaultdict(list)
        for key in new:
            commit = written_in.get(self._project.ref_path(key))
            if commit and commit not in git.shallow_commits:
                by_commit[commit].append(key)
        old: dict[Key, Measurement] = {}
        for commit, keys in by_commit.items():
            if self._has_this_code(commit):
                old |= {key: new[key] for key in keys}
            else:
                old |= self._run(commit, keys, new, with_shadows)
        unanswered = [key for key in new if key not in old and key not in by_commit[git.head]]
        if unanswered and not self._has_this_code(git.head):
            old |= self._run(git.head, unanswered, new, with_shadows)
        return old

    def _has_this_code(self, commit: str) -> bool:
        tree = self._measurer.tree
        if tree == WORKTREE and self._measurer.checkout.is_snapshot:  # It may be an edited copy.
            return False
        return all(
            self._project.is_data_of_store(each.path) for each in self._project.git.changes(commit, tree)
        )

    def _run(
        self, commit: str, keys: Collection[Key], new: Measurements, with_shadows: Mapping[Key, Ref]
    ) -> dict[Key, Measurement]:
        """The keys that the commit does not run, for a reason other than this machine, are left out."""
        assert isinstance(self._measurer, RunnerMeasurer)
        jobs = {}
        for key in keys:
            job, now = self._jobs[key], new[key]
            jobs[key] = job.following(now) if isinstance(now, Measured) else job
        answers: Measurements = {}
        # Its config may lack the key's platform, or no longer be valid.
        with suppress(BaselineError), self._measurer.for_tree(commit) as measurer:
            shadower = Shadower(Selection(jobs, {}, (), len(jobs)), measurer)
            occasion = Occasion(failed_by_shadow_alone=with_shadows)
            answers = shadower.add(measurer.measure(list(jobs.values())), with_shadows, occasion)
        return {
            key: each
            for key, each in answers.items()
            if isinstance(each, Measured)
            or (isinstance(each, Unmeasured) and (each.is_skipped or each.lacks_platform))
        }
