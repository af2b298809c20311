"""Scratch repositories, driven through real git, pre-commit and the installed command."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from baselinekit.git.trees import WORKTREE
from baselinekit.project import Project
from baselinekit.review import block
from baselinekit.store.view import Store

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
A, B = "cpu/a/default", "cpu/b/default"

MODEL = '''\
"""A model."""
import numpy as np

SCALE = 2.0


def forward(x):
    # Scale it.
    return np.tanh(x) * SCALE


def unused(x):
    return x + 1
'''


def fixture_file(name, body, options="", imports=""):
    header = f"import os\n\nimport numpy as np\n\nimport baselinekit\n{textwrap.dedent(imports)}\n\n"
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f'{header}@baselinekit.fixture("{name}", {options})\ndef run(case):\n{lines}\n'


def model_fixture(name, module=None, options=""):
    body = "y = model.forward(case.draw.normal((3, 4)))\nreturn {'logits': y, 'loss': np.square(y).mean()}"
    return fixture_file(name, body, options, f"import model_{module or name} as model")


PROGRESS = re.compile(r"(?m)^(Importing|Measuring|Repeating|Shadowing|Timing|\w+ edits) \d+/\d+.*\n")
"""Whether a command takes long enough to print such a line is up to the machine."""

TWO_MODELS = {
    "README.md": "Two models.\n",
    "model_a.py": MODEL,
    "model_b.py": MODEL.replace("2.0", "5.0"),
    "baselines/fixtures/a.py": model_fixture("a"),
    "baselines/fixtures/b.py": model_fixture("b"),
}


def needs(program):
    """CI must have it. Elsewhere the test is skipped without it."""
    return pytest.mark.skipif(
        not shutil.which(program) and not os.environ.get("CI"), reason=f"needs {program}"
    )


def shows(expected, printed):
    """Whether that is all that was printed, but for white space and what `...` stands for."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in expected.split("..."))
    return re.fullmatch(pattern, "".join(printed.split())) is not None


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def ancestors(pid):
    """The command line of each, the nearest first."""
    found = {}
    while (pid := int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))) > 1:
        found[pid] = subprocess.check_output(["ps", "-o", "args=", "-p", str(pid)], text=True)
    return found


def hanging_once(repo, folder):
    """Records a key `c` that hangs the next time it runs, and returns a function that waits for that process."""
    mark, armed = folder / "hanging", folder / "armed"
    body = f"""
        if os.path.exists({str(armed)!r}):
            os.unlink({str(armed)!r})
            os.system(f"echo {{os.getpid()}} > {mark}")
            __import__('time').sleep(99)
        return 1
    """
    repo.fixture("c", body).kit("record")
    armed.touch()

    def wait():
        wait_until(lambda: mark.exists() and mark.read_text(), 60)
        return int(mark.read_text())

    return wait


