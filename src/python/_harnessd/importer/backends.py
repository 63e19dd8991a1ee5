"""From deepagents' backends to `backend`, and from paths in them to the agent's paths."""

import inspect
import os
import posixpath
import re
from pathlib import Path
from typing import Any

from ..values import Json, jsonable
from .output import CREDENTIAL, Output, Variable, without_empty
from .recording import arguments_of

LONGEST_SETTING = 12

#: What the server calls the parts of a runtime that a namespace may be made from.
PLACEHOLDERS = {
    "server_info.user.identity": "user",
    "server_info.assistant_id": "assistant_id",
    "server_info.graph_id": "agent",
    "execution_info.thread_id": "thread_id",
    "execution_info.run_id": "run_id",
    "config.configurable.thread_id": "thread_id",
}


class Probe:
    """Stands for a runtime, and notes which of its parts a function takes."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Probe":
        if name.startswith("_"):
            raise AttributeError(name)
        return Probe(*self._path, name)

    def __getitem__(self, name: str) -> "Probe":
        return Probe(*self._path, name)

    def get(self, name: str, default: object = None) -> "Probe":
        return self[name]

    def __str__(self) -> str:
        path = ".".join(self._path).removeprefix("runtime.")
        return "{" + (path if re.fullmatch(r"context\.\w+", path) else PLACEHOLDERS[path]) + "}"


def convert(backend: Any, output: Output) -> Json:
    """Empty for the default, which is the thread's state."""
    if inspect.isroutine(backend) or inspect.isclass(backend):
        factory: Any = backend  # The form that older releases of deepagents take.
        backend = factory(Probe())
    kind, arguments = type(backend).__name__, arguments_of(backend)
    if backend is None or kind == "StateBackend":
        return {}
    if kind == "CompositeBackend":
        routes = {prefix: convert(route, output) or {"type": "state"} for prefix, route in backend.routes.items()}
        more = without_empty({"routes": routes, "artifacts_root": arguments.get("artifacts_root")})
        return convert(backend.default, output) | more
    if kind == "StoreBackend":
        return _store(arguments.get("namespace"), output)
    if kind in ("FilesystemBackend", "LocalShellBackend"):
        return _directory(backend, arguments, output)
    instead = "Use `backend: {type: sandbox}` to run commands, or `store` to keep files. Until then they are in state."
    output.note(f"The backend `{kind}`", instead)
    return {}


def _directory(backend: Any, arguments: Json, output: Output) -> Json:
    if not backend.virtual_mode:
        instead = f"The agent sees `{backend.cwd}` as `/`, and nothing outside it. Add `routes` for other folders."
        output.note("`virtual_mode=False`", instead)
    if not Path(backend.cwd).is_dir():
        output.note(f"The folder `{backend.cwd}` does not exist", "Make it: the server does not.")
    options = {name: arguments.get(name) for name in ("max_file_size_mb", "timeout", "max_output_bytes", "inherit_env")}
    env = arguments.get("env") or {}
    if env.items() >= os.environ.items():
        options["inherit_env"], env = True, dict(env.items() - os.environ.items())
    options["env"] = {name: _shell_variable(name, value, output) for name, value in sorted(env.items())}
    kind = "local_shell" if type(backend).__name__ == "LocalShellBackend" else "filesystem"
    return {"type": kind, "root_dir": output.path(backend.cwd), **without_empty(options)}


def _shell_variable(name: str, value: str, output: Output) -> str:
    """No name tells a token from a setting, so only a short value or a path is written."""
    if value == os.environ.get(name):
        return Variable.named(name)
    is_harmless = (len(value) <= LONGEST_SETTING or value.startswith(("/", "."))) and not CREDENTIAL.search(name)
    return value if is_harmless else output.secret(value, f"The shell's `{name}`", name)


def _store(namespace_of: Any, output: Output) -> Json:
    try:
        namespace = [str(part) for part in namespace_of(Probe())] if namespace_of else ["filesystem"]
    except Exception:
        namespace = ["filesystem"]
        instead = (
            "Set `namespace`, whose parts may hold `{user}`, `{assistant_id}` or `{claims.NAME}`. "
            "A client chooses `{context.FIELD}`, so that keeps nobody apart in a shared store."
        )
        output.note("The function that makes a store's namespace", instead)
    if not re.search(r"\{(user|thread_id|run_id|context\.user\w*)\}", "".join(namespace)):
        output.note(
            f"All users sharing the files of the store `{'/'.join(namespace)}`",
            "Each user now has their own. Add `shared: true` if they are to see each other's, "
            "with `{claims.NAME}` in the namespace to share within a team.",
        )
    return {"type": "store", "namespace": namespace}


def agent_path(source: Any, backend: Any) -> str:
    """A source of skills or memory, which deepagents takes relative to a folder's root too."""
    path = str(source[0] if isinstance(source, tuple) else source)
    root = getattr(backend, "default", backend)
    if not getattr(root, "virtual_mode", True) and Path(path).is_relative_to(root.cwd):
        path = str(Path(path).relative_to(root.cwd))
    return posixpath.normpath("/" + path.lstrip("/"))


def is_same(one: Any, other: Any) -> bool:
    return one is other or all(it is None or type(it).__name__ == "StateBackend" for it in (one, other))


def permissions(rules: list[Any], backend: Any, output: Output) -> list[Json]:
    """Without `virtual_mode`, rules name the disk's own paths, and have to follow the folder to `/`."""
    converted: list[Json] = jsonable(rules)
    root = getattr(backend, "default", backend)
    if getattr(root, "virtual_mode", True):
        return converted
    kept_as_written = ("/**", *getattr(backend, "routes", {}))
    for rule in converted:
        paths = []
        for pattern in rule["paths"]:
            if Path(pattern).is_relative_to(root.cwd):
                paths.append(agent_path(pattern, backend))
            elif pattern.startswith(kept_as_written):
                paths.append(pattern)
            elif pattern.endswith("/**") and root.cwd.is_relative_to(pattern.removesuffix("/**")):
                paths.append("/**")
            else:
                instead = f"The agent sees only `{root.cwd}`, as `/`. If the rule covered any of that, write it anew."
                output.note(f"The rule to {rule['mode']} `{pattern}`", instead)
        rule["paths"] = paths
    return [rule for rule in converted if rule["paths"]]
