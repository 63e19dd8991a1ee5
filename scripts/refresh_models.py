#!/usr/bin/env python3
"""Rewrites src/model/catalog/models.tsv from LiteLLM's public table of models.

scripts/refresh_models.py [FILE_OR_URL]
"""

import json
import sys
from pathlib import Path
from typing import Any
from urllib.request import urlopen

SOURCE = "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json"
TARGET = Path(__file__).parent.parent / "src/model/catalog/models.tsv"
HEADER = """\
# Written by scripts/refresh_models.py from LiteLLM's table, whose licence is in models.LICENSE.
# provider, model, context window, output limit, retirement date, successor, traits
"""

# The table's providers and ours. The makers come first, since a gateway's model takes the first row of its name.
PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "xai": "xai",
    "mistral": "mistral",
    "dashscope": "qwen",
    "groq": "groq",
    "bedrock": "bedrock",
    "bedrock_converse": "bedrock",
    "vertex_ai-anthropic_models": "vertex",
    "vertex_ai-language-models": "vertex",
}

# Our name for a trait, and the field and value that say a model has it.
TRAITS = {
    "always_thinks": ("thinking_always_on", True),
    "caches": ("supports_prompt_caching", True),
    "no_forced_tools": ("supports_forced_tool_use", False),
    "no_minimal_effort": ("supports_minimal_reasoning_effort", False),
    "no_sampling": ("supports_sampling_params", False),
    "reasons": ("supports_reasoning", True),
    "sees": ("supports_vision", True),
}

# For some of OpenAI's models the table has the whole window, of which this much is kept for the reply.
OPENAI_WHOLE_WINDOWS = (400_000, 1_050_000)
OPENAI_REPLY_ROOM = 128_000

Entry = dict[str, Any]


def own_name(key: str) -> str:
    """The name that the provider knows, without the table's prefix."""
    prefix, _, rest = key.partition("/")
    return rest if prefix in PROVIDERS or prefix == "vertex_ai" else key


def is_callable(provider: str, model: str, entry: Entry) -> bool:
    is_chat = entry.get("mode") in ("chat", "responses") and isinstance(entry.get("max_input_tokens"), int)
    if provider == "bedrock":
        return is_chat and "anthropic.claude" in model and "/" not in model
    return is_chat and not model.startswith("ft:")


def row(provider: str, model: str, entry: Entry) -> str:
    window = entry["max_input_tokens"]
    if provider == "openai" and window in OPENAI_WHOLE_WINDOWS:
        window -= OPENAI_REPLY_ROOM
    traits = ",".join(name for name, (field, value) in TRAITS.items() if entry.get(field) is value)
    successor = own_name(entry.get("successor_model") or "")
    cells = [provider, model, window, entry.get("max_output_tokens"), entry.get("deprecation_date"), successor, traits]
    return "\t".join(str(cell or "-") for cell in cells) + "\n"


def main(source: str = SOURCE) -> None:
    table: dict[str, Entry] = json.loads(urlopen(source).read() if "://" in source else Path(source).read_bytes())
    rows: dict[str, dict[str, str]] = {provider: {} for provider in PROVIDERS.values()}
    for key, entry in sorted(table.items()):
        provider, model = PROVIDERS.get(entry.get("litellm_provider", "")), own_name(key)
        if provider and is_callable(provider, model, entry):
            rows[provider][model] = row(provider, model, entry)
    if missing := [provider for provider, models in rows.items() if not models]:
        sys.exit(f"The table has no models of {', '.join(missing)}. Its format may have changed.")
    lines = [line for models in rows.values() for _, line in sorted(models.items())]
    TARGET.write_text(HEADER + "".join(lines), encoding="utf-8")
    print(f"Wrote {len(lines)} models to {TARGET.name}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
