"""The manual's examples run, its links lead somewhere, and it names every command."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from engine_ext.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PROGRAMS = {page.name: "\n".join(examples(page)) for page in filter(examples, PAGES)} | {
    f"{path.parent.name}-{path.stem}": path.read_text()
    for path in sorted(ROOT.glob("tests/stored/examples/*/*.txt"))  # those of released manuals
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    for folder in ("bpmn", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "example.py").write_text(PROGRAMS[page])
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_in_the_reference_and_takes_json(name):
    assert f"`engine-ext {name}" in (ROOT / "docs" / "reference.md").read_text()
    command = main.get_command(click.Context(main), name)
    assert any("--json" in option.opts for option in command.params)
