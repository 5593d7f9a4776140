"""Finishes a graph's asynchronous runs, in order, on one thread."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from . import _core


class RunQueue:
    def __init__(self) -> None:
        self.process = os.getpid()
        self._room = threading.Semaphore(_core.max_runs_in_flight)
        self._finisher = ThreadPoolExecutor(1, "mpsnn")

    def submit(self, start: Callable[[], _core.PendingRun], unpack: Callable[[Any], Any]) -> Future[Any]:
        """Blocks while the queue is full."""
        future: Future[Any] = Future()
        # A device may already be reading the sources, so a run cannot be cancelled.
        future.set_running_or_notify_cancel()
        self._room.acquire()
        try:
            self._finisher.submit(self._finish, start(), unpack, future)
        except BaseException:
            self._room.release()
            raise
        return future

    def _finish(self, pending: _core.PendingRun, unpack: Callable[[Any], Any], future: Future[Any]) -> None:
        # Room is made before the future's callbacks run, so that one of them can submit another run.
        try:
            results = pending.wait()
        except Exception as error:
            self._room.release()
            future.set_exception(error)
        else:
            self._room.release()
            future.set_result(unpack(results))
