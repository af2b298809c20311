"""The edits that `coverage --mutate` chooses among."""

import ast
from pathlib import Path

import pytest

from baselinekit.engine import mutations
from baselinekit.engine.mutations import Source


def edited_lines(text):
    return {edit.new.decode().strip() for edit in Source(text.encode()).edits()}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("y = (a) * -b", {"y = (a) / -b", "y = (a) * b"}),
        ("y **= 2", {"y *= 2", "y **= 3"}),
        ("f(1e-5, 0.0, True, 'a', None)", {"f(2e-05, 0.0, True, 'a', None)", "f(1e-5, 1.0, True, 'a', None)", "f(1e-5, 0.0, False, 'a', None)"}),
        ("a < b is not c", {"a >= b is not c", "a < b is c"}),
        ("not a or b", {"a or b", "not a and b"}),
        ("max(é.detach().sum())", {"min(é.detach().sum())", "max(é.clone().sum())", "max(é.detach().mean())"}),
        ("y = (a  # a + b\n     + b)", {"- b)"}),
    ],
)  # fmt: skip
def test_each_edit_changes_one_token(text, lines):
    assert edited_lines(text) == lines


@pytest.mark.parametrize(
    "text",
    [
        "assert a > 1",
        "if a > 1:\n    raise ValueError(a + 1)",
        "if a > 1:\n    self.logger.info('%s', a + 1)",
        "if __name__ == '__main__':\n    main(1)",
        "def f(a: int | None) -> Literal[1]:\n    '1 + 1'",
        "text = f'{a + 1}'",
        "size = 1024  # pragma: no mutate",
    ],
)
def test_checks_messages_and_annotations_are_left_alone(text):
    assert edited_lines(text) == set()


def test_a_default_is_run_by_whoever_runs_the_function():
    text = b"def f(a=1):\n    if a == b:\n        return g(\n            2,\n        )\n"
    assert {edit.line: list(edit.run_by) for edit in Source(text).edits()} == {
        1: [2, 3, 4, 5],
        2: [2],
        4: [3, 4, 5],
    }


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff# é\r\n\x0c\r\ny = 'é' + x\r\n".encode(),
        "# coding: latin-1\n\ny = 'é' + x".encode("latin-1"),
        b"# Old\r\ry = a + x\r",
    ],
)
def test_the_rest_of_the_file_stays_as_it_was_saved(data):
    source = Source(data)
    [edit] = source.edits()
    assert (edit.line, source.edited(edit)) == (3, data.replace(b"+", b"-"))


def test_every_edit_of_a_real_file_is_valid_and_means_something_else():
    data = Path(mutations.__file__).read_bytes()
    source = Source(data)
    trees = [ast.dump(ast.parse(source.edited(edit))) for edit in source.edits()]
    assert len({ast.dump(ast.parse(data)), *trees}) == len(trees) + 1 > 50
