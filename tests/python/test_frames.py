"""The rule for which frame is the user's. heddle/pyhost/stacks_test.cc has the same cases."""

import json
import os
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from heddle._frames import Origin

from heddle import _frames

TABLE = (ROOT / "heddle/pyhost/frame_origins.txt").read_text().splitlines()


@pytest.mark.parametrize("row", [row for row in TABLE if not row.startswith("#")])
def test_origins_follow_the_table_that_cpp_is_tested_on_too(row):
    origin, _, file = row.partition(" ")
    assert _frames.origin_by_path(file) is Origin[origin.upper()]


def test_the_site_is_the_innermost_of_the_users_and_otherwise_of_a_librarys():
    runtime = ("/usr/lib/python3.11/runpy.py", 1)
    outer_library = ("/venv/site-packages/trainer/loop.py", 2)
    inner_library = ("/venv/site-packages/trainer/step.py", 3)
    mixed = [runtime, inner_library, ("model.py", 5), outer_library, ("train.py", 4), runtime]
    assert _frames.user_site(mixed) == "model.py:5"
    installed = [runtime, inner_library, outer_library, runtime]
    assert _frames.user_site(installed) == "/venv/site-packages/trainer/step.py:3"
    assert _frames.user_site([runtime]) == ""


def test_this_interpreters_own_folders_are_runtime():
    for module in (os, torch, _frames):
        assert _frames.origin_of(module.__file__) is Origin.RUNTIME


def test_an_exception_in_the_standard_library_is_placed_at_its_caller():
    with pytest.raises(json.JSONDecodeError) as caught:
        exec(compile("\njson.loads('{')", "/job/train.py", "exec"))
    assert _frames.site_of_exception(caught.value) == "/job/train.py:2"


def test_an_installed_package_can_be_made_the_users_without_torch():
    script = """if True:
        import sys
        from heddle._frames import Origin, add_user_folder, origin_of
        assert origin_of("/venv/site-packages/trainer/loop.py") is Origin.LIBRARY
        add_user_folder("/venv/site-packages/trainer")
        assert origin_of("/venv/site-packages/trainer/loop.py") is Origin.USER
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
