//! Where a config uses the environment, which is how secrets get into it.

use std::{cell::RefCell, collections::BTreeSet};

use super::{
    Node, Position,
    variables::{Environment, expand},
};
use crate::base::Secret;

const PROMPT_KEYS: [&str; 6] =
    ["system_prompt", "run_prompt", "base_system_prompt", "system_prompt_suffix", "summary_prompt", "description"];
/// A variable with one of these in its name is taken for a credential.
const CREDENTIAL_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASSW", "AUTH", "CREDENTIAL"];

#[derive(Debug, Default)]
pub(crate) struct Expansions {
    /// The names of the variables in prompts, each with its place.
    pub in_prompts: BTreeSet<(Position, String)>,
    /// The values of the variables that are named like credentials, wherever they are used.
    pub credentials: Vec<Secret>,
}

impl Expansions {
    pub(super) fn of(root: &Node, environment: Environment<'_>) -> Self {
        let mut found = Self::default();
        for (key, scalar, at) in root.scalars() {
            for name in scalar.unexpanded.iter().flat_map(|text| variables_in(text, environment)) {
                found.note(name, key, at, environment);
            }
        }
        found
    }

    fn note(&mut self, variable: String, key: &str, at: &Position, environment: Environment<'_>) {
        if CREDENTIAL_WORDS.iter().any(|word| variable.to_uppercase().contains(word)) {
            let value = environment(&variable).map(|value| Secret::from(value.trim()));
            self.credentials.extend(value.filter(|value| !self.credentials.contains(value)));
        }
        if PROMPT_KEYS.contains(&key) {
            self.in_prompts.insert((at.clone(), variable));
        }
    }
}

/// Those that expanding the text looks up, whether or not they are set.
fn variables_in(text: &str, environment: Environment<'_>) -> Vec<String> {
    let names = RefCell::new(Vec::new());
    let noting = |name: &str| {
        names.borrow_mut().push(name.to_owned());
        environment(name)
    };
    expand(text, &noting).ok();
    names.into_inner()
}
