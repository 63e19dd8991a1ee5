"""What `harnessd import` carries over, what it says it could not, and what it never does."""

import datetime
import json

import pytest
import yaml
from conftest import call, converse, script

EVERYTHING = """
import os
from typing import TypedDict

from deepagents import FilesystemMiddleware, HarnessProfile, create_deep_agent, register_harness_profile
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from langchain.agents import middleware as m
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt

SEARCH_TOKEN = "written-in-the-code-1"

class Context(TypedDict):
    team: str

class Audit(m.AgentMiddleware):
    tools = [tool("audit", description="d")(lambda: "audited")]

@tool
def ask(question: str):
    "d"
    return interrupt(question)

def lookup_in(place):
    return tool("lookup", description="d")(lambda: f"{place} {os.getenv('SHOP_REGION', 'anywhere')}")

register_harness_profile("anthropic", HarnessProfile(system_prompt_suffix="Be kind."))
gateway = ChatOpenAI(model="local", base_url=os.environ["OPENAI_BASE_URL"], api_key="written-in-the-code-2",
                     default_headers={"x-team": "written-in-the-code-3"}, max_tokens=50, seed=1)
files = StoreBackend(namespace=lambda rt: (rt.server_info.user.identity, rt.context["team"], "notes"))

agent = create_deep_agent(
    name="shop",
    model=ChatAnthropic(model="claude-sonnet-4-6", max_tokens=4000,
                        thinking={"type": "enabled", "budget_tokens": 2000}),
    system_prompt=f"Prices are in ${{currency}}. Use {SEARCH_TOKEN} and {os.environ['SHOP_SECRET']}.",
    tools=[lookup_in("shop"), ask, {"type": "web_search_20250305", "name": "web_search"}],
    backend=CompositeBackend(StateBackend(), {"/notes/": files}),
    context_schema=Context,
    interrupt_on={"lookup": {"allowed_decisions": ["approve"], "when": lambda request: True}, "ask": True},
    middleware=[
        Audit(),
        FilesystemMiddleware(tool_token_limit_before_evict=None),
        m.TodoListMiddleware(system_prompt="Plan."),
        m.SummarizationMiddleware("anthropic:claude-haiku-4-5", trigger=[("tokens", 9000)], keep=("messages", 4)),
        m.ModelCallLimitMiddleware(run_limit=20, exit_behavior="error"),
        m.ToolCallLimitMiddleware(tool_name="lookup", thread_limit=9),
        m.ModelRetryMiddleware(max_retries=1, retry_on=(OSError,)),
        m.ToolRetryMiddleware(tools=["lookup"], initial_delay=0.5),
        m.ModelFallbackMiddleware("openai:gpt-5.4", gateway),
        m.PIIMiddleware("email", strategy="mask"),
        m.PIIMiddleware("badge", detector=lambda text: []),
        m.ContextEditingMiddleware(edits=[m.ClearToolUsesEdit(trigger=5000, keep=1)]),
        m.LLMToolSelectorMiddleware(max_tools=3),
    ],
    subagents=[
        {"name": "depot", "description": "d", "model": gateway, "tools": [lookup_in("depot")], "interrupt_on": {}},
        {"name": "nested", "description": "d", "runnable": create_deep_agent("openai:gpt-5.4", system_prompt="Inner.")},
        {"name": "graph", "description": "d", "runnable": RunnableLambda(lambda state: state)},
        {"name": "far", "description": "d", "graph_id": "g", "url": "http://127.0.0.1:1",
         "headers": {"authorization": "written-in-the-code-4"}},
    ],
).with_config({"recursion_limit": 50})
"""


