import re

import pytest

from tests.support import CHECKOUT, shows

PAGES = sorted(CHECKOUT.glob("docs/*.md"))
BLOCK = re.compile(r"(?ms)(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_the_page_shows(page, request):
    repo = request.getfixturevalue("empty" if page.stem == "getting-started" else "repo")
    outputs_compared = 0
    for path, language, text in BLOCK.findall(page.read_text()):
        named = re.match(r"# (\S+\.(?:py|toml))\n", text)
        if path or named:
            repo.write({path or named[1]: text})
        elif language == "python":
            repo.run("python", "-c", text)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text):
                printed = repo.run(
                    "bash", "-c", f"exec 2>&1; {command}", code=int(command.endswith("# fails"))
                ).stdout
                if shown:
                    assert shows(shown, printed), f"$ {command}\n{printed}"
                    outputs_compared += 1
    assert outputs_compared


@pytest.mark.parametrize("page", [*PAGES, *CHECKOUT.glob("*.md")], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", path.read_text())
