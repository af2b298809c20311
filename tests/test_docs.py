import re

import pytest

from tests.support import CHECKOUT

PAGES = sorted(CHECKOUT.glob("docs/*.md"))
BLOCK = re.compile(r"(?ms)(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.stem
)
def test_the_examples_run(page, request):
    repo = request.getfixturevalue("empty" if page.stem == "getting-started" else "repo")
    for path, language, text in BLOCK.findall(page.read_text()):
        named = re.match(r"# (\S+\.(?:py|toml))\n", text)
        if path or named:
            repo.write({path or named[1]: text})
        elif language == "python":
            repo.run("python", "-c", text)
        elif language == "console":
            for line in text.splitlines():
                repo.run("bash", "-c", line.removeprefix("$ "), code=int(line.endswith("# fails")))


@pytest.mark.parametrize("page", [*PAGES, *CHECKOUT.glob("*.md")], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", path.read_text())
