"""The file tools on the state backend."""

import re
from datetime import datetime

from conftest import call, together
from harness_kit import Chat, among, edit, read, write


def test_write_stores_the_text_and_overwriting_keeps_the_creation_time(client):
    text = 'naïve 汉字 🙂\n\t"quoted" \\ end\n'
    chat = Chat(client, "basic").say(write("/notes/a.md", text), read("/notes/a.md"))
    first = chat.values["files"]["/notes/a.md"]
    assert (first["content"], first["encoding"]) == (text, "utf-8")
    assert among(chat.results[1].text, text.splitlines()) == set(text.splitlines())

    second = chat.say(write("/notes/a.md", "new")).values["files"]["/notes/a.md"]
    assert (second["content"], second["created_at"]) == ("new", first["created_at"])
    assert datetime.fromisoformat(second["modified_at"]) >= datetime.fromisoformat(first["modified_at"])


def test_files_from_run_input_add_up_and_stay_in_their_thread(client):
    chat = Chat(client, "basic").say(files={"/one.txt": "first-text"})
    chat.say(read("/one.txt"), files={"/two.txt": "second-text"})
    assert "first-text" in chat.results[0].text
    assert chat.files == {"/one.txt": "first-text", "/two.txt": "second-text"}
    assert Chat(client, "basic").say(read("/one.txt")).results[0].failed


def test_read_pages_by_lines(client):
    rows = "".join(f"row-{n:03}\n" for n in range(250))
    steps = read("/rows"), read("/rows", offset=100, limit=3), read("/rows", offset=248), read("/rows", offset=250)
    default, window, tail, past = Chat(client, "basic").say(*steps, files={"/rows": rows}).results
    shown = [[int(n) for n in re.findall(r"row-(\d+)", result.text)] for result in (default, window, tail)]
    assert shown == [list(range(100)), [100, 101, 102], [248, 249]]
    assert "250" in default.text, "the model must learn how long the file is"
    assert past.failed


def test_edit_replaces_one_literal_match_or_all_on_request(client):
    chat = Chat(client, "basic").say(
        edit("/a", "f(x).*", "$1 \\1"),
        edit("/b", "cat", "dog", replace_all=True),
        files={"/a": "let y = f(x).*;\nfxx\n", "/b": "cat cat\ncat"},
    )
    assert [result.failed for result in chat.results] == [False, False]
    assert chat.files == {"/a": "let y = $1 \\1;\nfxx\n", "/b": "dog dog\ndog"}


def test_failed_edits_change_nothing(client):
    steps = edit("/a", "twice", "x"), edit("/a", "absent", "x"), edit("/a", "", "x"), edit("/missing", "a", "b")
    chat = Chat(client, "basic").say(*steps, files={"/a": "twice twice"})
    assert [result.failed for result in chat.results] == [True] * 4
    assert chat.files == {"/a": "twice twice"}


def test_two_edits_of_one_file_in_one_reply_lose_nothing_silently(client):
    both = together(edit("/a", "one", "ONE"), edit("/a", "two", "TWO"))
    chat = Chat(client, "basic").say(both, files={"/a": "one two"})
    first, second = chat.results
    assert not first.failed
    assert chat.files["/a"] == ("ONE two" if second.failed else "ONE TWO")


def test_delete_removes_a_file_or_a_whole_directory(client):
    files = dict.fromkeys(["/old/a", "/old/deep/b", "/old2/c", "/single", "/kept"], "x")
    steps = [call("delete", file_path=path) for path in ("/old", "/single", "/never")]
    chat = Chat(client, "basic").say(*steps, files=files)
    assert [result.failed for result in chat.results] == [False, False, True]
    assert set(chat.files) == {"/old2/c", "/kept"}


def test_ls_shows_direct_children_only(client):
    files = dict.fromkeys(["/src/main.rs", "/src/net/tcp.rs", "/srcs/other.rs", "/top.md"], "x")
    [listing] = Chat(client, "basic").say(call("ls", path="/src"), files=files).results
    assert among(listing.text, [*files, "/src/net/"]) == {"/src/main.rs", "/src/net/"}


def test_glob_pattern_rules(client):
    files = dict.fromkeys(["/top.py", "/src/app.py", "/src/db/sql.py", "/src/conf.yml", "/src/.hidden.py"], "x")
    cases = [
        ({"pattern": "*.py"}, {"/top.py", "/src/app.py", "/src/db/sql.py"}),
        ({"pattern": "/*.py"}, {"/top.py"}),
        ({"pattern": "src/*.{py,yml}"}, {"/src/app.py", "/src/conf.yml"}),
        ({"pattern": "**/*.py", "path": "/src"}, {"/src/app.py", "/src/db/sql.py"}),
        ({"pattern": ".*.py"}, {"/src/.hidden.py"}),
        ({"pattern": "*.go"}, set()),
    ]
    chat = Chat(client, "basic").say(together(*(call("glob", **args) for args, _ in cases)), files=files)
    assert [among(result.text, files) for result in chat.results] == [expected for _, expected in cases]
    assert not any(result.failed for result in chat.results)


def test_grep_is_literal_and_has_three_modes(client):
    files = {"/hit.txt": "skip\n" * 6 + "alpha a.c\nbeta a.c\ngamma a.c\n", "/regex.txt": "abc", "/case.txt": "A.C"}
    modes = {}, {"output_mode": "content"}, {"output_mode": "count"}
    chat = Chat(client, "basic").say(*(call("grep", pattern="a.c", **mode) for mode in modes), files=files)
    names, content, count = (result.text for result in chat.results)
    assert [among(text, files) for text in (names, content, count)] == [{"/hit.txt"}] * 3
    assert "alpha" not in names + count
    assert re.search(r"\b7\b.*alpha a\.c", content) and "skip" not in content
    assert re.search(r"/hit\.txt\D+3\b", count)


def test_paths_are_normalised_and_traversal_is_refused(client):
    good = ["plain.txt", "/a//b/./c.txt", "/dots..in..name"]
    bad = ["/a/../up.txt", "../up.txt", "~/home.txt", "C:\\drive.txt"]
    chat = Chat(client, "basic").say(together(*(write(path, "x") for path in good + bad)))
    assert [result.failed for result in chat.results] == [False] * 3 + [True] * 4
    assert set(chat.files) == {"/plain.txt", "/a/b/c.txt", "/dots..in..name"}
