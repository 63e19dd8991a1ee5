"""What the researcher can use."""

import os
from dataclasses import dataclass
from typing import Annotated, Literal

from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolArg
from langgraph.types import Command

PAGES = {
    "Tides": "Tides follow the moon.",
    "Spring tides": "Spring tides come at new and full moon.",
    "Ferries": "Ferries wait for the tide.",
}


@dataclass
class Reader:
    name: str
    language: str = "en"


@tool(parse_docstring=True)
async def search(
    query: str, order: Literal["title", "length"] = "title", limit: Annotated[int, InjectedToolArg] = 2
) -> dict:
    """Search the library.

    Args:
        query: Words to look for.
        order: How to sort what is found.
        limit: The most pages to give.
    """
    found = [title for title, text in PAGES.items() if query.lower() in text.lower()]
    found.sort(key=(lambda title: len(PAGES[title])) if order == "length" else None)
    return {"library": os.environ["LIBRARY_NAME"], "pages": {title: PAGES[title] for title in found[:limit]}}


def think(reflection: str) -> str:
    """Think about what has been found so far."""
    return f"Noted: {reflection}"


@tool
def cite(title: str, runtime: ToolRuntime[Reader]) -> Command:
    """Add a page to the report's sources."""
    number = len(runtime.state.get("sources", [])) + 1
    said = f"[{number}] {title}, for {runtime.context.name} in {runtime.context.language}"
    return Command(update={"sources": [title], "messages": [ToolMessage(said, tool_call_id=runtime.tool_call_id)]})
