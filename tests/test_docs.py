"""The manual is run as it is written: each page's blocks in order, in a fresh process.

That covers its ```python blocks, and the lines of its shell blocks that run or inspect a model.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import zrt
from zrt.cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(zrt (?:run|inspect|--version)(?:.*\\\n)*.*)", re.MULTILINE)
SHELLS = ("sh", "bash", "console")
EXTRAS = {"ray": "RayCluster(", "tensorflow": "import tensorflow", "torch": "zrt.torch"}


def script_of(page):
    """Each block is on the same lines as in the page, for the sake of tracebacks."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n"))
        if block[1] == "python":
            script += block[2]
        elif block[1] in SHELLS:
            for line in COMMAND.findall(block[2]):
                command = ["bash", "-eo", "pipefail", "-c", f'"$0" -m {line}', sys.executable]
                script += f"__import__('subprocess').run({command!r}, check=True)\n"
    return script


def case_of(page):
    quick = page.name in ("README.md", "tutorial.md", "executor.md")
    return pytest.param(page, id=page.name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("page", [case_of(page) for page in PAGES if script_of(page).strip()])
def test_the_code_runs(page, tmp_path):
    script = script_of(page)
    for module, sign in EXTRAS.items():
        if sign in script and not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(script)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in links_of(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_api_page_names_all_that_is_public():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in zrt.__all__ if not re.search(rf"\bzrt\.{name}\b", text)] == []
    classes = (
        zrt.Session,
        zrt.Executor,
        zrt.LocalCluster,
        zrt.Graph,
        zrt.FIFOQueue,
        zrt.eager.Context,
    )
    members = [name for kind in classes for name in vars(kind) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"\.{name}\b", text)] == []


def test_the_command_line_page_names_every_option():
    text = (ROOT / "docs/cli.md").read_text()
    commands = [cli.get_command(None, name) for name in ("run", "inspect")]
    options = [option for command in commands for p in command.params for option in p.opts]
    assert [option for option in options if option[0] == "-" and f"`{option}" not in text] == []
