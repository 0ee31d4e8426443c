import hashlib
import importlib.util
import json
import shutil
import sys

import pytest
from conftest import ROOT


def load(path):
    spec = importlib.util.spec_from_file_location(path.replace("/", "_"), ROOT / f"{path}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


flags, fetch, lcov = map(load, ("bazel/flags", "tools/fetch", "bazel/lcov"))
BUCKET = "--remote_cache=https://storage.googleapis.com/bucket"


def bazel(line, settings="", **environment):
    return " ".join(
        flags.complete(flags.Invocation.parse(line.split()), environment, settings).words()
    )


def test_the_remote_cache_is_off_until_it_is_asked_for():
    assert bazel("build //...", SILO_NAME="a") == "build //..."
    assert bazel("build //...", BAZEL_REMOTE_CACHE="0") == "build //..."
    assert bazel("shutdown", BAZEL_REMOTE_CACHE="http://cache") == "shutdown"
    assert bazel("run x -- --config=remote_cache") == "run x -- --config=remote_cache"


@pytest.mark.parametrize("address", ["http://cache:9090", "grpcs://cache"])
def test_another_cache_gets_the_silo_and_no_credentials(address):
    variables = {"BAZEL_REMOTE_CACHE": address, "SILO_NAME": "a", "GCLOUD_SERVICE_KEY_FILE": "/k"}
    assert bazel("--output_base out test x", **variables) == (
        f"--output_base out test --config=remote_cache --remote_cache={address} "
        "--remote_default_exec_properties=cache-silo-key=a x"
    )


def test_a_bucket_gets_default_credentials_or_the_key():
    start = f"build --config=remote_cache {BUCKET}"
    bucket = {"BAZEL_REMOTE_CACHE": "gs://bucket"}
    assert bazel("build", **bucket) == f"{start} --google_default_credentials"
    assert (
        bazel("build", **bucket, GCLOUD_SERVICE_KEY_FILE="/k") == f"{start} --google_credentials=/k"
    )
    assert bazel("build --google_credentials=k", **bucket) == f"{start} --google_credentials=k"
    assert (
        bazel("build", f"build:remote_cache {BUCKET}", BAZEL_REMOTE_CACHE="1")
        == "build --config=remote_cache --google_default_credentials"
    )


@pytest.mark.parametrize(
    ("line", "address", "cause"),
    [
        ("build --config remote_cache", "", "no remote cache is named"),
        ("build", "1", "no remote cache is named"),
        ("build", "cache:80", "must be 1, or begin with"),
        ("build --override_repository=tourch=/", "", "no repository tourch"),
        ("build --override_repository=torch=/no/such", "", "is no folder"),
    ],
)
def test_bad_settings_are_refused(line, address, cause):
    with pytest.raises(flags.UsageError, match=cause):
        bazel(line, BAZEL_REMOTE_CACHE=address)


def test_an_override_reaches_its_repository(tmp_path):
    assert (
        bazel(f"query --override_repository fmt={tmp_path} x")
        == f"query --repo_env=HEDDLE_REPOSITORY_fmt={tmp_path} x"
    )


def test_an_archive_is_checked_unpacked_and_patched(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "ARCHIVES", tmp_path / "archives")
    (tmp_path / "lib-1").mkdir()
    (tmp_path / "lib-1/a.c").write_text("old\n")
    (tmp_path / "p").write_text("--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-old\n+new\n")
    shutil.make_archive(tmp_path / "lib", "gztar", tmp_path, "lib-1")
    archive = tmp_path / "lib.tar.gz"
    pin = {"url": archive.as_uri(), "file": archive.name, "patches": [tmp_path / "p"]}
    with pytest.raises(fetch.FetchError, match="has SHA-256"):
        fetch.fetch(pin | {"sha256": "0"}, tmp_path / "out")
    assert not list((tmp_path / "archives").iterdir())

    pin["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    fetch.fetch(pin, tmp_path / "out")
    assert (tmp_path / "out/a.c").read_text() == "new\n"
    archive.unlink()
    fetch.fetch(pin | {"patches": []}, tmp_path / "out")
    assert (tmp_path / "out/a.c").read_text() == "old\n"
    with pytest.raises(fetch.FetchError, match="in the way"):
        fetch.fetch(pin, tmp_path / "lib-1")


@pytest.fixture
def header_pin(tmp_path, monkeypatch):
    """A pin that keeps one header of an archive, which has another of that name further down."""
    monkeypatch.setattr(fetch, "ARCHIVES", tmp_path / "archives")
    (tmp_path / "lib-1/tests").mkdir(parents=True)
    (tmp_path / "lib-1/a.h").write_text("upstream\n")
    (tmp_path / "lib-1/tests/a.h").write_text("a test's\n")
    shutil.make_archive(tmp_path / "lib", "gztar", tmp_path, "lib-1")
    archive = tmp_path / "lib.tar.gz"
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    return {"url": archive.as_uri(), "file": archive.name, "sha256": sha256, "keep": ["a.h"]}


def test_a_pin_can_keep_single_files(tmp_path, header_pin):
    fetch.fetch(header_pin, tmp_path / "out")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {".pinned", "a.h"}
    assert (tmp_path / "out/a.h").read_text() == "upstream\n"
    with pytest.raises(fetch.FetchError, match="has no b.h"):
        fetch.fetch(header_pin | {"keep": ["b.h"]}, tmp_path / "out")


def test_the_url_stands_in_for_apt_with_a_notice(tmp_path, header_pin, monkeypatch, capsys):
    apt = tmp_path / "bin/apt-get"
    apt.parent.mkdir()
    apt.write_text("#!/bin/sh\necho no such package >&2; exit 100\n")
    apt.chmod(0o755)
    monkeypatch.setenv("PATH", str(apt.parent))
    fetch.fetch(header_pin | {"debian": ["liba-dev"]}, tmp_path / "out")
    assert (tmp_path / "out/a.h").read_text() == "upstream\n"
    assert "apt failed (no such package)" in capsys.readouterr().err


def test_coverage_adds_up_the_library_alone():
    counts = [("heddle/a.cc", 1, 2), ("heddle/a.cc", 2, 0), ("heddle/a.cc", 1, 3)]
    counts += [("/usr/include/vector", 1, 1), ("heddle/testing/b.cc", 1, 1)]
    assert lcov.format_lcov(counts) == "SF:heddle/a.cc\nDA:1,5\nDA:2,0\nLH:1\nLF:2\nend_of_record\n"


def test_each_dependency_that_ships_has_its_licence_notice():
    shipped = set(json.loads((ROOT / "tools/pins.json").read_text())) - {"GTest"}
    assert shipped - {file.stem for file in (ROOT / "licenses").iterdir()} == set()
