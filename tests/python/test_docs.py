import re
import shlex
import shutil
import subprocess

import pytest
import surface
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# How a line begins that reports a fault.
FAULTS = ("FAIL", "heddle: deadlock", "Diagnosis: degraded")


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
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert run.returncode == any(line.startswith(FAULTS) for line in shown), run.stdout
        for line in shown:
            # A column is as wide as its longest label, and rows come and go with a time budget.
            parts = (" +".join(map(re.escape, part.split())) for part in line.split("..."))
            pattern = ".*".join(parts)
            assert re.search(pattern, run.stdout), f"{command} did not print {line}:\n{run.stdout}"


def recipes(work):
    """The words of each call of heddle in the pages, and in the examples of --help."""
    texts = [surface.output(work.folder, f"{command} --help") for command in surface.COMMANDS]
    for page in PAGES:
        texts += re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.M | re.S)
    lines = "\n".join(texts).replace("\\\n", "")
    for line in re.findall(
        r"(?:^ *|\| |mpirun -np \d+ )heddle ([a-z]+ .*?)(?: \| |$)", lines, re.M
    ):
        yield shlex.split(line, comments=True)


def test_the_program_takes_the_arguments_of_every_recipe(work):
    checked = 0
    for words in recipes(work):
        # An output that cannot be written stops the command once its arguments have been read.
        after = 2 if " ".join(words[:2]) in surface.COMMANDS else 1
        if "--json" in words:
            del words[words.index("--json") : words.index("--json") + 2]
        with work.start(*words[:after], "--json", "missing/report.json", *words[after:]) as process:
            _, err = process.communicate(timeout=60)
        assert process.returncode == 2 and "missing/report.json" in err, f"{words}: {err}"
        checked += 1
    assert checked > len(PAGES)


def test_links_between_pages_lead_somewhere():
    checked = 0
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w/.]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.M)
            assert anchor in ["", *(one.lower().replace(" ", "-") for one in headings)], page
            checked += 1
    assert checked > len(PAGES)
