"""A fork server: imports heavy modules once, and runs each script in a new child.

heddle starts it with `python -c`, and talks to it on descriptor 3 in the format of core/channel.h.

  to the server  ["preload", name...]  ->  ["ready"], or ["unsafe", name] if that one opened a GPU
                 ["lane"] + socket     forks a copy that serves the socket
  to a lane      ["attach"] + descriptor, for the next prelude's list ATTACHED
                 ["mounts"] + descriptor, the mount namespace that the next script runs in
                 ["run", folder, prelude, script, argument...] + output pipe
                                       ->  [pid], and when it has ended, [code, signal]

A name to preload is a module's, or the path of a file to run. A prelude is Python source. It may
define `prepare(path, source)`, which returns the code to run, or `run(main)`, which does the rest.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import gc
import importlib
import importlib.machinery
import os
import runpy
import select
import signal
import socket
import struct
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any, NoReturn


# This script stands alone in the user's interpreter, so it cannot import the package's _wire.
def send(channel: socket.socket, *fields: object) -> None:
    parts = (str(field).encode() for field in fields)
    body = b"".join(struct.pack("I", len(part)) + part for part in parts)
    channel.sendall(struct.pack("I", len(body)) + body)


def receive(channel: socket.socket) -> tuple[list[str], int]:
    header, descriptors, _, _ = socket.recv_fds(channel, 4, 1, socket.MSG_WAITALL)
    if not header:
        os._exit(0)
    body = channel.recv(struct.unpack("I", header)[0], socket.MSG_WAITALL)
    fields = []
    while body:
        end = 4 + struct.unpack_from("I", body)[0]
        fields.append(os.fsdecode(body[4:end]))
        body = body[end:]
    return fields, descriptors[0] if descriptors else -1


def holds_a_gpu() -> bool:
    """CUDA cannot be used in the child of a process that has started it."""
    paths = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return any(path.startswith("/dev/nvidia-uvm") for path in paths)


def preload(names: list[str]) -> str | None:
    gc.disable()  # Imports leave little garbage, and looking for it takes a fifth of their time.
    for name in names:
        with contextlib.suppress(BaseException):  # The script will meet the same error.
            (runpy.run_path if name.startswith("/") else importlib.import_module)(name)
        if holds_a_gpu():
            return name
    gc.freeze()  # Or each child's first collection would copy every page.
    gc.enable()
    return None


def execute(path: str, prelude: str, attached: list[int]) -> int:
    """Runs a script as the interpreter would, and returns its exit status."""
    main = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __builtins__=builtins, __cached__=None, __loader__=loader)
    sys.modules["__main__"] = main
    try:
        hooks: dict[str, Any] = {"__name__": "heddle_prelude", "ATTACHED": attached}
        exec(prelude, hooks)
        if "run" in hooks:
            hooks["run"](main)
        elif "prepare" in hooks:
            exec(hooks["prepare"](path, loader.get_data(path)), vars(main))
        else:
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return (leaving.code or 0) & 0xFF
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


@functools.cache
def mount_switch() -> Callable[[int], None]:
    """It is prepared once in a lane, and called in each child."""
    import ctypes

    library = ctypes.CDLL(None, use_errno=True)
    setns, capset = library.setns, library.capset
    version_3, no_capabilities = struct.pack("Ii", 0x20080522, 0), bytes(24)

    def switch(namespace: int) -> None:
        if setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "heddle cannot confine the script")
        os.close(namespace)
        if os.geteuid():  # The server was lent the right to switch, which the script must not have.
            capset(version_3, no_capabilities)

    return switch


def become_script(request: list[str], output: int, attached: list[int], mounts: int) -> NoReturn:
    status = 1
    try:
        _, folder, prelude, script, *arguments = request
        os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        if mounts >= 0:
            mount_switch()(mounts)
        os.chdir(folder)
        os.environ["PWD"] = folder
        sys.argv = [script, *arguments]
        sys.path.insert(0, folder)
        # A new interpreter would not repeat the last one's random numbers.
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].default_generator.seed()
        status = execute(os.path.join(folder, script), prelude, attached)
        if "threading" in sys.modules:
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def await_end(pid: int, channel: socket.socket) -> os.waitid_result | None:
    """Returns None if heddle has gone. The child stays unreaped, so its id stays its own."""
    try:
        notices = [os.pidfd_open(pid)]
    except (AttributeError, OSError):
        notices = []
    try:
        while not (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            watched = [channel.fileno(), *notices]
            if channel.fileno() in select.select(watched, [], [], None if notices else 0.002)[0]:
                return None
        return ended
    finally:
        for notice in notices:
            os.close(notice)


def serve_lane(channel: socket.socket) -> NoReturn:
    pid = 0
    while True:
        attached, mounts = [], -1
        request, output = receive(channel)
        if request[0] == "mounts":
            mount_switch()
            mounts = output
            request, output = receive(channel)
        while request[0] == "attach":
            attached.append(output)
            request, output = receive(channel)
        if pid:
            os.waitpid(pid, 0)
        pid = os.fork()
        if pid == 0:
            channel.close()
            become_script(request, output, attached, mounts)
        for descriptor in {output, mounts, *attached} - {-1}:
            os.close(descriptor)
        with contextlib.suppress(OSError):  # Whichever of the two comes first makes the group.
            os.setpgid(pid, pid)
        try:
            send(channel, pid)
            ended = await_end(pid, channel)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        if ended is None:
            os._exit(0)
        exited = ended.si_code == os.CLD_EXITED
        send(channel, ended.si_status if exited else 0, 0 if exited else ended.si_status)


def serve() -> NoReturn:
    if sys.path[0] == "":
        del sys.path[0]
    channel = socket.socket(fileno=3)
    while True:
        request, descriptor = receive(channel)
        if request[0] == "preload":
            unsafe = preload(request[1:])
            send(channel, *(["unsafe", unsafe] if unsafe else ["ready"]))
        elif os.fork() == 0:
            channel.close()
            serve_lane(socket.socket(fileno=descriptor))
        else:
            os.close(descriptor)


if __name__ == "__main__":
    serve()
