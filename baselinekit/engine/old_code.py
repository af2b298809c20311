"""Finding the code that a committed baseline is of, so that it can be asked whatever was not stored."""

from dataclasses import replace
from functools import cache, cached_property

from baselinekit.engine.questions import OldCode, Question, Subject
from baselinekit.git.trees import EMPTY, WORKTREE
from baselinekit.model.keys import Key
from baselinekit.model.refs import Ref, live
from baselinekit.model.sides import Side
from baselinekit.project import Project
from baselinekit.review.origins import Origins
from baselinekit.store import footprints
from baselinekit.store.view import Store

_NOT_COMMITTED = "its ref is in no commit yet"
_SHALLOW = "this clone lacks the commit that recorded it. Run `git fetch --unshallow`"


class OldCodeFinder:
    """A `FindOldCode`. It reads the history only when it is first asked."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._store_in = cache(lambda commit: Store(project, commit))
        self._holds_the_code_of = cache(self._has_same_code)

    def __call__(self, question: Question) -> OldCode:
        """Of the question's ref. Without one, it is that of whichever baseline the key has in HEAD."""
        for parent in self._parents:
            if key := self._name_in(parent, question):
                origin = self._origins.of(key, parent)
                own = origin and self._subject_in(origin.commit.id, origin.key, question)
                is_head = origin and origin.commit.id == parent
                at_head = None if is_head else self._subject_in(parent, key, question)
                # HEAD tells nothing about a change that it has itself.
                at_head = None if at_head == question.subject else at_head
                return OldCode(own=own, why_not_own="" if own else _SHALLOW, at_head=at_head)
        return OldCode(why_not_own=_NOT_COMMITTED)

    @cached_property
    def _parents(self) -> list[str]:
        return [parent for parent in self._project.git.next_parents() if parent != EMPTY]

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self._project, self._parents)

    def _name_in(self, parent: str, question: Question) -> Key | None:
        """That under which the parent has the baseline. `mv` may have given it another since."""
        ref: Ref | None = question.ref
        names = [question.ref_key or question.subject.job.key]
        if ref and ref.renamed_from:
            names.append(Key(ref.renamed_from))
        for key, committed in self._store_in(parent).refs(names).items():
            if live(committed) and (ref is None or committed.sha256 == ref.sha256):
                return key
        return None

    def _subject_in(self, commit: str, key: Key, question: Question) -> Subject:
        side, job = question.subject
        if key == job.key and self._holds_the_code_of(commit, side):
            return question.subject
        lines = self._store_in(commit).footprint_files.lines.get(key.fixture, ())
        files = footprints.values(lines, "defined")
        file = job.file if job.file in files or not files else files[0]
        return Subject(Side(commit, is_copied=True), replace(job, key=key, file=file))

    def _has_same_code(self, commit: str, side: Side) -> bool:
        git = self._project.git
        if side.is_edited:
            return False
        paths = [change.path for change in git.changes(commit, side.tree)]
        if side.tree == WORKTREE:
            paths += [*git.hidden_edits(), *(path for path in git.untracked() if path.endswith(".py"))]
        return all(map(self._project.is_data_of_store, paths))
