"""Random histories, made through the hooks. Every commit must verify and audit."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support import model_fixture

MODELS = st.sampled_from("ab")
VALUES = st.sampled_from([2.0, 2.000001, 3.0, 5.0])
HOOKS = {
    "pre-commit": "check",
    "pre-merge-commit": "check",
    "prepare-commit-msg": "prepare-commit-msg",
    "commit-msg": "commit-msg",
}


class History(RuleBasedStateMachine):
    def __init__(self, template, folder, taken):
        super().__init__()
        self.repo = template.copy(Path(tempfile.mkdtemp(dir=folder)) / "repo")
        self.taken = taken
        self.checked = {self.head()}
        self.repo.write({".git/info/exclude": "__pycache__\n"}).git("branch", "side")
        for stage, hook in HOOKS.items():  # A framework would triple the time.
            self.repo.write({f".git/hooks/{stage}": f'#!/bin/sh\nexec sh baselines/hook.sh {hook} "$@"\n'})

    def teardown(self):
        shutil.rmtree(self.repo.path.parent)

    def head(self):
        return self.repo.git("rev-parse", "HEAD")

    def other_branch(self):
        return "side" if self.repo.git("branch", "--show-current") == "main" else "main"

    def commit(self, *words):
        """As a user would: if the hook objects, do what it says and try again."""
        self.repo.git("add", "-A")
        words = ("git", "commit", "--allow-empty", *(words or ("-m", "Work")))
        first = self.repo.run(*words, code=None)
        if first.returncode:
            self.repo.follow(first)
            self.repo.run(*words)

    def commit_if_dirty(self):
        if self.repo.git("status", "--porcelain"):
            self.commit()

    def resolve_and_commit(self):
        """Take our side of the code, and leave the store to `record`."""
        for path in self.repo.git("diff", "--name-only", "--diff-filter=U").split():
            if (
                path.endswith(".py")
                and self.repo.run("git", "checkout", "--ours", path, code=None).returncode
            ):
                self.repo.git("rm", "-qf", path)
        self.repo.kit("record", "--reason", "resolved")
        self.commit("--no-edit")

    @rule(model=MODELS, value=VALUES)
    def edit(self, model, value):
        self.repo.scale(model, value)

    @rule()
    def add_or_drop_a_fixture(self):
        path = self.repo.path / "baselines/fixtures/c.py"
        path.unlink() if path.exists() else path.write_text(model_fixture("c", "a"))

    @rule(model=MODELS, value=VALUES)
    def record(self, model, value):
        self.edit(model, value)
        self.repo.kit("record", "--reason", f"{model} by {value}")
        self.taken.add("record")

    @rule(model=MODELS, value=VALUES)
    def record_from_a_bundle(self, model, value):
        self.edit(model, value)
        self.repo.kit("verify", "--bundle", "../bundle.zip", code=None)
        self.repo.kit("record", "--from", "../bundle.zip", "--reason", "bundled")
        self.repo.kit("verify")
        self.taken.add("bundle")

    @rule(model=MODELS, value=VALUES)
    def edit_and_commit(self, model, value):
        self.edit(model, value)
        self.commit()
        self.taken.add("commit")

    @rule()
    def amend(self):
        is_shared = self.other_branch() in self.repo.git("branch", "--contains", "HEAD")
        self.commit() if is_shared else self.commit("--amend", "--no-edit")
        self.taken.add("commit" if is_shared else "amend")

    @rule()
    def switch(self):
        self.commit_if_dirty()
        self.repo.git("switch", "-q", self.other_branch())
        self.taken.add("switch")

    @rule(model=MODELS, value=VALUES)
    def merge(self, model, value):
        self.switch()
        self.edit_and_commit(model, value)
        self.switch()
        if self.repo.run("git", "merge", "--no-ff", "--no-edit", self.other_branch(), code=None).returncode:
            self.resolve_and_commit()
        self.taken.add("merge")

    @rule()
    def revert(self):
        self.commit_if_dirty()
        if len(self.repo.git("log", "-1", "--format=%P").split()) == 1:
            self.repo.git("revert", "--no-commit", "HEAD")
            self.commit("--no-edit")
            self.taken.add("revert")

    @invariant()
    def head_verifies_and_audits(self):
        if self.head() not in self.checked:
            self.checked.add(self.head())
            self.repo.assert_true()


@pytest.mark.slow
def test_every_commit_of_a_random_history_is_true(template, tmp_path):
    taken = set()
    run_state_machine_as_test(
        lambda: History(template, tmp_path, taken),
        settings=settings(max_examples=8, stateful_step_count=7, suppress_health_check=list(HealthCheck)),
    )
    assert taken == {"record", "bundle", "commit", "amend", "switch", "merge", "revert"}
