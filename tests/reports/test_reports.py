import contextlib
import os
import pty
import re
import subprocess
import types
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from baselinekit import console
from baselinekit.engine.news import News
from baselinekit.engine.triage import Edit, triage
from baselinekit.model.comparison import Comparison, Drift
from baselinekit.model.keys import Key
from baselinekit.model.measurements import Measured, MeasureJob
from baselinekit.model.results import Outcome, Result
from baselinekit.model.verdict import Verdict
from baselinekit.reports import markdown, page, terminal
from tests.support import TWO_MODELS, A, B, Repo, needs

pytestmark = pytest.mark.slow
NASTY = "<img src=x onerror=\"document.title='run'\"> | **bold** [link](http://example.com) @team `x` \x1b[2J\n</td> ]]>"
LAYERED = """
    x, layers = case.draw.normal((6, 10)), {}
    for at in range(5):
        x = layers[f"<b>{at}"] = np.tanh(x) * (model_a.SCALE if at == 2 else 1)
    return {"logits": x, "layers": layers, "large": case.draw.normal(200_000) * model_a.SCALE}
"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    repo = Repo.new(folder / "repo", TWO_MODELS).fixture("c", LAYERED, imports="import model_a").adopt()
    repo.change("a", 3, NASTY)
    repo.kit("diff", "HEAD~", "--markdown", "../diff.md", "--junit", "../diff.xml", "--html", "../diff.html")
    return repo, folder


def test_markdown_renders_reasons_as_text(reported):
    html = MarkdownIt().enable("table").render((reported[1] / "diff.md").read_text())
    assert set(re.findall(r"<(\w+)", html)) == {
        "h3",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "br",
        "details",
        "summary",
        "ul",
        "li",
    }
    assert "| **bold** [link](http://example.com) @team `x` \\x1b[2J" in html
    assert "First diverging layer: &lt;b&gt;2" in html


def test_the_terminal_gets_no_control_character(reported):
    for words in (["diff", "HEAD~"], ["log"], ["show", A], ["message", "HEAD"]):
        said = reported[0].kit(*words).stdout
        assert "**bold**" in said
        assert "\x1b" not in said


def test_json_and_junit_name_the_layer_and_the_sketch(reported):
    result = reported[0].results("diff", "HEAD~")["cpu/c/default"]
    assert result["first_divergence"] == "<b>2"
    assert [tensor["name"] for tensor in result["tensors"] if tensor["smallest_visible"]] == ["large"]
    failure = ElementTree.parse(reported[1] / "diff.xml").find(".//testcase[@name='cpu/c/default']/failure")
    assert "First diverging layer: <b>2" in failure.text
    assert "sketch: would see one element off by" in failure.text


def in_chromium(repo, file):
    """The document once it has loaded."""
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags = [
        "--headless",
        *quiet,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={file.parent}/profile",
    ]
    done = repo.run(
        "chromium",
        *flags,
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        file.as_uri(),
    )
    return done.stdout


@needs("chromium")
def test_the_page_draws_its_charts_in_chromium_and_runs_nothing(reported):
    folder = reported[1]
    # The page allows no script, so a frame around it does the measuring.
    (folder / "frame.html").write_text(
        """<iframe src="diff.html" width="1100" onload="const page = this.contentDocument;
        const drawn = [...page.querySelectorAll('svg')].filter(chart => chart.getBBox().width > 99 && chart.getBBox().height > 99);
        document.body.textContent = JSON.stringify([page.title, page.querySelectorAll('img, b, script, a, [src]').length,
            [...new Set(drawn.map(chart => chart.ariaLabel))].sort(), page.body.innerText.includes('onerror')])"></iframe>"""
    )
    shown = in_chromium(reported[0], folder / "frame.html")
    assert '["Baselines",0,["Error by layer","Heat map of errors","Histogram of errors"],true]' in shown


def test_verify_writes_junit_and_appends_to_the_step_summary(repo, tmp_path):
    (summary := tmp_path / "summary").write_text("Earlier.\n")
    repo.scale("a", 3)
    repo.fixture("c", "raise ValueError('\\0')").fixture("d", "return 1", "platforms=['mps'], image='none'")
    repo.kit(
        "verify",
        "--junit",
        "../junit.xml",
        "--html",
        "../page.html",
        env={"GITHUB_STEP_SUMMARY": str(summary)},
        code=1,
    )
    assert summary.read_text().startswith(
        "Earlier.\n### Baselines: 1 error, 1 changed, 1 unchanged, 1 unmeasured"
    )
    cases = {
        case.get("name"): case[0].tag for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    }
    assert cases == {
        A: "failure",
        B: "system-out",
        "cpu/c/default": "error",
        "mps/d/default": "skipped",
        "problem 1": "error",
    }