def test_it_carries_over_what_it_can_lists_the_rest_and_writes_no_key(project):
    project.write("agent.py", EVERYTHING)
    project.env["SHOP_SECRET"] = "from-the-environment"
    report = project.imported("agent.py:agent")
    written = {path.name: path.read_text() for path in (project.folder / "moved").rglob("*.*")}
    for key in ("written-in-the-code", "from-the-environment", "-key-0000"):
        assert key not in json.dumps(written) + report

    config = yaml.safe_load(written["harnessd.yaml"])
    shop = config["agents"]["shop"]
    assert shop["system_prompt"] == "Prices are in $${currency}. Use ${SEARCH_TOKEN:-} and ${SHOP_SECRET:-}."
    assert shop["model"] == {
        "name": "anthropic:claude-sonnet-4-6",
        "thinking": True,
        "thinking_budget": 2000,
        "max_tokens": 4000,
        "server_tools": [{"type": "web_search_20250305", "name": "web_search"}],
    }
    assert shop["middleware"] == [
        {"filesystem": {"tool_token_limit_before_evict": None}},
        {"todo_list": {"system_prompt": "Plan."}},
        {
            "summarization": {
                "model": "anthropic:claude-haiku-4-5",
                "trigger": [{"tokens": 9000}],
                "keep": {"messages": 4},
            }
        },
        {"model_call_limit": {"run_limit": 20, "exit_behavior": "error"}},
        {"tool_call_limit": {"tool_name": "lookup", "thread_limit": 9}},
        {"model_retry": {"max_retries": 1}},
        {"tool_retry": {"tools": ["lookup"], "initial_delay": 0.5}},
        {"model_fallback": {"models": ["openai:gpt-5.4", "openai_custom:local"]}},
        {"pii": {"pii_type": "email", "strategy": "mask"}},
        {
            "context_editing": {
                "trigger": 5000,
                "keep": 1,
                "clear_at_least": 0,
                "clear_tool_inputs": False,
                "exclude_tools": [],
                "placeholder": "[cleared]",
            }
        },
    ]
    assert shop["backend"]["routes"]["/notes/"] == {"type": "store", "namespace": ["{user}", "{context.team}", "notes"]}
    assert shop["interrupt_on"] == {"lookup": {"allowed_decisions": ["approve"]}}
    assert (shop["context_schema"]["required"], shop["recursion_limit"]) == (["team"], 50)
    assert [subagent["name"] for subagent in shop["subagents"] + shop["async_subagents"]] == ["depot", "nested", "far"]
    assert written["nested.md"] == "Inner.\n"
    assert config["harness_profiles"]["anthropic"] == {"system_prompt_suffix": "Be kind."}
    assert {"SHOP_REGION", "SHOP_SECRET"} <= set(config["python"]["pass_env"])
    assert "OPENAI_API_KEY" not in config["providers"]["openai_custom"]["api_key"]
    left_out = ["`Audit`", "`ask`", "`retry_on`", "`detector`", "`LLMToolSelectorMiddleware`", "`graph`", "`seed`"]
    for what in [*left_out, "when `lookup` needs approval", "The key for `openai`", "`authorization` of `far`"]:
        assert what in report and what in written["harnessd.yaml"]

    project.env["SHOP_REGION"] = "north"
    inner = script(call("lookup"), {"echo": True})
    message = script(call("lookup"), call("audit"), call("task", subagent_type="depot", description=inner))
    values, approved = converse(project.serve("moved"), "shop", message, context={"team": "red"})
    assert [it["content"] for it in values["messages"] if it["type"] == "tool"] == [
        "shop north",
        "audited",
        "depot north",
    ]
    assert approved == ["lookup"]


SCRIPT = """
from deepagents import create_deep_agent

def greet(name: str) -> str:
    "Greets."
    return f"Hello, {name}."

agent = create_deep_agent("anthropic:claude-sonnet-4-6", [greet], system_prompt="Be brief.")
"""


def test_a_script_that_runs_its_agent_calls_no_model_in_the_import_or_the_server(project, model):
    at_the_top = script({"text": "never"})
    project.write("my-script.py", f"{SCRIPT}agent.invoke({{'messages': {at_the_top!r}}})\nopen('went-on', 'w')")
    project.imported("my-script.py")
    values, _ = converse(project.serve("moved"), "agent", script(call("greet", name="Ann"), {"echo": True}))
    assert values["messages"][-1]["content"] == "Hello, Ann."

    asks_a_model = f"from langchain_anthropic import ChatAnthropic\nChatAnthropic(model='m').invoke({at_the_top!r})\n"
    project.write("other.py", asks_a_model + SCRIPT)
    assert "calls a model as it loads" in project.imported("other.py:agent", out="other", status=1)
    assert model.requests(at_the_top) == []
    assert not (project.folder / "went-on").exists() and not (project.folder / "other").exists()


