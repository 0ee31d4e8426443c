"""How much of a build comes from a remote cache: nginx with WebDAV, on loopback.

Usage: python3 benchmarks/bazel_cache.py [TARGET]

Each build starts from an empty output base, and has no disk cache.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BAZEL = Path(__file__).resolve().parents[1] / "tools/bazel"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{}}
http {{
  access_log off; client_max_body_size 0; client_body_temp_path uploads;
  proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{ listen 127.0.0.1:{port}; root cache; dav_methods PUT; create_full_put_path on; }}
}}
"""


def spawns(log: Path) -> Iterator[dict[str, Any]]:
    text, at = log.read_text().rstrip(), 0
    while at < len(text):
        spawn, at = json.JSONDecoder().raw_decode(text, text.index("{", at))
        yield spawn


def build(name: str, target: str, folder: Path, port: int, silo: str) -> None:
    bazel = [str(BAZEL), f"--output_base={folder / name}"]
    flags = ["--disk_cache=", "--symlink_prefix=/", f"--execution_log_json_file={folder}/log"]
    variables = {"BAZEL_REMOTE_CACHE": f"http://127.0.0.1:{port}", "SILO_NAME": silo}
    start = time.monotonic()
    try:
        subprocess.run([*bazel, "build", *flags, target], env=os.environ | variables, check=True)
        seconds = time.monotonic() - start
    finally:
        subprocess.run([*bazel, "clean", "--expunge", "--symlink_prefix=/"], check=False)
    steps = [one for one in spawns(folder / "log") if one["mnemonic"].startswith(("Cpp", "Cuda"))]
    hits = sum(bool(one.get("cacheHit")) for one in steps)
    print(f"{name}: {hits} of {len(steps)} compile and link actions cached, {seconds:.0f} s")


def await_listening(server: subprocess.Popen[bytes], port: int) -> None:
    """Without a server, the builds would say nothing of the cache."""
    deadline = time.monotonic() + 10
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("heddle: nginx did not start; it needs its WebDAV module")


def main() -> None:
    if not shutil.which("nginx"):
        sys.exit("heddle: this benchmark needs nginx on PATH")
    target = sys.argv[1] if len(sys.argv) > 1 else "//python:wheel"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "nginx.conf").write_text(NGINX.format(port=port))
        with subprocess.Popen(["nginx", "-p", scratch, "-c", "nginx.conf"]) as server:
            try:
                await_listening(server, port)
                for name, silo in (("first", "one"), ("second", "one"), ("other-silo", "two")):
                    build(name, target, folder, port, silo)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