class Repo:
    call = None
    """If set, `kit` offers it each command, to run in this process. Benchmarks leave it unset."""

    def __init__(self, path):
        self.path = Path(path)
        home = self.path.parent / "home"
        home.mkdir(parents=True, exist_ok=True)
        dropped = (
            "GIT",
            "PRE_COMMIT",
            "PREK",
            "XDG_",
            "VIRTUAL_ENV",
            "BASELINEKIT",
            "CI_",
            "PYTEST",
            "PYTHONDONT",
        )
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self.env |= {f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")}
        self.env |= {f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")}
        self.env |= {
            "HOME": str(home),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_EDITOR": "true",
            "BASELINEKIT_DAEMON": "0",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        self.env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    @classmethod
    def new(cls, path, files=(), *init):
        repo = cls(path)
        repo.path.mkdir(parents=True)
        repo.git("init", "-q", "-b", "main", *init)
        return repo.write(dict(files))

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return Repo(path)

    def clone(self, name, *args):
        self.git("clone", "-q", *args, self.path.as_uri(), self.path.with_name(name))
        return Repo(self.path.with_name(name))

    def adopt(self, cwd="."):
        self.git("add", "-A")
        self.kit("init", cwd=cwd)
        self.kit("record", cwd=cwd)
        self.commit("Add baselines")
        return self

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def read(self, name):
        return (self.path / name).read_text()

    def replace(self, name, old, new):
        assert old in self.read(name)
        self.write({name: self.read(name).replace(old, new)})

    def fixture(self, name, body, options="", imports=""):
        """Writes it, and adds it to git if it is new."""
        path = f"baselines/fixtures/{name}.py"
        is_new = not (self.path / path).exists()
        self.write({path: fixture_file(name, body, options, imports)})
        if is_new:
            self.git("add", "-f", "--sparse", path)
        return self

    def scale(self, model, value):
        name = f"model_{model}.py"
        self.write({name: re.sub(r"SCALE = .*", f"SCALE = {value}", self.read(name))})

    def change(self, model, value, reason="on purpose", subject=None):
        """Edit a model, record it and commit."""
        self.scale(model, value)
        self.kit("record", "--reason", reason)
        self.commit(subject or f"Scale {model} by {value}", "-a")

    def start(self, *words, env=()):
        pipe = subprocess.PIPE
        variables = self.env | dict(env)
        return subprocess.Popen(
            words,
            cwd=self.path,
            env=variables,
            stdout=pipe,
            stderr=pipe,
            text=True,
            start_new_session=True,
            # A background job inherits the interrupt as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *words, code=0, env=(), cwd=".", stdin=""):
        """`code` is the exit status to expect. None takes any."""
        done = subprocess.run(
            list(map(str, words)),
            cwd=self.path / cwd,
            env=self.env | dict(env),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=900,
        )
        return self._checked(done, code)

    def _checked(self, done, code):
        done.stdout, done.stderr = (PROGRESS.sub("", each) for each in (done.stdout, done.stderr))
        done.text = done.stdout + done.stderr
        assert code in (None, done.returncode), f"{done.args} gave {done.returncode}:\n{done.text}"
        assert not re.search(r'File ".*/baselinekit/', done.text), done.text
        assert "could not write the review block" not in done.text, done.text
        return done

    def git(self, *words, **options):
        return self.run("git", *words, **options).stdout.strip()

    def kit(self, *words, code=0, env=(), cwd=".", stdin=""):
        if Repo.call and (
            done := Repo.call(list(map(str, words)), self.path / cwd, self.env | dict(env), stdin)
        ):
            return self._checked(done, code)
        return self.run("baselinekit", *words, code=code, env=env, cwd=cwd, stdin=stdin)

    def json(self, *words, **options):
        return json.loads(self.kit(*words, "--json", **options).stdout)

    def results(self, *words, **options):
        return {result["key"]: result for result in self.json(*words, **options)["results"]}

    def verdicts(self, *words, **options):
        return {key: result["verdict"] for key, result in self.results(*words, **options).items()}

    def ran(self, *words, **options):
        return {key for key, result in self.results(*words, **options).items() if result["measured"]}

    def commit(self, message, *words, **options):
        return self.run("git", "commit", "-m", message, *words, **options)

    def commit_unhooked(self, message, *words):
        self.git("add", "-A")
        self.git("-c", "core.hooksPath=/dev/null", "commit", "-m", message, *words)

    def follow(self, blocked, reason="as advised", **options):
        """Run the commands that a blocked commit printed. Returns them."""
        commands = re.findall(r": ((?:baselinekit record|git add|git commit).*)", blocked.text)
        assert commands, blocked.text
        for command in commands:
            words = [reason if word == "..." else word for word in shlex.split(command)]
            self.run(*words, *(["-m", "As advised"] if words[1] == "commit" else []), **options)
        return commands

    def ref(self, key):
        return json.loads(self.read(f"baselines/refs/{key}.json"))

    def edit_ref(self, key, **fields):
        self.write(
            {
                f"baselines/refs/{key}.json": json.dumps(self.ref(key) | fields, indent=2, sort_keys=True)
                + "\n"
            }
        )

    def object(self, key):
        return self.path / f"baselines/objects/{self.ref(key)['sha256']}.safetensors"

    def footprint(self, fixture):
        """In full, however it is stored."""
        stored = Store(Project.find(self.path), WORKTREE).footprints[fixture]
        return "".join(f"{line}\n" for line in sorted(stored.lines()))

    def store(self):
        folders = ("refs", "objects", "footprints")
        paths = (path for folder in folders for path in (self.path / "baselines" / folder).rglob("*"))
        return {str(path.relative_to(self.path)): path.read_bytes() for path in paths if path.is_file()}

    def message(self, revision="HEAD"):
        return self.git("log", "-1", "--format=%B", revision)

    def block(self, revision="HEAD"):
        """Each key's verdict and reason, as the message itself has them.

        The product's parser skips what it cannot read, so its answer is held against the text and the tree.
        """
        message = self.message(revision)
        entries = block.parse(message)
        assert message.count("[baselinekit:v1]") == (1 if entries else 0)
        listed = re.sub(r'(?m)^unlisted ".*\n', "", message)
        assert " ".join(block.render(entries).split()) in " ".join(listed.split())
        for entry in entries:
            shown = self.run(
                "git", "show", f"{revision}:{self.store_folder()}/refs/{entry.key}.json", code=None
            )
            sha256 = json.loads(shown.stdout)["sha256"] if shown.returncode == 0 else None
            assert re.search(
                rf"\s{entry.verdict} {re.escape(entry.key)}\s+{re.escape(sha256 or '(none)')}\s", message
            )
        return {entry.key: (entry.verdict.value, entry.reason) for entry in entries}

    def store_folder(self):
        return self.git("ls-files", "-z", "*baselines/.gitattributes").removesuffix("/.gitattributes\0")

    def assert_true(self):
        """HEAD, and nothing that lies around beside it, verifies and audits."""
        clone = self.clone(f"true-{time.monotonic_ns()}")
        clone.kit("verify")
        clone.kit("audit")
