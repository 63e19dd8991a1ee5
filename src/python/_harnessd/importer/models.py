"""From a model's name or a LangChain chat model to `model` and `providers`."""

import os
from typing import Any
from urllib.parse import urlsplit

from ..values import Json
from .output import Output, Variable, unused, variable_name, without_empty
from .recording import arguments_of

#: LangChain's names for providers, where the server's differ.
RENAMED = {
    "azure": "azure_openai",
    "amazon_bedrock": "bedrock",
    "anthropic_bedrock": "bedrock",
    "mistralai": "mistral",
}
#: The API of each provider that can be reached at another address.
APIS = {"anthropic": "anthropic", "google_genai": "gemini", "openai": "openai-chat"}
USUAL_HOSTS = {"api.anthropic.com", "api.openai.com", "api.deepseek.com", "api.x.ai", "api.mistral.ai"}

#: The server's settings, by the constructors' arguments.
SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "max_tokens_to_sample": "max_tokens",
    "num_predict": "max_tokens",
    "num_ctx": "context_window",
    "reasoning_effort": "effort",
    "effort": "effort",
    "thinking_level": "effort",
    "thinking_budget": "thinking_budget",
    "include_thoughts": "thinking",
}
INSTEAD = dict.fromkeys(("timeout", "request_timeout"), "Set `reply_timeout` on its entry under `providers`.")
INSTEAD["max_retries"] = "Set `max_retries` on its entry under `providers`."
URLS = ("base_url", "openai_api_base", "anthropic_api_url", "api_base", "azure_endpoint")
#: Arguments that are read elsewhere, or that only concern the Python client.
HANDLED = {"model", "model_name", "model_id", "azure_deployment", "use_responses_api", "default_headers", *URLS}
HANDLED |= {"streaming", "stream_usage", "disable_streaming", "verbose", "output_version", "profile", "args", "name"}


