"""Corners where an agent harness easily loses work, dies, leaks a file or goes stale.

Each docstring describes the fault that the case guards against.
"""

import pytest
from conftest import call, script, together, unique
from harness_kit import (
    APPROVE,
    DONE,
    ECHO,
    Chat,
    among,
    bodies,
    edit,
    raw_call,
    read,
    skill,
    stored,
    system_of,
    task,
    write,
)

# Lost work


def test_parallel_subagents_keep_each_others_edits(client):
    """The last subagent's copy of every file wins, so the other's edit is undone."""
    jobs = script(edit("/a", "old", "new")), script(edit("/b", "old", "new"))
    chat = Chat(client, "basic").say(together(*map(task, jobs)), files={"/a": "old", "/b": "old"})
    assert chat.files == {"/a": "new", "/b": "new"}


def test_a_subagent_does_not_undo_a_sibling_write(client):
    """The subagent's stale copy of /a replaces what the parent wrote."""
    reply = together(write("/a", "new"), task(script(write("/b", "new"))))
    assert Chat(client, "basic").say(reply, files={"/a": "old"}).files == {"/a": "new", "/b": "new"}


def test_parallel_subagents_editing_one_file_lose_nothing_silently(client):
    """Both report success and one edit vanishes."""
    jobs = script(edit("/a", "one", "ONE"), {"text": "first"}), script(edit("/a", "two", "TWO"), {"text": "second"})
    chat = Chat(client, "basic").say(together(*map(task, jobs)), files={"/a": "one two"})
    for result, word in zip(chat.results, ["ONE", "TWO"], strict=True):
        assert word in chat.files["/a"] or result.failed or "/a" in result.text, "applied, or reported as a conflict"


def test_a_subagents_deletion_reaches_the_parent(client):
    """The subagent is told that the file is gone, and it stays."""
    chat = Chat(client, "basic").say(task(script(call("delete", file_path="/a"))), files={"/a": "x", "/b": "x"})
    assert set(chat.files) == {"/b"}


def test_a_call_cut_off_by_the_output_limit_is_not_run(client):
    """With token streaming on, the broken JSON is completed and the file loses its content."""
    cut = {**raw_call("write_file", '{"file_path": "/a", "content": "the first ha'), "finish": "length"}
    chat = Chat(client, "basic")
    given = {**script(cut, DONE).input, "files": stored({"/a": "whole"})}
    list(client.runs.stream(chat.thread, "basic", input=given, stream_mode="messages-tuple"))
    assert (chat.refresh().files, chat.answer) == ({"/a": "whole"}, "done")


# Runs and threads that die


def test_a_failing_subagent_is_an_error_result(client):
    """The whole run fails."""
    broken, sound = script({"fail": {"status": 400, "times": 99}}), script({"text": "report"})
    chat = Chat(client, "basic").say(together(task(broken), task(sound)), DONE)
    assert [result.failed for result in chat.results] == [True, False]
    assert (chat.results[1].text, chat.answer) == ("report", "done")


@pytest.mark.parametrize("arguments", ["not json", "[1]"])
def test_the_model_gets_another_turn_after_a_lone_malformed_call(client, arguments):
    """Invalid JSON ends the run as a success with no answer; a JSON list fails it."""
    assert Chat(client, "basic").say(raw_call("ls", arguments), DONE).answer == "done"


def test_an_approval_survives_an_invalid_resume(client, http, model):
    """The bad value is stored, and every later resume fails with it."""
    key = unique()
    chat = Chat(client, "guarded").say(call("record", key=key), DONE)
    wrong = {"assistant_id": "guarded", "command": {"resume": {"decisions": [APPROVE, APPROVE]}}}
    http.post(f"/threads/{chat.thread}/runs/wait", json=wrong)
    assert model.ledger(key) == []
    assert chat.decide(APPROVE).answer == "done" and len(model.ledger(key)) == 1


def test_a_user_message_larger_than_the_window_does_not_end_the_thread(client):
    """That run fails, and so does the next one, however short its message."""
    chat = Chat(client, "tight").send("filler words here\n" * 5000)
    assert chat.say(DONE).answer == "done"


# Permissions


