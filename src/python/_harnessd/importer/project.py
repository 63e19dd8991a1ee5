"""The user's project: which modules its files are, and what they need of their surroundings."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from .. import capture, references
from ..values import Json, Unsupported
from . import recording
from .output import CREDENTIAL, Output, without_empty

#: Every host gets these.
INHERITED = {"HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
#: These describe the shell of the import, and would be wrong for a server.
OF_THIS_SHELL = {"PWD", "OLDPWD", "_", "SHLVL", "COLUMNS", "LINES", "COLORTERM", "VIRTUAL_ENV", "PYTHONPATH"}


class Project:
    def __init__(self, path: list[str]) -> None:
        self._path: list[str] = []
        for folder in [*path, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]:
            self._add(Path(folder))

    def _add(self, folder: Path, first: bool = False) -> None:
        absolute, place = os.path.abspath(folder), 0 if first else len(self._path)
        if absolute not in self._path:
            self._path.insert(place, absolute)
            sys.path.insert(place, absolute)

    def reference(self, target: str) -> str:
        """From `FILE.py:NAME` or `MODULE:NAME`. The name can be left out if the module has one agent."""
        place, _, name = target.partition(":")
        module = self._module_of(Path(place)) if place.endswith(".py") else place
        if name:
            return f"{module}:{name}"
        names = [name for name, it in vars(references.module(module)).items() if isinstance(it, capture.Agent)]
        if len(names) != 1:
            raise Unsupported(f"say which agent, or which function that makes one: `{place}:{(names or ['NAME'])[0]}`")
        return f"{module}:{names[0]}"

    def _module_of(self, file: Path) -> str:
        file = Path(os.path.abspath(file))
        if not file.is_file():
            raise Unsupported(f"there is no file {file}")
        top = file.parent
        while (top / "__init__.py").is_file():
            top = top.parent
        # A script's own folder comes first, as when it is run. But it must not shadow what is already loaded.
        self._add(top, first=not any(self.own_modules()))
        # From further up if the short name is another module's, as with two graphs that are both in an `agent.py`.
        for root in (top, Path.cwd()):
            if file.is_relative_to(root):
                name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
                if _origin(name) == file:
                    return name
        raise Unsupported(f"another module is named `{file.stem}` too; rename {file}")

    def own_modules(self) -> Iterator[ModuleType]:
        for module in list(sys.modules.values()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            if file.endswith(".py") and "/lib/python" not in file and any(map(Path(file).is_relative_to, self._path)):
                yield module

    def options(self, env_file: str | None, output: Output) -> Json:
        """The config's `python`."""
        interpreter = output.path(sys.executable)
        options = {
            "interpreter": interpreter,
            "path": [output.path(folder) for folder in self._path],
            "cwd": output.path(Path.cwd()),
            "env_file": env_file and output.path(env_file),
            "pass_env": sorted(self._variables_needed() - INHERITED - OF_THIS_SHELL),
        }
        return without_empty(options)

    def _variables_needed(self) -> set[str]:
        """Those that its own code names, that were read as it loaded, or that are named for a package that it uses."""
        named = {name for module in self.own_modules() for name in _variables_in(Path(str(module.__file__)))}
        packages = {name.removeprefix("langchain_").upper() for name in list(sys.modules) if "." not in name}
        packages -= {"ANTHROPIC", "OPENAI", "GOOGLE"}  # Deepagents imports these whether or not a tool uses them.
        of_packages = {name for name in os.environ if CREDENTIAL.search(name) and name.split("_")[0] in packages}
        return named | of_packages | (recording.variables_read & set(os.environ))


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None


def _variables_in(file: Path) -> Iterator[str]:
    """The names in `os.environ["NAME"]`, `os.environ.get("NAME")` and `os.getenv("NAME")`."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Subscript):
            reader, name = node.value, node.slice
        elif isinstance(node, ast.Call) and node.args:
            reader, name = node.func, node.args[0]
        else:
            continue
        is_lookup = ast.unparse(reader).removeprefix("os.") in ("environ", "environ.get", "getenv")
        if is_lookup and isinstance(name, ast.Constant) and isinstance(name.value, str):
            yield name.value
