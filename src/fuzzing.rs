//! What must hold of our own parsers for any bytes. The targets in `tests/fuzz` call these, and no other build has them.

#![allow(clippy::unwrap_used)]

use serde_json::json;

use crate::{
    base::Object,
    domain::StateInput,
    files::{FilePath, Pattern},
    middleware::Manifest,
    model::checks,
    thread::Message,
    wire::{self, stream::partial::parse_unfinished},
};

/// A provider's response.
pub fn provider_stream(input: &[u8]) {
    checks::check_stream(input);
}

/// A run's `input`. What is accepted can be sent to any provider, and a client can send back what it is shown of it.
pub fn message_input(input: &[u8]) {
    let Ok(given) = wire::parse_json(input).and_then(wire::read::<StateInput>) else { return };
    let messages = |input: StateInput| Vec::from_iter(input.put_messages().map(|message| Message::clone(message)));
    let given = messages(given);
    checks::check_sendable(&given);

    let shown = json!({ "messages": given.iter().map(wire::Message::from).collect::<Vec<_>>() });
    let repeated = messages(wire::read(shown).unwrap());
    assert_eq!(given.len(), repeated.len());
    for (given, repeated) in given.iter().zip(&repeated) {
        assert!(given.is_repeated_by(repeated), "{given:?} came back as {repeated:?}");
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

/// A path, a directory and a pattern, one a line.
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
        ("front_matter", front_matter),
        ("message_input", message_input),
        ("paths", paths),
        ("provider_stream", provider_stream),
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
