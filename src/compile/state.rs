//! The keys of an agent's state: the harness's own, and those that `state` declares.

use serde_json::{Value, json};

use super::Compiler;
use crate::{
    agent::{Schema, StateKey, StateKeys},
    config::{Named, StateKeyOptions},
    middleware::{AsyncSubagents, Rubric, StructuredResponse, TodoList},
    thread::Reducer,
};

fn built_in() -> [(&'static str, StateKey); 5] {
    let output = |reducer| StateKey { schema: None, reducer, private: false, input: false, from_tools: Vec::new() };
    let input =
        |schema: Value| StateKey { schema: Some(Schema::deferred(schema)), input: true, ..output(Reducer::Replace) };
    [
        (TodoList::KEY, StateKey { input: false, ..input(TodoList::schema()) }),
        (StructuredResponse::KEY, output(Reducer::Replace)),
        (AsyncSubagents::KEY, output(Reducer::Merge)),
        ("pinned_skills", input(json!({ "type": "array", "items": { "type": "string" } }))),
        (Rubric::KEY, input(json!({ "type": "string" }))),
    ]
}

pub(super) fn keys(compiler: &mut Compiler<'_>, declared: &Named<StateKeyOptions>) -> StateKeys {
    let mut keys = StateKeys(built_in().into_iter().map(|(name, key)| (name.to_owned(), key)).collect());
    for (name, options) in declared.iter() {
        // Names that start with `_` are kept for the private keys of middleware, and for the API's own.
        if keys.0.contains_key(&name.value) || ["messages", "files"].contains(&name.as_str()) || name.starts_with('_') {
            compiler.faults.add(name.position(), format!("the state key `{name}` is reserved; choose another name"));
        }
        let schema = options.schema.as_ref().and_then(|source| compiler.schema(source));
        options.from_tools.iter().for_each(|tool| compiler.catalog.mention(tool));
        let from_tools = options.from_tools.iter().map(|tool| tool.value.clone()).collect();
        let key = StateKey { schema, reducer: options.reducer, private: options.private, input: true, from_tools };
        keys.0.insert(name.value.clone(), key);
    }
    keys
}
