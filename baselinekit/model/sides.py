"""A side: a tree of code that can be asked what it computes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Side:
    tree: str
    """The working tree, the index or a commit, as `git/trees.py` names them."""
    replaced: tuple[tuple[str, bytes], ...] = ()
    """Files that it has otherwise than that tree, as a mutant has."""
    lacking: frozenset[str] = frozenset()
    """Files that git ignores and that it is to do without. Its keys may download nothing."""
    is_copied: bool = False
    """Whether to run it in a copy even where the working tree holds the same code."""

    @property
    def is_edited(self) -> bool:
        return bool(self.replaced or self.lacking)