@pytest.mark.parametrize("existing", ["harnessd.yaml", "prompts/agent.md"])
def test_it_replaces_no_file_and_then_writes_none(project, existing):
    project.write("agent.py", SCRIPT)
    project.write(f"moved/{existing}", "mine")
    assert "replaces no file" in project.imported("agent.py:agent", status=1)
    assert [path.read_text() for path in (project.folder / "moved").rglob("*.*")] == ["mine"]


def test_a_manifest_gives_all_its_deep_agents_even_from_files_of_one_name(project):
    graphs = {"one": "./a/agent.py:agent", "two": {"path": "./b/agent.py:agent"}, "plain": "./b/agent.py:other"}
    project.write("app/langgraph.json", "\ufeff" + json.dumps({"graphs": graphs, "env": ".env"}))
    project.write("app/a/agent.py", SCRIPT)
    project.write("app/b/agent.py", SCRIPT.replace("Hello", "Goodbye") + "other = object()")
    assert "The graph `plain`" in project.imported("app/langgraph.json")
    server = project.serve("moved")
    said = [converse(server, agent, script(call("greet", name="Ann"), {"echo": True}))[0] for agent in ("one", "two")]
    assert [values["messages"][-1]["content"] for values in said] == ["Hello, Ann.", "Goodbye, Ann."]


def test_a_failure_names_its_cause(project):
    project.write("agent.py", SCRIPT + "def make(customer): ...")
    project.write("broken.py", "import os\nos.environ['SEARCH_KEY']")
    for source, cause in [
        ("none.py:agent", "there is no file"),
        ("agent.py:graph", "`agent` has no `graph`"),
        ("agent.py:make", "`make` needs `customer`"),
        ("broken.py:agent", "KeyError: 'SEARCH_KEY'"),
        ("langgraph.json", "cannot read langgraph.json"),
    ]:
        assert cause in project.imported(source, status=1).splitlines()[-1]


GUARDED = """
import os
from pathlib import Path
from deepagents import FilesystemMiddleware, FilesystemPermission, create_deep_agent
from deepagents.backends import FilesystemBackend, LocalShellBackend

MODEL, WORK = "anthropic:claude-sonnet-4-6", Path(__file__).parent / "work"
deny = lambda *paths: [FilesystemPermission(operations=["read"], paths=list(paths), mode="deny")]
virtual, real = FilesystemBackend(WORK), FilesystemBackend(WORK, virtual_mode=False)

with_rules = FilesystemMiddleware(backend=virtual, _permissions=deny("/secret/**"))
old_rules = create_deep_agent(MODEL, middleware=[with_rules])
disk_rules = create_deep_agent(MODEL, backend=real, permissions=deny(f"{WORK}/secret/**", "/etc/**"))
few_tools = create_deep_agent(MODEL, middleware=[FilesystemMiddleware(backend=virtual, tools=["read_file"])])
shell = create_deep_agent(
    MODEL,
    backend=LocalShellBackend(WORK, env={"GH_PAT": os.environ["GH_PAT"],
                                         "DB": "x://a:never-written@db", "X": "never-written-4"}),
    subagents=[{"name": "inner", "description": "d", "runnable": create_deep_agent(MODEL)}],
)
remote = {"type": "mcp", "authorization": "never-written-1", "headers": {"x-who": "never-written-2"}}
served = create_deep_agent("openai:gpt-5.4", tools=[remote])
"""


