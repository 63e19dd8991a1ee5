"""A lead who plans, hands questions to subagents, and writes a report."""

import operator
from datetime import date
from typing import Annotated

from deepagents import DeepAgentState, create_deep_agent
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel
from research.tools import Reader, cite, search, think


class State(DeepAgentState):
    sources: Annotated[list[str], operator.add]


class Report(BaseModel):
    """The finished report."""

    title: str
    findings: list[str]


async def make_agent(config: RunnableConfig):
    researcher = {
        "name": "researcher",
        "description": "Looks into one question.",
        "system_prompt": f"Search, think, and answer briefly. Today is {date.today()}.",
        "tools": [search, think],
        "middleware": [ToolCallLimitMiddleware(tool_name="search", run_limit=5)],
    }
    critic = {"name": "critic", "description": "Finds gaps.", "system_prompt": "Be strict.", "tools": []}
    return create_deep_agent(
        model="anthropic:claude-sonnet-4-6",
        system_prompt="You lead research. Hand each question to the researcher, and cite what you use.",
        tools=[cite],
        subagents=[researcher, critic],
        state_schema=State,
        context_schema=Reader,
        response_format=ToolStrategy(Report),
    )
