import re
import shutil
import subprocess

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def transcripts(page):
    """Each command of its console blocks, with the lines that are shown after it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S)
    for step in "".join(blocks).split("$ ")[1:]:
        command, *shown = step.splitlines()
        yield command, [line.strip() for line in shown if line.strip()]


@pytest.mark.parametrize("page", [p for p in PAGES if any(transcripts(p))], ids=lambda p: p.name)
def test_commands_print_what_is_shown(work, page):
    shutil.copytree(ROOT / "examples", work.folder / "examples")
    shutil.copytree(ROOT / "examples/tutorial", work.folder, dirs_exist_ok=True)
    for command, shown in transcripts(page):
        run = subprocess.run(
            command.replace("tools/run ", "heddle "),
            shell=True,
            cwd=work.folder,
            env=work.environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert run.returncode == any(line.startswith("FAIL") for line in shown), run.stderr
        for line in shown:
            # A column is as wide as its longest label, and rows come and go with a time budget.
            parts = (" +".join(map(re.escape, part.split())) for part in line.split("..."))
            pattern = ".*".join(parts)
            assert re.search(pattern, run.stdout), f"{command} did not print {line}:\n{run.stdout}"


def test_links_between_pages_lead_somewhere():
    checked = 0
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w/.]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.M)
            assert anchor in ["", *(one.lower().replace(" ", "-") for one in headings)], page
            checked += 1
    assert checked > len(PAGES)
