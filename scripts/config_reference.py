"""Writes the config reference from the config's schema.

harnessd schema | python3 scripts/config_reference.py > docs/reference.md
"""

import json
import re
import sys
from typing import Any

Schema = dict[str, Any]

OPENING = """\
# Config reference

Every key of [a config](configuration.md). A key that is not marked *required* may be left out. `NAME` stands for a
name of your own, and `[]` for an item of a list.

`scripts/config_reference.py` writes this page from `harnessd schema`. To change it, change the doc comments of the
config's types.
"""

TYPE_NAMES = {"string": "text", "object": "mapping", "array": "list"}


def anchor(path: str) -> str:
    return re.sub(r"[^\w-]", "", path.lower())


def prose(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split()).replace("|", "\\|")


class Reference:
    """A mapping gets its section under the first path that leads to it, and other paths link there."""

    def __init__(self, root: Schema) -> None:
        self.definitions: dict[str, Schema] = root["definitions"]
        self.paths: dict[int, str] = {}
        self.due: list[tuple[str, Schema]] = [("", root)]

    def resolved(self, schema: Schema | bool) -> Schema:
        if isinstance(schema, bool):
            return {}
        [inner] = schema.get("allOf", [schema])
        return self.definitions[inner["$ref"].split("/")[-1]] if "$ref" in inner else schema

    def link(self, schema: Schema, path: str) -> str:
        if id(schema) not in self.paths:
            self.paths[id(schema)] = path
            self.due.append((path, schema))
        return f"[mapping](#{anchor(self.paths[id(schema)])})"

    def type_of(self, given: Schema | bool, path: str) -> str:
        schema = self.resolved(given)
        if schema.get("properties") or is_choice_of_keys(schema):
            return self.link(schema, path)
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            names = (self.type_of(choice, path) for choice in choices)
            return ", ".join(dict.fromkeys(name for name in names if name))
        if "const" in schema or "enum" in schema:
            values = [value for value in schema.get("enum") or [schema["const"]] if value is not None]
            return ", ".join(f"`{value if isinstance(value, str) else json.dumps(value)}`" for value in values)
        if schema.get("items"):
            return f"list of {self.type_of(schema['items'], f'{path}[]')}"
        if isinstance(schema.get("additionalProperties"), dict):
            return f"{self.type_of(schema['additionalProperties'], f'{path}.NAME')} by name"
        types = schema.get("type", "any")
        return ", ".join(
            TYPE_NAMES.get(it, it) for it in ([types] if isinstance(types, str) else types) if it != "null"
        )

    def meanings_of_values(self, given: Schema | bool) -> str:
        schema = self.resolved(given)
        if "const" in schema and "description" in schema:
            return f" `{schema['const']}`: {prose(schema)}"
        if schema.get("properties") or is_choice_of_keys(schema):
            return ""
        inner = schema.get("oneOf") or schema.get("anyOf") or ([schema["items"]] if schema.get("items") else [])
        return "".join(map(self.meanings_of_values, inner))

    def section(self, path: str, schema: Schema) -> str:
        lines = [f"## `{path}`" if path else "## The top level", ""]
        if is_choice_of_keys(schema):
            lines += ["Each has one of these keys.", ""]
        lines += ["| Key | Value | Meaning |", "| --- | --- | --- |"]
        for key, value, is_required in sorted(keys_of(schema), key=lambda entry: entry[0]):
            kind = self.type_of(value, f"{path}.{key}".lstrip("."))
            meaning = ("*Required.* " if is_required else "") + prose(value) + self.meanings_of_values(value)
            lines.append(f"| `{key}` | {kind} | {meaning} |")
        return "\n".join(lines) + "\n"

    def page(self) -> str:
        sections = {}
        while self.due:
            # In order of name, so that what agents and profiles share stands under `agents`.
            self.due.sort(key=lambda due: due[0])
            path, schema = self.due.pop(0)
            sections[path] = self.section(path, schema)
        return "\n".join([OPENING, *(sections[path] for path in sorted(sections))])


def is_choice_of_keys(schema: Schema) -> bool:
    return "oneOf" in schema and all(len(choice.get("properties", ())) == 1 for choice in schema["oneOf"])


def keys_of(schema: Schema) -> list[tuple[str, Schema, bool]]:
    if is_choice_of_keys(schema):
        options = ((choice, *next(iter(choice["properties"].items()))) for choice in schema["oneOf"])
        return [(key, {**value, "description": choice["description"]}, False) for choice, key, value in options]
    return [(key, value, key in schema.get("required", ())) for key, value in schema["properties"].items()]


if __name__ == "__main__":
    sys.stdout.write(Reference(json.load(sys.stdin)).page())
