"""Three agents, each run under deepagents and as its import, on one scripted conversation."""

import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass

import pytest
from conftest import HERE, call, converse, script

#: Each harness confirms or refuses these in its own words. Whether they failed is compared, and what they stored.
ONLY_CONFIRM = {"write_file", "Report"}


@dataclass
class Outcome:
    project: object
    values: dict
    approved: list
    #: For each script, the last request that the model got.
    requests: list


@pytest.fixture
def both(new_project, model):
    def run(example, reference, source, agent, scripts, context=None, prepare=lambda project: None):
        outcomes = []
        for is_import in (False, True):
            project = new_project().copy(example)
            prepare(project)
            earlier = [len(model.requests(it)) for it in scripts]
            if is_import:
                project.report = project.imported(source)
                values, approved = converse(project.serve("moved"), agent, scripts[0], context=context or {})
            else:
                project.env["LIBRARY_NAME"] = "Harbour Library"
                output = project.run(sys.executable, HERE / "original.py", reference, scripts[0], json.dumps(context))
                values, approved = json.loads(output)
            requests = [model.requests(it)[count:][-1] for it, count in zip(scripts, earlier, strict=True)]
            outcomes.append(Outcome(project, values, approved, requests))
        original, moved = outcomes
        assert calls_in_state(moved.values) == calls_in_state(original.values)
        assert moved.approved == original.approved
        for ours, theirs in zip(moved.requests, original.requests, strict=True):
            assert own_tools(ours) == own_tools(theirs)
            assert ours["model"] == theirs["model"]
        return original, moved

    return run


def calls_in_state(values):
    results = {message.get("tool_call_id"): message for message in values["messages"]}
    found = []
    for made in (made for message in values["messages"] for made in message.get("tool_calls", [])):
        result = results[made["id"]]
        said = None if made["name"] in ONLY_CONFIRM else (result["content"], result["artifact"])
        found.append((made["name"], made["args"], result["status"], said))
    return found


def results_sent(request):
    """The text of each tool result in an Anthropic request."""
    blocks = [block for it in request["messages"] if isinstance(it["content"], list) for block in it["content"]]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    return [it if isinstance(it, str) else "".join(part.get("text", "") for part in it) for it in results]


def own_tools(request):
    """The agent's own, as the model was told of them, in either API."""
    harness = ONLY_CONFIRM | {
        "ls",
        "read_file",
        "edit_file",
        "delete",
        "glob",
        "grep",
        "task",
        "write_todos",
        "execute",
    }
    tools = [tool.get("function", tool) for tool in request["tools"]]
    return {
        tool["name"]: (tool["description"], tool.get("parameters") or tool["input_schema"])
        for tool in tools
        if tool["name"] not in harness
    }


def test_research_with_subagents(both):
    looking = script(
        call("search", query="tide", order="length"), call("think", reflection="Two pages."), {"text": "The moon."}
    )
    judging = script({"text": "No gaps."})
    leading = script(
        call("task", subagent_type="researcher", description=looking),
        call("cite", title="Tides"),
        call("cite", title="Ferries"),
        call("task", subagent_type="critic", description=judging),
        call("write_file", file_path="/report.md", content="Tides follow the moon [1]."),
        call("Report", title="Tides", findings=["The moon."]),
    )
    scripts = [leading, looking, judging]
    original, moved = both(
        "research", "research.graph:make_agent", "langgraph.json", "research", scripts, {"name": "Ann"}
    )

    assert results_sent(moved.requests[1]) == results_sent(original.requests[1])
    assert "Harbour Library" in results_sent(moved.requests[1])[0]
    assert results_sent(moved.requests[0])[:3] == [
        "The moon.",
        "[1] Tides, for Ann in en",
        "[2] Ferries, for Ann in en",
    ]
    for key in ("sources", "structured_response"):
        assert moved.values[key] == original.values[key]
    assert moved.values["files"]["/report.md"]["content"] == original.values["files"]["/report.md"]["content"]
    assert "The date in the prompt of `researcher`" in moved.project.report
    assert "Today's date is 20" in json.dumps(moved.requests[1]["messages"][0])


def test_sql_over_a_real_file_with_a_toolkit(both):
    def make_database(project):
        with closing(sqlite3.connect(project.folder / "shop.db")) as database:
            database.executescript(
                "CREATE TABLE albums (title TEXT, stock INT); INSERT INTO albums VALUES ('Ébène', 3), ('Tides', 0);"
            )

    query = "SELECT title FROM albums WHERE stock > 0"
    asking = script(
        call("sql_db_list_tables", tool_input=""),
        call("sql_db_schema", table_names="albums"),
        call("sql_db_query_checker", query=query),
        call("sql_db_query", query=query),
        call("sql_db_query", query="SELECT nothing FROM nowhere"),
        call("sql_db_query", query="UPDATE albums SET stock = stock + 1"),
        {"text": "Ébène"},
    )
    _, moved = both("sql", "agent:agent", "agent.py:agent", "agent", [asking], prepare=make_database)

    assert calls_in_state(moved.values)[3][3] == ("[('Ébène',)]", None)
    assert moved.approved == ["sql_db_query"] * 3
    assert moved.requests[0]["temperature"] == 0
    assert "Everything was carried over." in moved.project.report
    with closing(sqlite3.connect(moved.project.folder / "shop.db")) as database:
        assert database.execute("SELECT stock FROM albums").fetchall() == [(4,), (1,)]


def test_content_with_skills_memory_and_an_image(both):
    writing = script(
        call("read_file", file_path="/skills/blog-post/SKILL.md"),
        call("write_file", file_path="/posts/tides/post.md", content="Tides follow the moon.\n"),
        call("draw_cover", slug="tides", colour={"blue": 200}),
        call("write_file", file_path="/skills/other/SKILL.md", content="Mine."),
        {"text": "Done."},
    )
    original, moved = both("content", "writer:writer", "writer.py", "writer", [writing])

    assert [status for _, _, status, _ in calls_in_state(moved.values)] == ["success"] * 3 + ["error"]
    for outcome in (original, moved):
        [request] = outcome.requests
        assert "never use exclamation marks" in json.dumps(request["system"])
        assert "How to write a post for the blog." in json.dumps(request["system"])
        assert "Give every post a cover." in results_sent(request)[0]
        assert '"media_type": "image/png"' in json.dumps(request["messages"])
        assert request["max_tokens"] == 2000
        assert not (outcome.project.folder / "skills/other").exists()
    for name in ("post.md", "cover.png"):
        ours, theirs = (outcome.project.folder / "posts/tides" / name for outcome in (moved, original))
        assert ours.read_bytes() == theirs.read_bytes()