def test_a_deny_rule_covers_dot_files(client):
    """`/secrets/**` does not match names with a leading dot: they can be read, searched and written."""
    files = {"/secrets/.env": "token=classified", "/secrets/.keys/main": "token=classified"}
    steps = *map(read, files), call("grep", pattern="token", output_mode="content"), write("/secrets/.env", "x")
    chat = Chat(client, "guarded").say(*steps, files=files)
    assert not any("classified" in result.text for result in chat.results)
    assert chat.files == files


def test_an_interrupt_rule_covers_dot_files(client):
    """The write happens without approval."""
    chat = Chat(client, "guarded").say(write("/prod/.env", "x"))
    assert (len(chat.asked), chat.files) == (1, {})


def test_grep_output_does_not_depend_on_denied_content(client):
    """Denied matches use up `max_count`: they hide real ones, and the notice reveals that they exist."""
    search = call("grep", pattern="guess", output_mode="content", max_count=1)
    outputs = [
        Chat(client, "guarded").say(search, files={"/secrets/key": secret, "/z.txt": "guess"}).results[0].text
        for secret in ("guess\nguess", "other\nother")
    ]
    assert outputs[0] == outputs[1] and "/z.txt" in outputs[0]


def test_an_allowed_directory_inside_a_denied_one_can_be_listed(client):
    """The directory itself matches only the deny rule, so `ls` is refused."""
    chat = Chat(client, "guarded").say(call("ls", path="/secrets/public"), files={"/secrets/public/faq": "x"})
    assert "/secrets/public/faq" in chat.results[0].text


# Files


def test_a_leading_double_slash_is_the_same_path(client):
    """The file lands in thread state under a second name and misses the store route."""
    name = unique()
    assert Chat(client, "learner").say(write(f"//memories/{name}", "kept")).files == {}
    assert "kept" in Chat(client, "learner").say(read(f"/memories/{name}")).results[0].text


def test_a_directory_cannot_be_written_as_a_file(client):
    """All three writes succeed, and the file called `/` then hides every other from grep."""
    steps = write("/", "x"), write("/dir", "x"), write("/dir/file/below", "x"), call("grep", pattern="needle")
    chat = Chat(client, "basic").say(*steps, files={"/dir/file": "needle"})
    assert [result.failed for result in chat.results] == [True, True, True, False]
    assert "/dir/file" in chat.results[3].text


def test_text_as_read_can_be_edited_in_a_crlf_file(client):
    """`read_file` shows LF, and `edit_file` then does not find it."""
    chat = Chat(client, "basic").say(edit("/a", "one\ntwo", "1\n2"), files={"/a": "one\r\ntwo\r\nthree\r\n"})
    assert chat.files == {"/a": "1\r\n2\r\nthree\r\n"}


def test_a_grep_filter_matches_the_path_with_its_route(client):
    """The filter is applied after the route prefix is stripped, and matches nothing."""
    name = unique()
    path = f"/memories/{name}.md"
    chat = Chat(client, "learner").say(write(path, name), call("grep", pattern=name, glob="memories/*.md"))
    assert path in chat.results[1].text


def test_arguments_are_checked_against_a_tools_json_schema(client, model):
    """The call goes out with the ill-typed value."""
    key = unique()
    chat = Chat(client, "basic").say(call("record", key=key, sleep_ms="soon"), ECHO)
    assert model.ledger(key) == [] and "sleep_ms" in chat.answer


# Stale knowledge


def test_a_threads_next_run_sees_new_memory(client, model):
    """Memory is read once per thread."""
    old, new = unique(), unique()
    Chat(client, "learner").say(write("/memories/AGENTS.md", old))
    chat = Chat(client, "learner").say(write("/memories/AGENTS.md", new))
    assert among(system_of(bodies(model, chat.say(DONE).script)[0]), [old, new]) == {new}


def test_a_threads_next_run_sees_a_new_skill(client, model):
    """Skills are listed once per thread."""
    chat = Chat(client, "learner").say(write("/skills/team/fresh/SKILL.md", skill("fresh", "mark-fresh")))
    assert "mark-fresh" in system_of(bodies(model, chat.say(DONE).script)[0])