class Models:
    def __init__(self, output: Output, providers: list[str]) -> None:
        self._output = output
        self._presets = providers

    def convert(self, model: Any, server_tools: list[Json]) -> Any:
        """The value of an agent's `model`, or `None` if the server cannot call it."""
        name = self.name(model)
        if name is None:
            return None
        tools = self._output.setting("", server_tools, name)
        settings = without_empty({**self._settings(model, name), "server_tools": tools})
        return {"name": name, **settings} if settings else name

    def name(self, model: Any) -> str | None:
        if model is None:
            return None
        provider, name = _parse(model) if isinstance(model, str) else _identify(model)
        provider = RENAMED.get(provider, provider)
        if provider not in self._presets or not name:
            self._output.note(
                f"The model `{model if isinstance(model, str) else type(model).__name__}`",
                "Declare its server under `providers`, and set `model`. Until then the default model answers.",
            )
            return None
        self._keep_gateway(provider)
        return f"{provider if isinstance(model, str) else self._provider(model, provider)}:{name}"

    def _keep_gateway(self, preset: str) -> None:
        """If the server lacked this variable, it would send the gateway's key to the provider itself."""
        url = os.environ.get({"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}.get(preset, ""))
        if url:
            self._output.config["providers"].setdefault(preset, {}).setdefault(
                "base_url", self._output.url(url, preset)
            )

    def _provider(self, model: Any, preset: str) -> str:
        """Declares one if the model has an address or a key of its own."""
        arguments = arguments_of(model)
        url = _own_address(model)
        entry: Json = {}
        if url is not None:
            if preset in APIS:
                entry["api"] = "openai-responses" if arguments.get("use_responses_api") else APIS[preset]
            path = {"ollama": "/v1", "azure_openai": "/openai/v1", "google_genai": "/v1beta"}.get(preset, "")
            entry["base_url"] = self._output.url(url + path, preset)
        usual_variables = list(getattr(model, "lc_secrets", {}).values()) or [variable_name(f"{preset}_API_KEY")]
        key = next((_text(value) for name, value in arguments.items() if name.endswith("api_key") and value), None)
        if key is not None and key != os.environ.get(usual_variables[0]):
            # The usual variable may hold the key of the provider itself, which another address must not be sent.
            variable = usual_variables[0] if url is None else variable_name(f"{preset}_custom_API_KEY")
            entry["api_key"] = self._output.secret(key, f"The key for `{preset}`", variable)
        entry["headers"] = self._output.headers(arguments.get("default_headers") or {}, preset)
        return self._declare(preset, without_empty(entry), usual_variables[0])

    def _declare(self, preset: str, entry: Json, key_variable: str) -> str:
        if not entry:
            return preset
        declared = self._output.config["providers"]
        if "base_url" not in entry or preset == "azure_openai":
            shared = declared.setdefault(preset, {})
            agrees = [shared.setdefault(key, value) == value for key, value in entry.items()]
            return preset if all(agrees) else self._clash(preset)
        # Under a name of its own, since other models of that provider may use the usual address.
        entry = {"api": APIS.get(preset, "openai-chat"), "api_key": Variable.named(key_variable), **entry}
        same = [name for name, other in declared.items() if other == entry]
        name = same[0] if same else unused(f"{preset}_custom", declared)
        declared[name] = entry
        return name

    def _clash(self, preset: str) -> str:
        self._output.note(f"A second key or address for `{preset}`", "Declare it as another entry of `providers`.")
        return preset

    def _settings(self, model: Any, name: str) -> Json:
        settings: Json = {}
        for argument, value in ({} if isinstance(model, str) else arguments_of(model)).items():
            if value is None or argument in HANDLED or argument.endswith("api_key"):
                continue
            if argument in SETTINGS:
                settings[SETTINGS[argument]] = value
            elif argument == "thinking" and isinstance(value, dict):
                settings |= {"thinking": value.get("type") != "disabled", "thinking_budget": value.get("budget_tokens")}
            elif argument == "reasoning" and isinstance(value, dict):
                settings |= {"effort": value.get("effort"), "thinking": True if value.get("summary") else None}
            elif argument in ("extra_body", "model_kwargs"):
                settings["extra_body"] = settings.get("extra_body", {}) | self._output.setting("", value, name)
            else:
                instead = INSTEAD.get(argument, "If it is a field of the request, set it in the model's `extra_body`.")
                self._output.note(f"`{argument}` of the model `{name}`", instead)
        # Gemini's -1 is its default.
        return {key: it for key, it in settings.items() if not (isinstance(it, int) and it < 0)}


def _parse(spec: str) -> tuple[str, str]:
    """As `init_chat_model` does, which infers the provider of a well-known family."""
    provider, has_provider, name = spec.partition(":")
    if has_provider:
        return provider.replace("-", "_"), name
    families = {"claude": "anthropic", "gemini": "gemini", "deepseek": "deepseek", "grok": "xai", "mistral": "mistral"}
    families |= dict.fromkeys(("gpt-", "o1", "o3", "o4"), "openai")
    return next((provider for start, provider in families.items() if spec.startswith(start)), ""), spec


def _identify(model: Any) -> tuple[str, str]:
    facts = model._get_ls_params() if hasattr(model, "_get_ls_params") else {}
    return facts.get("ls_provider", ""), getattr(model, "deployment_name", None) or facts.get("ls_model_name", "")


def _own_address(model: Any) -> str | None:
    """`None` if it is where the server would look too."""
    urls = [*(getattr(model, field, None) for field in URLS), getattr(getattr(model, "root_client", 0), "base_url", 0)]
    url = next((str(url).rstrip("/") for url in urls if url), None)
    is_usual = url is None or urlsplit(url).hostname in USUAL_HOSTS
    return None if is_usual or url == os.environ.get("ANTHROPIC_BASE_URL", "").rstrip("/") else url


def _text(key: Any) -> str:
    return str(key.get_secret_value() if hasattr(key, "get_secret_value") else key)
