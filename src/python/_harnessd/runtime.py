"""What a tool's `runtime` parameter is given."""

import base64
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .values import Json, jsonable, to_base64

FILE_ERRORS = {"not_found": FileNotFoundError, "denied": PermissionError}


class Server(Protocol):
    """The server's end of one call."""

    def tell(self, message: Json) -> None: ...

    def ask(self, question: Json) -> Json: ...


class Context(dict[str, Any]):
    """A run's context, whose fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the run's context has no `{name}`") from None


class Files:
    """The agent's files, under its permissions. What a call writes is stored with its result."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def read(self, path: str) -> bytes:
        return base64.b64decode(self._ask("read", path)["base64"])

    def read_text(self, path: str, encoding: str = "utf-8-sig") -> str:
        return self.read(path).decode(encoding)

    def write(self, path: str, data: str | bytes) -> None:
        self._ask("write", path, base64=to_base64(data.encode() if isinstance(data, str) else data))

    def _ask(self, operation: str, path: str, **more: str) -> Json:
        answer = self._server.ask({operation: {"path": posixpath.join("/", path), **more}})
        if "error" in answer:
            raise FILE_ERRORS.get(answer["kind"], OSError)(f"cannot {operation} `{path}`: {answer['error']}")
        return answer


@dataclass
class Runtime:
    user: str
    tenant: str | None
    claims: Json
    thread_id: str
    run_id: str
    tool_call_id: str
    idempotency_key: str
    callback_url: str | None
    context: Any
    emit: Callable[[Any], None]
    files: Files

    @classmethod
    def of(cls, call: Json, server: Server) -> "Runtime":
        run = call["run"]
        return cls(
            user=run["user"],
            tenant=run["tenant"],
            claims=run["claims"],
            thread_id=run["thread_id"],
            run_id=run["run_id"],
            tool_call_id=call["call_id"],
            idempotency_key=call["idempotency_key"],
            callback_url=call["callback_url"],
            context=Context(run["context"]),
            emit=lambda event: server.tell({"emit": jsonable(event)}),
            files=Files(server),
        )
