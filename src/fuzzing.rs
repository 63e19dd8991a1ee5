//! What must hold of our own parsers for any bytes. The targets in `tests/fuzz` call these, and no other build has them.

#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};

use crate::{
    agent::{Schema, coerce_arguments},
    base::{ChainId, JsonShape, Object},
    domain::{RequestedWork, RunRequest, StateInput, Template},
    files::{self, FilePath, Pattern},
    middleware::Manifest,
    model::checks,
    thread::{Message, View},
    tools,
    wire::{self, a2a::SendMessage, agui::RunAgentInput, openai::ChatRequest, stream::partial::parse_unfinished},
};

/// A provider's response. Each adapter reads the same reply however it is cut, and any provider can be sent that.
pub fn provider_stream(input: &[u8]) {
    checks::check_stream(input);
}

/// A run's `input`. What is accepted can be sent to any provider, and a client can send back what it is shown of it.
pub fn message_input(input: &[u8]) {
    let Ok(given) = wire::parse_json(input).and_then(wire::read::<StateInput>) else { return };
    let given = messages_of(&given);
    checks::check_sendable(&given);

    let shown = json!({ "messages": given.iter().map(wire::Message::from).collect::<Vec<_>>() });
    let repeated = messages_of(&wire::read(shown).unwrap());
    assert_eq!(given.len(), repeated.len());
    for (given, repeated) in given.iter().zip(&repeated) {
        assert!(given.is_repeated_by(repeated), "{given:?} came back as {repeated:?}");
    }
}

fn messages_of(input: &StateInput) -> Vec<Message> {
    input.put_messages().map(|message| Message::clone(message)).collect()
}

/// A request for a new thread and for one that has had a turn, read as each of the other protocols. What is accepted can
/// be sent to any provider.
pub fn protocol_request(input: &[u8]) {
    let Ok(body) = wire::parse_json(input) else { return };
    let turn = json!({ "messages": [
        { "id": "1", "role": "user", "content": "a" },
        { "id": "2", "role": "assistant", "content": "", "tool_calls": [{ "id": "c", "name": "f", "args": {} }] },
        { "id": "3", "role": "tool", "tool_call_id": "c", "content": "r" },
    ] });
    let mut begun = View::default();
    begun.agent.messages = Vec::from_iter(wire::read::<StateInput>(turn).unwrap().put_messages().cloned()).into();
    for view in [View::default(), begun] {
        check_chat_requests(&body, &view);
    }
    // A2A sends no history, so it is read the same way for any thread.
    check_work(wire::read::<SendMessage>(body).and_then(|message| message.first_work(ChainId::generate())));
}

fn check_chat_requests(body: &Value, view: &View) {
    let blank = RunRequest::new("agent", None, StateInput::default());
    let chat = ChatRequest::read(body.clone(), None).and_then(|chat| {
        let mut request = blank.clone();
        chat.fill(&mut request, view, &[])?;
        Ok(request.work)
    });
    let agui = RunAgentInput::read(body.clone()).and_then(|agui| {
        let mut request = blank.clone();
        agui.fill(&mut request, view, &[], |_| None)?;
        Ok(request.work)
    });
    check_work(chat);
    check_work(agui);
}

fn check_work<E>(work: Result<RequestedWork, E>) {
    if let Ok(RequestedWork::Input(input)) = work {
        checks::check_sendable(&messages_of(&input));
    }
}

/// A line from an MCP server. The SDK can read it once it is mended, and a sound one keeps its id.
pub fn mcp_answer(input: &[u8]) {
    tools::check_mcp_answer(&String::from_utf8_lossy(input));
}

/// A tool's schema and a call's arguments, as a list of the two. Coercion leaves arguments that fit the schema fitting.
pub fn tool_schema(input: &[u8]) {
    let Ok((parameters, given)) = serde_json::from_slice::<(Value, Object)>(input) else { return };
    checks::check_parameters(&parameters);

    let mut coerced = given.clone();
    coerce_arguments(&mut coerced, &parameters);
    let Ok(schema) = Schema::new(parameters) else { return };
    if schema.check(&given.into()).is_ok() {
        assert_eq!(schema.check(&coerced.into()), Ok(()));
    }
}

