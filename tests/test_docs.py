"""The manual's Python code runs, its links lead somewhere, and it lists the whole interface."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xpca
from xpca._cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def name(page: Path) -> str:
    return page.relative_to(ROOT).as_posix()


def code_of(page: Path) -> str:
    """The page with all but its ```python blocks blanked, so that line numbers are the page's."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```$)", page.read_text(encoding="utf-8"))
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page).strip()], ids=name)
def test_the_code_runs(page, tmp_path):
    script, folder = tmp_path / f"page-{page.stem}.py", tmp_path / "empty"
    script.write_text(code_of(page), encoding="utf-8")
    folder.mkdir()
    run = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        check=False,
    )
    missing = re.search(r"ModuleNotFoundError: No module named '(?!xpca)(\w+)'", run.stderr)
    if run.returncode and missing and not os.environ.get("CI"):
        pytest.skip(f"{missing[1]} is not installed")
    assert run.returncode == 0, run.stderr


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({name(page)})" not in readme] == []


def unlisted(names, page: str) -> list[str]:
    """The names that appear in none of the page's code spans."""
    prose = re.sub(r"(?s)```.*?```", "", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    words = re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]*)`", prose)))
    return sorted(set(names) - set(words))


@pytest.mark.parametrize(
    ("public", "page"), [(xpca.PCA, "reference.md"), (xpca.KernelPCA, "kernel-pca.md")]
)
def test_every_parameter_method_and_attribute_is_listed(public, page):
    inherited = r"_|[gs]et_(params|metadata_routing|\w+_request)$"
    members = [member for member in dir(public) if not re.match(inherited, member)]
    assert unlisted([*inspect.signature(public).parameters, *members], page) == []


def test_every_name_and_reading_option_is_listed():
    names = [*xpca.__all__, *inspect.signature(xpca.Files).parameters]
    assert unlisted(names, "reference.md") == []


def test_every_command_and_flag_is_listed():
    commands = main.list_commands(None)
    options = [option for each in commands for option in main.get_command(None, each).params]
    flags = [flag for o in options for flag in (*o.opts, *o.secondary_opts) if flag[0] == "-"]
    assert unlisted([*commands, *flags], "command-line.md") == []
