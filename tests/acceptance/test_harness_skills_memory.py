"""Skills, memory and store routes of the `learner` agent.

All its threads share one memory file, so these cases must not run in parallel with each other.
"""

from conftest import call, script, unique
from harness_kit import DONE, Chat, among, bodies, read, skill, system_of, task, write

NAMESPACE = ["learner"]


def prompt(client, model, files: dict[str, str] | None = None) -> str:
    return system_of(bodies(model, Chat(client, "learner").say(DONE, files=files).script)[0])


def test_the_prompt_lists_a_skill_and_its_body_is_read_on_demand(client, model):
    path = "/skills/base/release/SKILL.md"
    chat = Chat(client, "learner").say(read(path), files={path: skill("release", "Cuts a version.", "Tag-it-first.")})
    first, second = map(system_of, bodies(model, chat.script))
    assert among(first, ["Cuts a version.", path, "Tag-it-first."]) == {"Cuts a version.", path}
    assert "Tag-it-first." in chat.results[0].text and second == first


def test_a_later_source_replaces_a_skill_of_the_same_name(client, model):
    files = {
        "/skills/base/review/SKILL.md": skill("review", "base-review"),
        "/skills/base/deploy/SKILL.md": skill("deploy", "base-deploy"),
        "/skills/team/review/SKILL.md": skill("review", "team-review"),
    }
    text = prompt(client, model, files)
    assert among(text, ["base-review", "base-deploy", "team-review"]) == {"base-deploy", "team-review"}
    assert "/skills/base/review/SKILL.md" not in text


def test_broken_and_misplaced_skills_are_skipped(client, model):
    files = {
        "/skills/base/good/SKILL.md": skill("good", "mark-good"),
        "/skills/base/bare/SKILL.md": "description: mark-bare\n",
        "/skills/base/yaml/SKILL.md": "---\nname: [unclosed\ndescription: mark-yaml\n---\n",
        "/skills/base/nameless/SKILL.md": "---\ndescription: mark-nameless\n---\n",
        "/skills/base/group/nested/SKILL.md": skill("nested", "mark-nested"),
        "/skills/other/stray/SKILL.md": skill("stray", "mark-stray"),
    }
    marks = [f"mark-{name}" for name in ("good", "bare", "yaml", "nameless", "nested", "stray")]
    assert among(prompt(client, model, files), marks) == {"mark-good"}


def test_what_one_thread_writes_to_memory_is_in_the_next_threads_prompt(client, model):
    fact = unique()
    chat = Chat(client, "learner").say(write("/memories/AGENTS.md", f"Prefers {fact}."), DONE)
    assert len({system_of(body) for body in bodies(model, chat.script)}) == 1, "the prompt is fixed for a run"
    assert chat.files == {}
    assert client.store.get_item(NAMESPACE, "/AGENTS.md")["value"]["content"] == f"Prefers {fact}."
    assert f"Prefers {fact}." in prompt(client, model)


def test_memory_can_be_set_and_removed_through_the_store_api(client, model):
    fact, comment = unique(), unique()
    client.store.put_item(NAMESPACE, "/AGENTS.md", {"content": f"{fact}\n<!-- {comment}\n-->", "encoding": "utf-8"})
    assert among(prompt(client, model), [fact, comment]) == {fact}
    client.store.delete_item(NAMESPACE, "/AGENTS.md")
    assert fact not in prompt(client, model)


def test_general_purpose_gets_the_skills_but_not_the_memory(client, model):
    fact, job = unique(), script(DONE)
    client.store.put_item(NAMESPACE, "/AGENTS.md", {"content": fact, "encoding": "utf-8"})
    Chat(client, "learner").say(task(job), files={"/skills/team/lint/SKILL.md": skill("lint", "mark-lint")})
    assert among(system_of(bodies(model, job)[0]), [fact, "mark-lint"]) == {"mark-lint"}


def test_searches_from_the_root_span_state_and_store(client):
    word = unique()
    shared, local = f"/memories/{word}/a.md", f"/drafts/{word}.md"
    Chat(client, "learner").say(write(shared, word))
    steps = call("ls", path="/"), call("grep", pattern=word), call("glob", pattern=f"**/{word}/*.md")
    chat = Chat(client, "learner").say(
        *steps, call("delete", file_path=f"/memories/{word}"), read(shared), files={local: word}
    )
    listing, found, matched, deleted, gone = chat.results
    assert among(listing.text, ["/memories/", "/drafts/"]) == {"/memories/", "/drafts/"}
    assert among(found.text, [shared, local]) == {shared, local}
    assert among(matched.text, [shared, local]) == {shared}
    assert not deleted.failed and gone.failed
