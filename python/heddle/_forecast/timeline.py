"""Cuts a rank's work into spans on its streams, with the events and collectives between them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from heddle import _torch_internals
from heddle._forecast.meter import Meter

# A stream's id, a word, and its fields. heddle/forecast/trace.cc reads them.
Entry = list[Any]


def _is_the_steps_thread() -> bool:
    """The main one, or one of autograd's, which Python has not started."""
    thread = threading.current_thread()
    return thread is threading.main_thread() or thread.name.startswith("Dummy-")


class Timeline:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._entries: list[Entry] = []
        self._open: tuple[Any, Any] | None = None  # The current span's stream and first mark.
        self._events = itertools.count()

    def new_event(self) -> int:
        return next(self._events)

    def add(self, word: str, *fields: Any, stream: Any = None) -> None:
        self._entries.append([(stream or torch.cuda.current_stream()).stream_id, word, *fields])

    @contextlib.contextmanager
    def cutting(self) -> Iterator[list[Entry]]:
        """Gives all since the last cut, while it is paused. There is no span before the first."""
        with self.paused():
            entries, self._entries = self._entries, []
            yield entries
        if not self._open:
            self._begin()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What the GPU does or waits for in here is not the job's work."""
        if not self._open or not _is_the_steps_thread() or torch.cuda.is_current_stream_capturing():
            yield
            return
        (stream, start), self._open = self._open, None
        self.add("span", start, self._meter.mark(stream), stream=stream)
        try:
            yield
        finally:
            self._begin()

    def _begin(self) -> None:
        stream = torch.cuda.current_stream()
        self._open = stream, self._meter.mark(stream)

    def with_work(self, steps: list[list[Entry]]) -> list[list[Entry]]:
        """Replaces each span by what was done in it."""
        work_between = self._meter.work_between()

        def expand(entry: Entry) -> list[Entry]:
            if entry[1] != "span":
                return [entry]
            return [[entry[0], *work] for work in work_between(*entry[2:])]

        return [[one for entry in step for one in expand(entry)] for step in steps]

    def watch_streams(self) -> None:
        def between_spans(original: Any, note: Callable[..., None] | None = None) -> Any:
            @functools.wraps(original)
            def run(*given: Any, **names: Any) -> Any:
                if torch.compiler.is_compiling():
                    return original(*given, **names)
                with self.paused():
                    if note:
                        note(*given, **names)
                    return original(*given, **names)

            return run

        def record(event: Any, stream: Any = None) -> None:
            event.heddle_number = self.new_event()
            self.add("record", event.heddle_number, stream=stream)

        def wait(event: Any, stream: Any = None) -> None:
            if hasattr(event, "heddle_number"):
                self.add("wait", event.heddle_number, stream=stream)

        event, stream = torch.cuda.Event, torch.cuda.Stream
        event.record, event.wait = (
            between_spans(event.record, record),
            between_spans(event.wait, wait),
        )
        for owner, name in (
            (stream, "__enter__"),
            (stream, "__exit__"),
            (torch.accelerator, "set_stream"),
        ):
            setattr(owner, name, between_spans(getattr(owner, name)))
        _torch_internals.SET_STREAM.replace(between_spans(_torch_internals.SET_STREAM.get()))
        synchronize = _torch_internals.SYNCHRONIZE
        synchronize.replace(between_spans(synchronize.get(), lambda: self.add("synchronize")))
