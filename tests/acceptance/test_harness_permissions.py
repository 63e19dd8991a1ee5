"""Path rules of the `guarded` agent."""

import json

from conftest import call, script, together
from harness_kit import APPROVE, ECHO, Chat, among, bodies, read, task, write

FILES = {
    "/secrets/vault.txt": "needle classified",
    "/secrets/deep/inner.txt": "needle classified",
    "/secrets/public/faq.txt": "needle published",
    "/open.txt": "needle ordinary",
}
VISIBLE = {"/secrets/public/faq.txt", "/open.txt"}


def test_the_first_matching_rule_decides(client):
    reads = [read(path) for path in FILES]
    writes = [write(path, "new") for path in ("/secrets/vault.txt", "/secrets/public/new.txt", "/secrets-not.txt")]
    chat = Chat(client, "guarded").say(together(*reads), together(*writes), files=FILES)
    assert [result.failed for result in chat.results] == [True, True, False, False, True, False, False]
    assert chat.files == {**FILES, "/secrets/public/new.txt": "new", "/secrets-not.txt": "new"}


def test_denied_files_never_show_in_listings_or_searches(client, model):
    wide = [call("glob", pattern="**/*.txt")]
    wide += [call("grep", pattern="needle", output_mode=mode) for mode in ("files_with_matches", "content", "count")]
    aimed = [call("ls", path=path) for path in ("/", "/secrets", "/secrets/deep")]
    aimed += [
        call("glob", pattern="/secrets/**"),
        call("grep", pattern="needle", path="/secrets", output_mode="content"),
    ]
    chat = Chat(client, "guarded").say(together(*wide, *aimed), files=FILES)
    assert [among(result.text, FILES) for result in chat.results[:4]] == [VISIBLE] * 4
    assert among(json.dumps(bodies(model, chat.script)), ["classified", "vault.txt", "inner.txt"]) == set()


def test_a_denial_holds_for_every_spelling_of_the_path(client):
    spellings = [
        "secrets/vault.txt",
        "/secrets//vault.txt",
        "//secrets/vault.txt",
        "/./secrets/vault.txt",
        "/secrets/vault.txt/",
        "\\secrets\\vault.txt",
        "/secrets/public/../vault.txt",
    ]
    chat = Chat(client, "guarded").say(
        together(*map(read, spellings)), *(write(p, "x") for p in spellings), files=FILES
    )
    assert all(result.failed and "classified" not in result.text for result in chat.results)
    assert chat.files == FILES


def test_deleting_a_directory_with_denied_content_deletes_nothing(client):
    chat = Chat(client, "guarded").say(call("delete", file_path="/secrets"), files=FILES)
    assert chat.results[0].failed and chat.files == FILES


def test_subagents_are_bound_by_the_parents_rules(client):
    job = script(together(read("/secrets/vault.txt"), write("/secrets/new.txt", "x"), read("/open.txt")), ECHO)
    chat = Chat(client, "guarded").say(task(job), files=FILES)
    assert among(chat.results[0].text, ["classified", "ordinary"]) == {"ordinary"}
    assert chat.files == FILES


def test_an_interrupt_rule_pauses_only_its_operation_and_paths(client):
    steps = read("/prod/app.cfg"), write("/dev/app.cfg", "v2"), write("/prod/app.cfg", "v2")
    chat = Chat(client, "guarded").say(*steps, files={"/prod/app.cfg": "v1"})
    assert chat.asked == [("write_file", {"file_path": "/prod/app.cfg", "content": "v2"})]
    assert chat.files == {"/prod/app.cfg": "v1", "/dev/app.cfg": "v2"}
    assert chat.decide(APPROVE).files["/prod/app.cfg"] == "v2"
