"""This process as a rank of `heddle launch`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NoReturn

from heddle import _frames
from heddle._backend.job import Job
from heddle._launch.link import Link, await_launcher
from heddle._launch.settings import Settings


class Rank(Job):
    has_launcher = True

    def __init__(self, link: Link, settings: Settings) -> None:
        self.send = link.send
        self.scratch = settings.scratch
        self.failure = ""  # How the script failed, once it has.
        self.at_end: list[Callable[[], None]] = []
        self.timeout, self.checks_finite = settings.timeout, "nan" in settings.checks
        self.on_join = lambda: self.send("joined")
        if settings.logs_calls:
            self.on_call = lambda *fields: self.send("call", *fields)
        stack_file = os.path.join(settings.scratch, f"stack{settings.rank}")
        super().__init__(settings.board, settings.ranks, settings.rank, stack_file, settings.strict)

    def report_value(
        self,
        topic: str,
        ranks: int,
        kind: str,
        headline: str,
        value: str,
        *,
        is_always_fault: bool = False,
    ) -> None:
        """The launcher compares it with what up to `ranks` ranks report on the same topic."""
        site = _frames.current_site()
        self.send("sample", topic, ranks, kind, headline, value, site, int(is_always_fault))

    def report_coincidence(
        self, topic: str, ranks: int, kind: str, headline: str, value: str
    ) -> None:
        """A warning if as many as `ranks` report the same value on the same topic."""
        if ranks > 1:
            site = _frames.current_site()
            self.send("coincidence", f"{topic} {value}", ranks, kind, headline, value, site, 0)

    def suspect(self, kind: str, headline: str, what: str) -> None:
        self.send("suspicion", kind, headline, what, _frames.current_site())

    def warn(self, message: bytes, packed: bytes) -> None:
        self.send("warning", packed)

    def stop(self, fault: str) -> NoReturn:
        await_launcher()