def test_no_guard_is_weakened_and_no_key_is_written_wherever_it_is(project):
    graphs = {name: f"agent.py:{name}" for name in ("old_rules", "disk_rules", "few_tools", "shell", "served")}
    project.write("langgraph.json", json.dumps({"graphs": graphs}))
    project.write("agent.py", GUARDED)
    project.write("work/secret/a.txt", "hidden")
    project.env["GH_PAT"] = "never-written-3"
    assert "The rule to deny `/etc/**`" in project.imported(".")
    assert "never-written" not in (project.folder / "moved/harnessd.yaml").read_text()

    server = project.serve("moved")
    inside = script(call("execute", command="true"), {"echo": True})
    for agent, step, result in [
        ("old_rules", call("read_file", file_path="/secret/a.txt"), "denied"),
        ("disk_rules", call("read_file", file_path="/secret/a.txt"), "denied"),
        ("few_tools", call("write_file", file_path="/b.txt", content=""), "was refused"),
        ("few_tools", call("read_file", file_path="/secret/a.txt"), "hidden"),
        ("shell", call("execute", command="echo $GH_PAT"), "never-written-3"),
        ("shell", call("task", subagent_type="inner", description=inside), "There is no tool named `execute`"),
    ]:
        values, _ = converse(server, agent, script(step, {"echo": True}))
        assert result in values["messages"][-1]["content"], agent


SURROUNDED = """
import operator, os
from datetime import datetime
from typing import Annotated

from deepagents import DeepAgentState, create_deep_agent
from pydantic_settings import BaseSettings

class Settings(BaseSettings):
    crm_url: str = ""

class State(DeepAgentState):
    count: Annotated[int, operator.add]

def ask():
    "d"
    from langchain_anthropic import ChatAnthropic

now = datetime.now()
prompt = f"Now: {now:%A, %d/%m/%Y %H:%M}.\\nIt is {now.year}.\\nPrices changed on TODAY.\\nUse {os.environ['DB_URL']}."
agent = create_deep_agent("anthropic:claude-sonnet-4-6", [ask], system_prompt=prompt, state_schema=State)
"""


def test_what_the_module_takes_from_its_surroundings_is_carried_over_or_listed(project):
    today, gateway = datetime.date.today().isoformat(), project.env.pop("ANTHROPIC_BASE_URL")
    project.write("agent.py", SURROUNDED.replace("TODAY", today))
    project.write(".env", f"ANTHROPIC_BASE_URL={gateway}\nDB_URL=postgres://app:never-written@db\n")
    report = project.imported("agent.py")
    config = yaml.safe_load((project.folder / "moved/harnessd.yaml").read_text())

    agent = config["agents"]["agent"]
    lines = agent["system_prompt"].splitlines()
    assert lines[0] == "Now: (see the end of the user's message)."
    assert lines[2:] == [f"Prices changed on {today}.", "Use ${DB_URL:-}."]
    assert "{time}" in agent["run_prompt"] and agent["state"] == {"count": {}}
    assert config["providers"]["anthropic"] == {"base_url": f"${{ANTHROPIC_BASE_URL:-{gateway}}}"}
    assert {"CRM_URL", "ANTHROPIC_API_KEY"} <= set(config["python"]["pass_env"])
    for listed in ("What may be a date", "the state key `count`", "The values of ANTHROPIC_BASE_URL, DB_URL"):
        assert listed in report


INTERPRETER = """
from deepagents import create_deep_agent
from langchain_quickjs import CodeInterpreterMiddleware

def get_order(id: int) -> dict:
    "Get an order."
    return {"total": id * 10}

def refund(id: int) -> str:
    "Refund an order."
    return f"refunded {id}"

agent = create_deep_agent(
    "anthropic:claude-sonnet-4-6",
    name="shop",
    tools=[get_order, refund],
    interrupt_on={"refund": True},
    middleware=[CodeInterpreterMiddleware(ptc=["get_order", "refund", "absent"], timeout=9)],
)
"""


def test_the_code_interpreter_moves_and_its_calls_are_gated(project):
    project.write("agent.py", INTERPRETER)
    report = project.imported("agent.py:agent")
    config = yaml.safe_load((project.folder / "moved/harnessd.yaml").read_text())
    assert config["agents"]["shop"]["middleware"] == [{"interpreter": {"tools": ["get_order", "refund"]}}]
    assert all(what in report for what in ("`timeout`", "`absent`", "Keeping variables"))

    code = "await tools.refund({ id: (await tools.getOrder({ id: 4 })).total })"
    values, approved = converse(project.serve("moved"), "shop", script(call("eval", code=code), {"echo": True}))
    assert (values["messages"][-1]["content"], approved) == ("refunded 40", ["refund"])
