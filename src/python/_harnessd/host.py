"""A host: it loads the config's code once, says what it found, and then runs calls side by side."""

import asyncio
import contextlib
import difflib
import functools
import gc
import inspect
import os
import resource
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import capture, references, sources
from .calls import Call
from .channel import Channel, encode
from .runtime import Runtime
from .tools import Tool
from .values import Json, Unsupported, describe_with_place, jsonable

HOOKS = ("before_agent", "before_model", "after_model", "before_tool", "after_tool", "after_agent")
#: The limit on memory counts the whole stack of each thread, though little of it is used.
STACK_MB = 8
GONE = "It is no longer in the code, which has changed since the server started."


class Host:
    def __init__(self, channel: Channel, request: Json) -> None:
        self._channel = channel
        self._longest_line: int = request["longest_line"]
        self._max_memory_mb: int = request["max_memory_mb"]
        self._threads = ThreadPoolExecutor(request["most_calls"])
        self._tools: dict[tuple[str, str], Tool] = {}
        self._hooks: dict[tuple[str, str], Callable[[Json], Any]] = {}
        self._calls: dict[int, Call] = {}

    def load_tools(self, reference: str) -> Json:
        tools, own_names = references.tools(reference)
        self._tools |= {(reference, tool.name): tool for tool in tools}
        facts = ("name", "description", "parameters", "takes_runtime", "takes_state")
        described = [{fact: jsonable(getattr(tool, fact)) for fact in facts} for tool in tools]
        return {"tools": described, "own_names": own_names}

    def load_hooks(self, name: str) -> list[str]:
        module = references.module(name)
        hooks = {hook: getattr(module, hook) for hook in HOOKS if hasattr(module, hook)}
        for other, value in vars(module).items():
            meant = difflib.get_close_matches(other, set(HOOKS) - set(hooks), 1, cutoff=0.88)
            if meant and callable(value) and other not in HOOKS and not other.startswith("_"):
                raise Unsupported(f"`{other}` is no hook; name it `{meant[0]}`, or start its name with `_`")
        for hook, function in hooks.items():
            try:
                inspect.signature(function).bind({})
            except TypeError:
                raise Unsupported(f"`{hook}` must be a function with one parameter, the run") from None
            self._hooks[name, hook] = function
        return list(hooks)

    def serve(self) -> None:
        for order in self._channel:
            number = order["id"]
            if order["kind"] in ("tool", "hook"):
                self._begin(number, order)
            elif (call := self._calls.get(number)) is None:
                continue  # It has ended meanwhile.
            elif order["kind"] == "answer":
                call.answer(order["body"])
            else:
                call.cancel()

    def _begin(self, number: int, order: Json) -> None:
        call = self._calls[number] = Call(number, self._channel, self._longest_line, order["body"].get("secrets", []))
        # A call may take a second thread, with `asyncio.to_thread`.
        _limit_memory(self._max_memory_mb + STACK_MB * (threading.active_count() + 2 * len(self._calls)))
        try:
            self._threads.submit(self._run, number, order)
        except RuntimeError as error:
            # It is queued all the same, and must not run once a thread is free.
            call.cancel()
            call.fail(f"It did not run: {error}.")

    def _run(self, number: int, order: Json) -> None:
        call = self._calls[number]
        run = self._run_tool if order["kind"] == "tool" else self._run_hook
        run(call, order["body"])
        del self._calls[number]

    def _run_tool(self, call: Call, order: Json) -> None:
        tool, runtime = self._tools.get((order["reference"], order["name"])), Runtime.of(order, call)
        if tool is None:
            return call.fail(GONE)
        call.run(lambda: tool.call(order, runtime), lambda returned: tool.result(returned, runtime), tool.is_async)

    def _run_hook(self, call: Call, order: Json) -> None:
        hook = self._hooks.get((order["module"], order["name"]))
        if hook is None:
            return call.fail(GONE)
        call.run(lambda: hook(order["input"]), jsonable, inspect.iscoroutinefunction(hook))


def _each_alone(load: Callable[[str], Any], names: list[str]) -> Json:
    """So that all the faults are reported at once."""
    outcomes = {}
    for name in names:
        try:
            outcomes[name] = {"Ok": load(name)}
        except BaseException as error:
            if not isinstance(error, Unsupported):
                traceback.print_exc()
            outcomes[name] = {"Err": describe_with_place(error)}
    return outcomes


@functools.lru_cache(maxsize=1)
def _limit_memory(megabytes: int) -> None:
    """Does nothing if that was the last limit. Not every system has one, and an operator's own may be lower."""
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def _die_before_the_server() -> None:
    """For when the whole machine runs out of memory."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _keep_looping() -> None:
    while True:
        # A task that a tool has started may raise `SystemExit`.
        with contextlib.suppress(BaseException):
            references.loop.run_forever()


def main(request: Json) -> None:
    channel = Channel()
    _limit_memory(request["max_memory_mb"])
    _die_before_the_server()
    threading.stack_size(STACK_MB << 20)
    sources.add_folders(request["path"])
    asyncio.set_event_loop(references.loop)
    # The default has a few threads for each core, and LangChain runs much on it.
    references.loop.set_default_executor(ThreadPoolExecutor(request["most_calls"]))
    host = Host(channel, request)
    with capture.capturing():
        tools = _each_alone(host.load_tools, request["tools"])
        hooks = _each_alone(host.load_hooks, request["hooks"])
    # What was loaded stays, so the collector need not walk it between calls.
    gc.freeze()
    channel.send(encode({"tools": tools, "hooks": hooks}))
    threading.Thread(target=_keep_looping, daemon=True).start()
    try:
        host.serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # The usual way out would wait for the threads.
