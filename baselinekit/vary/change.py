"""What a change does to the source, as far as that tells which inputs to try."""

import ast
import difflib
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property

from baselinekit.model.unguarded import Unguarded
from baselinekit.selection import source

LARGEST_CONSTANT = 4096
Line = tuple[str, int]
_COMPUTING = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)


class Change:
    def __init__(
        self, old: Mapping[str, bytes], new: Mapping[str, bytes], read_old: Callable[[str], bytes]
    ) -> None:
        """Of the Python files that mean something else on the two sides. `read_old` gives any file."""
        self.files = sorted({*old, *new})
        self._sources = {file: (old.get(file, b""), new.get(file, b"")) for file in self.files}
        self._read_old = read_old
        self._old_functions = {
            file: source.altered_functions(now, was) for file, (was, now) in self._sources.items()
        }
        self._new_functions = {
            file: source.altered_functions(was, now) for file, (was, now) in self._sources.items()
        }
        self.choices_in = cache(self._find_choices)

    def alters_a_function_among(self, old_functions: Iterable[Line]) -> bool:
        return any(
            function.holds(line)
            for file, line in old_functions
            for function in self._old_functions.get(file, ())
        )

    def names_of_old_functions(self, first_lines: Iterable[Line]) -> set[tuple[str, str]]:
        """Of the changed ones among those, each with its file."""
        return {
            (file, each.name)
            for file, line in first_lines
            for each in self._old_functions[file]
            if each.holds(line)
        }

    def may_reach(self, file: str, first_lines: Collection[int] | None) -> bool:
        """Whether it matters to a run of the old side that imported `file`, and ran these functions of it."""
        edited = source.edited_functions(*self._sources[file])
        return (
            edited is None or first_lines is None or any(function.has_run(first_lines) for function in edited)
        )

    @property
    def new_functions(self) -> list[Unguarded]:
        return [
            Unguarded(file, function.name, tuple(range(function.first_line, function.last_line + 1)))
            for file, functions in self._new_functions.items()
            for function in functions
        ]

    @cached_property
    def lines(self) -> frozenset[Line]:
        """The new side's that are edited or added, and those that follow a deletion."""
        found = set()
        for file, (was, now) in self._sources.items():
            matcher = difflib.SequenceMatcher(None, was.splitlines(), now.splitlines(), autojunk=False)
            for tag, _, _, start, end in matcher.get_opcodes():
                if tag != "equal":
                    found |= {(file, line) for line in range(start + 1, max(end, start + 1) + 1)}
        return frozenset(found)

    def statements_missed_by(self, reached: Collection[Line]) -> Iterator[Line]:
        """The first lines of the changed ones in functions that did run. A variation that raises never counts."""
        for file, (_, now) in self._sources.items():
            spans = [range(each.first_line, each.last_line + 1) for each in self._new_functions[file]]
            ran = [span for span in spans if any((file, line) in reached for line in span)]
            for node in ast.walk(_parsed(now)):
                is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
                if isinstance(node, _COMPUTING) and not is_text and any(node.lineno in span for span in ran):
                    lines = {(file, line) for line in range(node.lineno, (node.end_lineno or 0) + 1)}
                    if lines & self.lines and lines.isdisjoint(reached):
                        yield file, node.lineno

    @cached_property
    def words(self) -> frozenset[str]:
        """Those of the changed functions, where a flag that leads to a changed line is likely to be named."""
        words = set()
        for file, functions in self._new_functions.items():
            lines = self._sources[file][1].decode(errors="replace").splitlines()
            for function in functions:
                for number in range(function.first_line, function.last_line + 1):
                    if (file, number) in self.lines or re.match(r"\s*(el)?if ", lines[number - 1]):
                        words.update(re.findall(r"\w+", lines[number - 1]))
        return frozenset(words)

    @cached_property
    def constants(self) -> list[int]:
        """The whole numbers in the changed functions of either side, and among the constants that it sets."""
        found = set()
        for file, (was, now) in self._sources.items():
            spans = [(was, self._old_functions[file]), (now, self._new_functions[file])]
            for text, functions in spans:
                for node in ast.walk(_parsed(text)):
                    is_number = isinstance(node, ast.Constant) and type(node.value) is int
                    line = getattr(node, "lineno", 0)
                    is_changed = any(each.holds(line) for each in functions) or (
                        text is now and (file, line) in self.lines
                    )
                    if is_number and is_changed:
                        found.add(node.value)  # type: ignore[attr-defined]
        return sorted(number for number in found if 2 < number <= LARGEST_CONSTANT)[-6:]

    def _find_choices(self, file: str) -> Mapping[str, list[object]]:
        """The words that each name is compared with, in that file of the old side and in the changed ones."""
        choices = defaultdict(list)
        for text in (self._read_old(file) if file else b"", *(was for was, _ in self._sources.values())):
            for name, value in _comparisons(_parsed(text)):
                choices[name].append(value)
        return {name: list(dict.fromkeys(values)) for name, values in choices.items()}


@cache
def _parsed(text: bytes) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _comparisons(tree: ast.AST) -> Iterator[tuple[str, object]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            subject, others = node.left, list[ast.AST](node.comparators)
        elif isinstance(node, ast.Match):
            subject, others = node.subject, [case.pattern for case in node.cases]
        else:
            continue
        # Such as `mode`, `self._mode`, `mode.lower()` or `group["mode"]`.
        words = [word.lstrip("_") for word in re.findall(r"\w+", ast.unparse(subject))]
        for constant in (
            inner for other in others for inner in ast.walk(other) if isinstance(inner, ast.Constant)
        ):
            if isinstance(constant.value, str) and re.fullmatch(r"[\w-]{1,30}", constant.value):
                yield from ((word, constant.value) for word in words)
