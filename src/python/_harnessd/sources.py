"""Importing the config's own modules from their source.

Python trusts cached bytecode while the source has the same size and the same second, so a reload could miss an edit.
"""

import sys
from importlib import machinery
from pathlib import Path
from types import CodeType

INSTALLED = {"site-packages", "dist-packages"}


class _UncachedLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def add_folders(folders: list[str]) -> None:
    """Puts them first on the path. Packages that are installed below them keep their bytecode."""
    roots = [Path(folder).absolute() for folder in folders]

    def find_in(entry: str) -> machinery.FileFinder:
        folder = Path(entry).absolute()
        is_own = any(root == folder or root in folder.parents for root in roots)
        if not is_own or INSTALLED.intersection(folder.parts) or not folder.is_dir():
            raise ImportError(f"{entry} is not one of the config's folders")
        return machinery.FileFinder(
            entry,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_UncachedLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, find_in)
    sys.path[:0] = folders
    for folder in folders:
        sys.path_importer_cache.pop(folder, None)
