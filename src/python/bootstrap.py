"""What the server passes to `python -c`. It reads the package from standard input, so nothing has to be installed."""

import sys

# The working folder comes first in the path, where a user's `types.py` would shadow the standard library's.
sys.path[:] = [folder for folder in sys.path if folder]

import importlib  # noqa: E402
import json  # noqa: E402
from importlib.machinery import ModuleSpec  # noqa: E402
from types import ModuleType  # noqa: E402


class Importer:
    """Imports modules from a mapping of file names to sources."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        stem = name.replace(".", "/")
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if file in self.sources:
                return ModuleSpec(name, self, origin=file, is_package=file.endswith("__init__.py"))  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__spec__ and module.__spec__.origin)
        exec(compile(self.sources[file], file, "exec"), vars(module))


if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"harnessd needs Python 3.10 or later, and this is {sys.version.split()[0]}")

start = json.loads(sys.stdin.buffer.readline())
sys.meta_path.insert(0, Importer(start["sources"]))
importlib.import_module(start["main"]).main(start["request"])