def on_a_terminal(repo, *arguments, **variables):
    ours, theirs = pty.openpty()
    env = repo.env | {"TERM": "xterm", **variables}
    with subprocess.Popen(
        ["baselinekit", *arguments], cwd=repo.path, env=env, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # So Linux says that the other end is closed.
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    assert process.returncode == 0, shown
    return shown


@pytest.mark.parametrize("colour", [True, False])
def test_a_terminal_gets_a_progress_bar_and_colour_unless_it_declines(repo, colour):
    shown = on_a_terminal(repo, "verify", NO_COLOR="" if colour else "1")
    assert b"Measuring" in shown
    assert (b"\x1b[32munchanged" in shown) == colour


@pytest.mark.parametrize(
    ("arguments", "last"), [(["bench"], b"Timing 2/2"), (["coverage", "--mutate", "1"], b"Trying edits 1/1")]
)
def test_commands_that_count_other_things_than_jobs_show_progress_too(repo, arguments, last):
    assert last in on_a_terminal(repo, *arguments)


def test_a_log_gets_a_line_of_progress_now_and_then_with_the_time_left_and_the_slowest_test(
    monkeypatch, capsys
):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(console, "time", clock)
    for name in ("PRE_COMMIT", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)

    def answers():
        for number, seconds in enumerate([3, 14, 4, 9, 10]):
            clock.now += seconds
            yield MeasureJob(Key(f"cpu/t/{number}"), "t.py"), Measured("", seconds=seconds)

    assert len(list(console.progress(answers(), 30, "Measuring", News().after))) == 5
    assert capsys.readouterr().err == "Measuring 3/30, about 3 min left, the slowest took 14 s: cpu/t/1\n"


@pytest.fixture(scope="module")
def with_long_names():
    functions = [f"normalize_pixel_coordinates_in_{number}_dimensions" for number in range(5)]
    old, new = ("".join(f"def {name}():\n    return {value}\n" for name in functions) for value in (1, 2))
    edit = Edit("library/geometry/transform/image_registration.py", old.encode(), new.encode())
    drifts = (
        Drift("HomographyWarper.precompute_warp_grid#2", False, True, error=0.5, bound=1e-5, index=(0,)),
        Drift("mask", False, True, error=1.0, index=(0,), sketch=True, smallest_visible=0.0),
    )
    folder = "cpu/tests/geometry/transform/test_homography_warper/TestHomographyWarper"
    keys = [Key(f"{folder}/test_translation/float32-align_corners=True-batch_size={n}") for n in range(9)]
    results = tuple(Result(key, Verdict.CHANGED, comparison=Comparison(drifts)) for key in keys)
    groups = triage(results, dict.fromkeys(keys, Measured("")), lambda _: [edit], keys)
    return Outcome(results=results, groups=groups)


def test_long_names_leave_headings_short_and_are_still_given(with_long_names):
    heading, edited, *_ = terminal.report(with_long_names)
    assert heading == "changed    9 keys: after edits to 5 definitions in image_registration.py"
    assert "normalize_pixel_coordinates_in_0_dimensions" in edited
    rendered = MarkdownIt().enable("table").render(markdown.report(with_long_names))
    assert f"<li><strong>changed</strong> {with_long_names.results[0].key}<br>" in rendered
    assert "sketch: sees any change" in rendered


@needs("chromium")
def test_long_names_leave_the_drift_room_on_a_desktop_and_a_phone(with_long_names, tmp_path):
    (tmp_path / "page.html").write_text(page.report(with_long_names, bytes, bytes))
    (tmp_path / "frame.html").write_text(
        """<iframe src="page.html" width="1100"></iframe><iframe src="page.html" width="375"></iframe><script>
        onload = () => document.body.textContent = JSON.stringify([0, 1].map(at => frames[at].document).map(page => [
            page.querySelector('.keys td:nth-child(3)').offsetWidth > 300,
            page.documentElement.scrollWidth <= page.documentElement.clientWidth]))</script>"""
    )
    assert "[[true,true],[true,true]]" in in_chromium(Repo.new(tmp_path / "repo"), tmp_path / "frame.html")


def test_the_markdown_of_a_large_suite_lists_only_the_keys_that_need_a_look():
    results = [Result(Key(f"cpu/t/{n}"), Verdict.UNCHANGED) for n in range(500)]
    results += [Result(Key(f"cpu/z/{verdict}"), verdict) for verdict in (Verdict.NEW, Verdict.UNMEASURED)]
    report = markdown.report(Outcome(results=tuple(results)))
    assert re.findall(r"cpu/\S+", report) == ["cpu/z/new", "cpu/z/unmeasured"]
    assert "And 500 more keys." in report
