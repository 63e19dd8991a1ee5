"""The user's project: which modules its files are, and what they need of their surroundings."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import capture, references
from ..values import Json, Unsupported
from . import recording
from .output import CREDENTIAL, Output, without_empty

#: Every host gets these.
INHERITED = {"HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}
#: These describe the shell of the import, and would be wrong for a server.
OF_THIS_SHELL = {"PWD", "OLDPWD", "_", "SHLVL", "COLUMNS", "LINES", "COLORTERM", "VIRTUAL_ENV", "PYTHONPATH"}
OF_A_SERVICE = re.compile(f"{CREDENTIAL.pattern}|URL|HOST|ENDPOINT|REGION|PROJECT")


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

    def sources(self) -> list[str]:
        files = (Path(str(module.__file__)) for module in self.own_modules())
        return [importlib.util.decode_source(file.read_bytes()) for file in files]

    def _variables_needed(self) -> set[str]:
        """Those that its code names, that were read as it loaded, or that are named for a package that it imports."""
        nodes = [node for source in self.sources() for node in ast.walk(ast.parse(source))]
        prefixes = {prefix for node in nodes for prefix in _prefixes_of_import(node)}
        of_packages = {name for name in os.environ if name.split("_")[0] in prefixes and OF_A_SERVICE.search(name)}
        named = {name for node in nodes if (name := _variable_read_by(node))} | set(self._settings_fields())
        return named | of_packages | (recording.variables_read & set(os.environ))

    def _settings_fields(self) -> Iterator[str]:
        """`pydantic_settings` reads a copy of the whole environment, so its variables are found by its classes."""
        for module in self.own_modules():
            for kind in vars(module).values():
                if isinstance(kind, type) and any(base.__name__ == "BaseSettings" for base in kind.__mro__[1:]):
                    yield from _variables_of_settings(kind)


def _variables_of_settings(settings: Any) -> Iterator[str]:
    for name, field in getattr(settings, "model_fields", {}).items():
        alias = field.validation_alias
        yield (alias if isinstance(alias, str) else settings.model_config.get("env_prefix", "") + name).upper()


def _prefixes_of_import(node: ast.AST) -> list[str]:
    """`TAVILY` for `tavily` and `langchain_tavily`, whose clients read their variables only when they are made."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    names = [alias.name for alias in node.names]
    if "init_chat_model" in names:
        return ["ANTHROPIC", "OPENAI", "GOOGLE"]
    modules = names if isinstance(node, ast.Import) else [node.module or ""]
    return [re.split(r"[._]", module.removeprefix("langchain_"))[0].upper() for module in modules]


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None


def _variable_read_by(node: ast.AST) -> str | None:
    """The name in `os.environ["NAME"]`, `os.environ.get("NAME")` or `os.getenv("NAME")`."""
    if isinstance(node, ast.Subscript):
        reader, name = node.value, node.slice
    elif isinstance(node, ast.Call) and node.args:
        reader, name = node.func, node.args[0]
    else:
        return None
    is_lookup = ast.unparse(reader).removeprefix("os.") in ("environ", "environ.get", "getenv")
    return name.value if is_lookup and isinstance(name, ast.Constant) and isinstance(name.value, str) else None
