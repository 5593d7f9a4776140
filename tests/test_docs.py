"""Runs the Python blocks of the README and the manual. A page's blocks share one namespace and one empty folder."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A block that cannot run by itself, such as a signature, is fenced as "python notest".
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize(
    "page", [path for path, text in PAGES.items() if BLOCK.search(text)], ids=lambda path: path.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, text = {"__name__": "__main__"}, PAGES[page]
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback show the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
