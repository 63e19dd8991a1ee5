//! The routes with their fields, and the config's keys with their defaults.

use std::{collections::HashSet, fs};

use super::{config_schema, openapi, releases};
use crate::support::*;

/// Keywords that only explain.
const PROSE: [&str; 5] = ["description", "summary", "title", "info", "tags"];

/// Keywords whose keys are names, so that `description` among them is a field.
const NAMED: [&str; 2] = ["properties", "paths"];

/// Who writes what a schema describes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Writer {
    User,
    Server,
}

/// Two versions of one document.
struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    /// The pairs that are being compared, since a schema can hold itself.
    open: HashSet<(*const Value, *const Value, Writer)>,
}

impl<'a> Comparison<'a> {
    fn losses(old: &'a Value, new: &'a Value, writer: Writer) -> Vec<String> {
        Self { old, new, open: HashSet::new() }.compare(old, new, "", writer)
    }

    /// The places where `new` lacks something of `old`, or asks more of its writer.
    fn compare(&mut self, old: &'a Value, new: &'a Value, path: &str, writer: Writer) -> Vec<String> {
        let (old, new) = (resolved(old, self.old), resolved(new, self.new));
        let pair = (&raw const *old, &raw const *new, writer);
        if !self.open.insert(pair) {
            return Vec::new();
        }
        let losses = match (old, new) {
            // What was the only shape may become one of several, as long as it is still there whole.
            (Value::Object(_), _) if let (None, Some(shapes)) = (old.get("anyOf"), new["anyOf"].as_array()) => {
                let spread_over_shapes = self.compare_objects(old, new, path, writer);
                let in_one_shape = shapes.iter().map(|shape| self.compare(old, shape, path, writer));
                in_one_shape.chain([spread_over_shapes]).min_by_key(Vec::len).unwrap()
            }
            (Value::Object(_), Value::Object(_)) => self.compare_objects(old, new, path, writer),
            (Value::Array(items), Value::Array(offered)) => (items.iter())
                .flat_map(|item| {
                    let closest = offered.iter().map(|new| self.compare(item, new, path, writer)).min_by_key(Vec::len);
                    closest.unwrap_or_else(|| vec![path.to_owned()])
                })
                .collect(),
            _ if old == new => Vec::new(),
            _ => vec![format!("{path}: {old}")],
        };
        self.open.remove(&pair);
        losses
    }

    fn compare_objects(&mut self, old: &'a Value, new: &'a Value, path: &str, writer: Writer) -> Vec<String> {
        // A field may be named like a keyword, as a permission's `paths` is.
        let above_keyword = NAMED.iter().find_map(|keyword| path.strip_suffix(keyword));
        let is_names = above_keyword.is_some_and(|above| !above.ends_with("/properties/"));
        let mut losses = Vec::new();
        for (key, value) in old.as_object().unwrap() {
            let path = format!("{path}/{key}");
            match key.as_str() {
                _ if is_names => losses.extend(self.compare(value, &new[key], &path, writer)),
                "description" if stated_default(value).is_some_and(|old| Some(old) != stated_default(&new[key])) => {
                    losses.push(format!("{path}: the default"));
                }
                "type" if value.as_array().is_some_and(|types| types.iter().all(|it| has_bare_shape(new, it))) => {}
                // They are reached through references, which say who writes them.
                "definitions" | "schemas" => {}
                "required" if writer == Writer::User => {}
                "requestBody" | "parameters" => losses.extend(self.compare(value, &new[key], &path, Writer::User)),
                prose if PROSE.contains(&prose) => {}
                _ => losses.extend(self.compare(value, &new[key], &path, writer)),
            }
        }
        if writer == Writer::User && !is_names {
            let required = |schema: &Value| match &schema["required"] {
                Value::Array(names) => names.clone(),
                flag => Vec::from_iter((*flag == true).then(|| json!("it"))),
            };
            let added = required(new).into_iter().filter(|name| !required(old).contains(name));
            losses.extend(added.map(|name| format!("{path}: {name} is now required")));
        }
        losses
    }
}

/// Whether one of a schema's shapes is this type, and asks nothing more.
fn has_bare_shape(schema: &Value, kind: &Value) -> bool {
    let is_bare = |shape: &Value| shape.as_object().unwrap().keys().all(|key| key == "type" || PROSE.contains(&&**key));
    let mut shapes = schema["anyOf"].as_array().into_iter().flatten();
    shapes.any(|shape| (shape["type"] == *kind && is_bare(shape)) || has_bare_shape(shape, kind))
}

fn resolved<'a>(schema: &'a Value, document: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|target| document.pointer(&target[1..])).unwrap_or(schema)
}

/// The config's defaults are stated in words, as in "Default: 32."
fn stated_default(description: &Value) -> Option<String> {
    let words = description.as_str()?.split_once("Default:")?.1.split_whitespace().collect::<Vec<_>>().join(" ");
    Some(words.split(". ").next()?.trim_end_matches('.').to_owned())
}

fn snapshots(name: &str) -> impl Iterator<Item = Value> {
    releases().into_iter().map(move |release| fs::read_to_string(release.join(name)).unwrap().parse().unwrap())
}

#[tokio::test]
async fn nothing_of_a_releases_api_is_gone() {
    let today = openapi().await;
    for released in snapshots("openapi.json") {
        assert_eq!(Comparison::losses(&released, &today, Writer::Server), [""; 0]);
    }
}

#[tokio::test]
async fn nothing_of_a_releases_config_is_gone() {
    let today = config_schema().await;
    for released in snapshots("config.schema.json") {
        assert_eq!(Comparison::losses(&released, &today, Writer::User), [""; 0]);
    }
}

#[test]
fn each_kind_of_break_is_noticed() {
    for (name, writer, place, becomes) in [
        ("openapi.json", Writer::Server, "/paths/~1threads~1{thread_id}~1copy", Value::Null),
        ("openapi.json", Writer::Server, "/components/schemas/Assistant/properties/description", Value::Null),
        ("openapi.json", Writer::Server, "/components/schemas/Thread/required", json!(["thread_id"])),
        ("openapi.json", Writer::Server, "/components/schemas/ThreadPrune/required", json!(["thread_ids", "strategy"])),
        ("openapi.json", Writer::Server, "/components/schemas/Question", json!({ "anyOf": [{ "type": "string" }] })),
        ("config.schema.json", Writer::User, "/definitions/Limits/properties/body_mb", Value::Null),
        (
            "config.schema.json",
            Writer::User,
            "/definitions/BackendOptions/properties/network",
            json!({ "description": "Default: false.", "anyOf": [{ "type": "object" }, { "type": "null" }] }),
        ),
        (
            "config.schema.json",
            Writer::User,
            "/definitions/Limits/properties/body_mb/description",
            json!("Default: 8."),
        ),
    ] {
        let released = snapshots(name).next().unwrap();
        let mut broken = released.clone();
        *broken.pointer_mut(place).unwrap() = becomes;
        assert_ne!(Comparison::losses(&released, &broken, writer), [""; 0], "{place}");
    }
}
