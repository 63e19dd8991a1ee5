//! The state that a client holds, so that it is sent only changes.

use serde_json::{Value, json};

use crate::{base::Object, thread::View};

pub(super) struct ClientState {
    /// Its copy of the agent's keys.
    shared: Object,
    /// It has keys that the agent has not. A snapshot would have to repeat them, however large they are.
    has_own_keys: bool,
}

impl ClientState {
    /// Its `files` count as the agent's, so that they are taken from it once they are uploaded.
    pub fn new(state: Value, is_agents: impl Fn(&str) -> bool) -> Self {
        let mut shared = if let Value::Object(keys) = state { keys } else { Object::new() };
        let all = shared.len();
        shared.retain(|name, _| name == "files" || is_agents(name));
        Self { has_own_keys: shared.len() < all, shared }
    }

    /// The event that brings it up to date, unless it is.
    pub fn update(&mut self, view: &View) -> Option<Value> {
        let keys = &*view.agent.keys;
        if self.shared == *keys {
            return None;
        }
        let old = std::mem::replace(&mut self.shared, keys.clone());
        if !self.has_own_keys {
            return Some(json!({ "type": "STATE_SNAPSHOT", "snapshot": keys }));
        }
        let path = |name: &str| format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        let removed = old.keys().filter(|name| !keys.contains_key(*name));
        let removals = removed.map(|name| json!({ "op": "remove", "path": path(name) }));
        let changed = keys.iter().filter(|(name, value)| old.get(*name) != Some(value));
        let additions = changed.map(|(name, value)| json!({ "op": "add", "path": path(name), "value": value }));
        Some(json!({ "type": "STATE_DELTA", "delta": Vec::from_iter(removals.chain(additions)) }))
    }
}
