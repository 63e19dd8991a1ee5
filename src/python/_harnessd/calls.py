"""One call in flight: on a thread or on the event loop, until it answers or the server cancels it."""

import asyncio
import ctypes
import inspect
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from .channel import Channel, encode
from .references import loop
from .values import Json, describe, without_inputs

LONGEST_ERROR = 16_000


class Cancelled(BaseException):
    """Raised in a call that nobody waits for any more."""


class Call:
    def __init__(self, number: int, channel: Channel, longest_line: int, secrets: list[str]) -> None:
        self._number = number
        self._channel = channel
        self._longest_line = longest_line
        self._secrets = secrets
        self._answers: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._asking = threading.Lock()
        #: Guards the three below, so that a cancel never hits a thread that has gone on to other work.
        self._state = threading.Lock()
        self._is_cancelled = False
        self._thread: int | None = None
        self._task: asyncio.Task[Any] | None = None

    def run(self, begin: Callable[[], Any], finish: Callable[[Any], Any], is_async: bool) -> None:
        """Blocks until the server has been told the outcome. `finish` makes that from what `begin` gives."""
        try:
            returned = self._on_loop(begin) if is_async else self._on_this_thread(begin)
            if inspect.isawaitable(returned):
                returned = self._on_loop(lambda: returned)
            self.tell({"returned": finish(returned)}, is_last=True)
        except BaseException as error:
            if not self._is_cancelled:
                self._log_traceback()
            self.fail(describe(error)[:LONGEST_ERROR])

    def _log_traceback(self) -> None:
        """An HTTP library's error repeats the URL, with any key in it."""
        text = without_inputs(traceback.format_exc())
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        print(text, file=sys.stderr)

    def _on_this_thread(self, work: Callable[[], Any]) -> Any:
        try:
            with self._state:
                self._stop_if_cancelled()
                self._thread = threading.get_ident()
            return work()
        finally:
            with self._state:
                self._thread = None

    def _on_loop(self, work: Callable[[], Awaitable[Any]]) -> Any:
        outcome: Future[Any] = Future()

        async def guarded() -> None:
            # A `SystemExit` that left a task would stop the loop.
            try:
                with self._state:
                    self._stop_if_cancelled()
                    self._task = asyncio.current_task()
                outcome.set_result(await work())
            except BaseException as error:
                outcome.set_exception(error)

        asyncio.run_coroutine_threadsafe(guarded(), loop)
        return outcome.result()

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise Cancelled

    def cancel(self) -> None:
        """A thread that is blocked stops when it next runs Python. If that takes long, the server ends the host."""
        with self._state:
            self._is_cancelled = True
            if self._task is not None:
                loop.call_soon_threadsafe(self._task.cancel)
            if self._thread is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(Cancelled))
        self.answer(None)

    def fail(self, cause: str) -> None:
        self.tell({"raised": cause}, is_last=True)

    def tell(self, message: Json, is_last: bool = False) -> None:
        line = encode({"id": self._number, "says": message, "is_last": is_last})
        if len(line) > self._longest_line:
            raise ValueError(f"the server takes at most {self._longest_line >> 20} MiB at once, and this is more")
        self._channel.send(line)

    def ask(self, question: Json) -> Json:
        with self._asking:
            self._stop_if_cancelled()
            self.tell(question)
            answer = self._answers.get()
        if answer is None:
            raise Cancelled
        return answer

    def answer(self, answer: Json | None) -> None:
        self._answers.put(answer)
