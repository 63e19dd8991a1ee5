//! The context fields that are marked `secret`. They are in the clear only in the memory of a run at work.
//!
//! They are also opened to check a context against its schema, and to plan a cron's run, but are never stored open.

use std::{collections::BTreeSet, sync::OnceLock};

use arc_swap::ArcSwap;

use crate::{
    agent::Schema,
    base::{Keyring, Object, texts_in},
    compile::Registry,
    domain::Sealed,
};

/// Where a request for a run may have context.
const CONTEXTS: [(&str, &str); 2] = [("context", ""), ("config", "/configurable")];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error(
        "the secret context field `{0}` was sealed with a key that HARNESSD_SECRET_KEY no longer has; \
         add that key to it, or send the field again"
    )]
    KeyGone(String),
    #[error("the system has no random numbers to seal with")]
    NoRandomness,
}

type Result<T, E = SecretError> = std::result::Result<T, E>;

pub(crate) struct Secrets {
    /// Those of all the agents, since a context passes from one agent to another.
    fields: ArcSwap<BTreeSet<String>>,
    /// Without a configured key it is made at its first use, which spares start-up the wait for randomness.
    keyring: OnceLock<Option<Keyring>>,
    has_lasting_key: bool,
}

impl Secrets {
    /// `key` is the value of `HARNESSD_SECRET_KEY`.
    pub fn new(registry: &Registry, key: Option<&str>) -> Result<Self, String> {
        let keyring = key.map(Keyring::parse).transpose().map_err(|fault| format!("HARNESSD_SECRET_KEY: {fault}"))?;
        let keyring = keyring.map_or_else(OnceLock::new, |keyring| Some(keyring).into());
        let secrets = Self { fields: ArcSwap::default(), keyring, has_lasting_key: key.is_some() };
        secrets.add_fields_of(registry).map(|()| secrets)
    }

    /// No field stops being secret before a restart, since runs that are at work may hold its values.
    pub fn add_fields_of(&self, registry: &Registry) -> Result<(), String> {
        let schemas = registry.iter().filter_map(|known| known.agent.context_schema.as_ref());
        let mut fields: BTreeSet<_> = schemas.flat_map(Schema::secret_fields).cloned().collect();
        let of_field = fields.first().map(|field| format!("the context field `{field}` is secret"));
        let of_connection = registry.connections.keys().next().map(|name| format!("a token for `{name}` is secret"));
        if let Some(reason) = of_field.or(of_connection).filter(|_| !self.has_lasting_key) {
            return Err(format!(
                "{reason}, so HARNESSD_SECRET_KEY must be set to seal it with; `openssl rand -hex 32` makes one"
            ));
        }
        fields.extend(self.fields.load().iter().cloned());
        self.fields.store(fields.into());
        Ok(())
    }

    fn is_secret(&self, field: &str) -> bool {
        self.fields.load().contains(field)
    }

    pub fn seal(&self, purpose: &str, value: &impl serde::Serialize) -> Result<String> {
        let keyring = self.keyring.get_or_init(Keyring::random).as_ref();
        let sealed = keyring.and_then(|keyring| keyring.seal(purpose, value));
        sealed.ok_or(SecretError::NoRandomness)
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Option<T> {
        self.keyring.get()?.as_ref()?.open(purpose, sealed)
    }

    /// Seals even what looks sealed, so that a client who has read a table cannot put its values to use.
    pub fn seal_context(&self, context: &mut Object) -> Result<()> {
        for (field, value) in context.iter_mut().filter(|(field, value)| self.is_secret(field) && !value.is_null()) {
            *value = Sealed::wrap(self.seal(&purpose(field), value)?);
        }
        Ok(())
    }

    pub fn open_context(&self, context: &mut Object) -> Result<()> {
        for (field, value) in context.iter_mut().filter(|(field, _)| self.is_secret(field)) {
            if let Some(sealed) = Sealed::text(value) {
                *value = self.open(&purpose(field), sealed).ok_or_else(|| SecretError::KeyGone(field.clone()))?;
            }
        }
        Ok(())
    }

    /// Seals the context in the JSON of a request for a run, as a cron keeps it.
    pub fn seal_request(&self, request: &mut Object) -> Result<()> {
        each_context(request, |context| self.seal_context(context))
    }

    pub fn open_request(&self, request: &mut Object) -> Result<()> {
        each_context(request, |context| self.open_context(context))
    }

    /// The secret texts in an opened context.
    pub fn texts_in<'a>(&self, context: &'a Object) -> Vec<&'a str> {
        self.fields.load().iter().filter_map(|field| context.get(field)).flat_map(texts_in).collect()
    }
}

fn purpose(field: &str) -> String {
    format!("context {field}")
}

fn each_context(request: &mut Object, change: impl Fn(&mut Object) -> Result<()>) -> Result<()> {
    CONTEXTS.into_iter().try_for_each(|(key, below)| {
        request.get_mut(key).and_then(|value| value.pointer_mut(below)?.as_object_mut()).map_or(Ok(()), &change)
    })
}
