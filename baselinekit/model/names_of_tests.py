"""Telling tests and their helpers from the project's own code, by name."""

import re

DOCTESTS = "doctests"
"""Stands in the key of a doctest where a class would."""
_NAME = r"_?(conftest|(unit_?)?tests?|test(s|ing)?_\w+|testing|testutils?|\w+_tests?)"


def is_named_like_test_code(path_in_project: str) -> bool:
    """The file itself, or a folder above it."""
    return any(re.fullmatch(_NAME, part) for part in path_in_project.removesuffix(".py").split("/"))


def is_folder_of_tests(folder: str) -> bool:
    """By its own name, which no part of a product would have."""
    return bool(re.fullmatch(r"_?(unit_?)?tests?", folder.rpartition("/")[2]))