/// A request's body. The limits rest on its measure, so it is never deeper, and never has more values, than that says.
pub fn json_shape(input: &[u8]) {
    fn is_within(value: &Value, depth: usize, values: &mut usize) -> bool {
        *values = values.checked_sub(1).unwrap();
        match value {
            Value::Array(items) => depth > 0 && items.iter().all(|item| is_within(item, depth - 1, values)),
            Value::Object(fields) => depth > 0 && fields.values().all(|field| is_within(field, depth - 1, values)),
            _ => true,
        }
    }
    let mut shape = JsonShape::of(input);
    if let Ok(value) = serde_json::from_slice(input) {
        assert!(is_within(&value, shape.depth, &mut shape.values));
    }
}

/// A template of the config. Only its names are replaced, and only its doubled braces are made single.
pub fn template(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(template) = Template::parse(&text, &["a", "b.c"]) else { return };
    let refilled = template.fill_by(|name| format!("{{{name}}}"));
    if text.contains("{{") {
        assert_eq!(refilled.replace(['{', '}'], ""), text.replace(['{', '}'], ""));
    } else {
        assert_eq!(refilled, text);
    }
}

/// A tool call's arguments, while they are being written. Whole ones are read as they are.
pub fn unfinished_json(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let read = parse_unfinished(&text);
    if let Ok(whole) = serde_json::from_str::<Object>(&text) {
        assert_eq!(read, Some(whole));
    }
}

/// A path, a directory and a pattern, one a line. A path has one spelling and no `..`, and no search or permission
/// check passes over a directory in which its pattern has a match.
pub fn paths(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let [path, directory, pattern] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let Ok(path) = FilePath::parse(path) else { return };
    assert!(path.starts_with('/') && path.segments().all(|name| name != ".." && !name.contains(['\\', '\0'])));
    assert_eq!(FilePath::exact(&path).as_ref(), Some(&path));

    if let Ok(directory) = FilePath::parse(directory) {
        assert_eq!(directory.join(&path).strip(&directory).as_ref(), Some(&path));
        assert_eq!(directory.contains(&path), path.strip(&directory).is_some());
    }
    // Searches and permissions pass over a directory on the word of these two.
    for pattern in [Pattern::for_search(pattern), Pattern::for_rule(pattern)].iter().flatten() {
        if pattern.matches(&path) {
            assert!(std::iter::successors(path.parent(), FilePath::parent).all(|up| pattern.could_match_below(&up)));
            assert!(pattern.literal_prefixes().any(|prefix| prefix.contains(&path)));
        }
    }
}

/// An entry of a sandbox's allow-list, and on the next line a host that a command asks for.
pub fn allow_list(input: &[u8]) {
    if let Some((entry, host)) = String::from_utf8_lossy(input).split_once('\n') {
        files::check_allow_list(entry, host.trim_end());
    }
}

/// A `SKILL.md`. No field that goes into the prompt has a second line.
pub fn front_matter(input: &[u8]) {
    let Ok(skill) = Manifest::parse(&String::from_utf8_lossy(input)) else { return };
    assert!(!skill.name.is_empty() && !skill.description.is_empty());
    let fields = [skill.name, skill.description, skill.license, skill.compatibility];
    for field in fields.iter().chain(&skill.allowed_tools).chain(&skill.include_tools) {
        assert!(!field.contains(['\n', '\r']), "{field:?}");
    }
}

#[test]
fn every_target_passes_its_seeds() {
    type Target = fn(&[u8]);
    let targets: [(_, Target); _] = [
        ("allow_list", allow_list),
        ("front_matter", front_matter),
        ("json_shape", json_shape),
        ("mcp_answer", mcp_answer),
        ("message_input", message_input),
        ("paths", paths),
        ("protocol_request", protocol_request),
        ("provider_stream", provider_stream),
        ("template", template),
        ("tool_schema", tool_schema),
        ("unfinished_json", unfinished_json),
    ];
    for (name, target) in targets {
        for seed in std::fs::read_dir(format!("{}/tests/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let seed = seed.unwrap().path();
            println!("{}", seed.display());
            target(&std::fs::read(seed).unwrap());
        }
    }
}
