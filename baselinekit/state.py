"""The layout of a clone's private state. None of it is committed, and all of it is safe to delete.

`hooks/launcher.sh` reads `python` and `settled` too. Users have committed copies of it, so those two stay put.
"""

from pathlib import Path

_FOLDER = "baselinekit"


class Caches:
    """What all the working trees of a clone share."""

    def __init__(self, git_common_folder: Path) -> None:
        folder = git_common_folder / _FOLDER
        self._folder = folder
        self.memo = folder / "memo"
        """Measurements already made."""
        self.bytecode = folder / "bytecode"
        """The project's modules, compiled."""
        self.imports = folder / "preloads.json"
        """The installed modules that keys were seen to import."""
        self.ignored_files = folder / "ignored-files.json"
        """Which of them keys were seen to make, and which they could not."""
        self.daemon_wanted = folder / "daemon"
        """Exists once `init` has run, and holds text once the user has been told of the daemon."""
        self.python = folder / "python"
        """The interpreter that last ran `init` or `record`."""
        self.config_looked_at = folder / "hook-config"
        """The hook framework's config, as it was when last searched for other hooks in our stages."""

    def config_without_others(self, stage: str) -> Path:
        """A copy of the last such config that had none in this stage. The script of the stage reads it."""
        return self._folder / f"hook-config-{stage}"

    def operation_log_of(self, shadow: str) -> Path:
        """The first operations of the run that gave this object. It is trimmed with the memo."""
        return self.memo / f"{shadow}.operations"


class WorktreeState:
    """What belongs to one working tree, and to the commit that is being made in it."""

    def __init__(self, git_folder: Path) -> None:
        self.folder = git_folder / _FOLDER
        self.lock = self.folder / "lock"
        """Held by whoever writes the store."""
        self.unfinished_record = self.folder / "recording"
        """Exists from the start of a `record` until one ends, and holds the name by which the memo knows its runs."""
        self.watchlist = self.folder / "watched"
        """All that the footprints name."""
        self.passed_check = self.folder / "checked"
        """What the pre-commit hook measured when it last passed."""
        self.ready_block = self.folder / "block"
        """The review block of that commit, if the message cannot alter it."""
        self.failed_check = self.folder / "blocked"
        """The tree that it measured when it last failed."""
        self.bundled_results = self.folder / "imported"
        """The keys that bundles found unchanged."""
        self.account = self.folder / "tests.json"
        """Which tests had no baseline after the last `record`, and why."""
        self.amending = self.folder / "amending"
        """Exists if the commit replaces HEAD. git tells that to prepare-commit-msg, and not to commit-msg."""
        self.finished_message = self.folder / "settled"
        """The message as prepare-commit-msg left it. If the user does not edit it, commit-msg is skipped."""
