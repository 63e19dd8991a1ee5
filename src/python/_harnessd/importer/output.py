"""What an import gives: a config, files beside it, and a list of what it could not carry over."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..values import Json, jsonable

CREDENTIAL = re.compile(r"KEY|TOKEN|SECRET|PASSW|AUTH|CREDENTIAL|(^|_)(PAT|DSN)($|_)", re.IGNORECASE)
URL_WITH_CREDENTIAL = re.compile(r"[\w+]+://([^/]*@|.*\?)")
#: A shorter value could be an ordinary word of a prompt.
SHORTEST_SECRET = 8


class Variable(str):
    """`${NAME}`, which the server is to expand. In any other text, those characters are escaped."""

    @classmethod
    def named(cls, name: str, default: str = "") -> "Variable":
        return cls(f"${{{name}:-{default}}}")


class Output:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._secrets: dict[str, str] = {}
        self.config: Json = {"providers": {}, "harness_profiles": {}, "python": {}, "tools": {}, "agents": {}}
        #: All of the project's own code.
        self.source = ""
        self.files: dict[str, str] = {}
        self.notes: list[Json] = []

    def note(self, what: str, instead: str) -> None:
        note = {"what": what, "instead": instead}
        if note not in self.notes:
            self.notes.append(note)

    def path(self, path: str | Path) -> str:
        """As the config names it. What is outside the project keeps its whole path."""
        path = Path(os.path.abspath(path))
        is_near = path.is_relative_to(Path.cwd()) and Path(os.path.commonpath([path, self._folder])).parent.name != ""
        return os.path.relpath(path, self._folder) if is_near else str(path)

    def learn_secrets(self, variables: Mapping[str, object]) -> None:
        for name, value in variables.items():
            if not isinstance(value, str) or len(value) < SHORTEST_SECRET:
                continue
            if CREDENTIAL.search(name) or re.match(r"[\w+]+://[^/]*:[^/]*@", value):
                self._secrets.setdefault(value, variable_name(name))

    def secret(self, value: str, what: str, usual_name: str, default: str = "") -> Variable:
        """The variable that holds a value, or else a new one that the user is asked to set."""
        holders = [name for name, held in os.environ.items() if held == value]
        name = usual_name if usual_name in holders or not holders else holders[0]
        if not holders:
            self.note(f"{what} is in the code, and was not copied", f"Set `{name}` for the server.")
        if len(value) >= SHORTEST_SECRET:
            self._secrets[value] = name
        return Variable.named(name, default)

    def headers(self, headers: Mapping[str, str], owner: str) -> Json:
        """Any of them may be a credential, whatever its name."""
        return {
            name: self.secret(value, f"The header `{name}` of `{owner}`", variable_name(f"{owner}_{name}"))
            for name, value in headers.items()
        }

    def setting(self, name: str, value: Any, owner: str) -> Any:
        """A value of any shape, with variables for whatever in it may be a credential."""
        if isinstance(value, dict):
            is_headers = name.endswith("headers")
            return (
                self.headers(value, owner)
                if is_headers
                else {key: self.setting(key, it, owner) for key, it in value.items()}
            )
        if isinstance(value, list | tuple):
            return [self.setting(name, item, owner) for item in value]
        if isinstance(value, str) and (CREDENTIAL.search(name) or URL_WITH_CREDENTIAL.match(value)):
            return self.secret(value, f"`{name}` of `{owner}`", variable_name(name))
        return value

    def url(self, url: str, owner: str) -> str:
        """An address that came from the environment still does."""
        if URL_WITH_CREDENTIAL.match(url):
            # Were it empty, requests would go to the provider's usual address, with this one's key.
            harmless = re.sub(r"//[^/]*@", "//", url).partition("?")[0]
            return self.secret(url, f"The URL of `{owner}`", variable_name(f"{owner}_URL"), harmless)
        holder = next((name for name, held in os.environ.items() if held.rstrip("/") == url.rstrip("/")), None)
        return url if holder is None else Variable.named(holder, url)

    def prompt(self, name: str, text: str) -> Any:
        """A file, unless the text holds a key: only the config itself can take that from a variable."""
        if any(secret in text for secret in self._secrets):
            return text
        file = f"prompts/{unused(re.sub(r'[^A-Za-z0-9_.-]+', '-', name), {Path(it).stem for it in self.files})}.md"
        self.files[file] = text.strip() + "\n"
        return {"file": file}

    def finish(self) -> Json:
        config = {key: self._written(section) for key, section in self.config.items() if section}
        notes = [{key: self._without_secrets(text, "***") for key, text in note.items()} for note in self.notes]
        files = {name: self._without_secrets(text, "***") for name, text in self.files.items()}
        return {"config": config, "files": files, "notes": notes}

    def _written(self, value: Any) -> Any:
        if isinstance(value, Variable):
            return value
        if isinstance(value, str):
            return self._without_secrets(value.replace("${", "$${"), "${{{}:-}}")
        if isinstance(value, dict):
            return {key: self._written(item) for key, item in value.items()}
        return [self._written(item) for item in value] if isinstance(value, list | tuple) else jsonable(value)

    def _without_secrets(self, text: str, replacement: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, replacement.format(self._secrets[secret]))
        return text


def variable_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper()


def unused(name: str, taken: Any) -> str:
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(it for it in (name, *numbered) if it not in taken)


def without_empty(settings: Json) -> Json:
    return {key: value for key, value in settings.items() if value is not None and value not in ({}, [], "")}
