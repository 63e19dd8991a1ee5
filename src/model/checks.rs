//! What must hold of the adapters for any input. The unit tests and the fuzz targets share it.

#![allow(clippy::unwrap_used)]

use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    api::{Anthropic, Chat, Gemini, Responses},
    arguments::parse_call,
    dialect::Dialect,
    draft::Draft,
    failure::Failure,
    reader::Reader,
    remote::Remote,
    *,
};
use crate::thread::{Withheld, paired};

impl ReplyStream for Vec<Delta> {
    fn push(&mut self, delta: Delta) {
        Vec::push(self, delta);
    }

    fn restart(&mut self) {
        self.clear();
    }
}

pub(super) fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// A preset's model, with every key variable set.
pub(super) fn remote<D: Dialect>(spec: &str, options: Value) -> Arc<Remote<D>> {
    static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| {
        Providers::in_environment(&Default::default(), &|name| name.ends_with("KEY").then(|| "k".into()))
    });
    let spec = PROVIDERS.resolve(spec).unwrap();
    Remote::new(PROVIDERS.endpoint(&spec.provider).unwrap(), &spec, &from(options)).unwrap().into()
}

pub(super) fn request<D: Dialect>(model: &Arc<Remote<D>>, messages: &[Message]) -> ModelRequest {
    ModelRequest::new(model.clone(), messages.iter().cloned().map(Arc::new).collect())
}

/// Reads one reply, and checks that the deltas add up to it.
pub(super) fn read_chunks<'a, D: Dialect>(
    request: &ModelRequest,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(Message, Vec<Delta>), Failure> {
    let mut deltas = Vec::new();
    let mut draft = Draft::new(request, &mut deltas);
    let mut reader = Reader::<D>::new(&mut draft, None);
    chunks.into_iter().try_for_each(|chunk| reader.feed(chunk))?;
    reader.end()?;
    let reply = draft.to_message(D::API, Withheld::default())?;

    let (mut text, mut calls) = (String::new(), std::collections::BTreeMap::new());
    for delta in &deltas {
        match delta {
            Delta::Text(more) => text.push_str(more),
            Delta::Call { index, id, name } => assert!(calls.insert(*index, (id, name, String::new())).is_none()),
            Delta::Arguments { index, text } => calls.get_mut(index).unwrap().2.push_str(text),
            Delta::Reasoning(_) => {}
        }
    }
    assert_eq!(text, reply.text());
    for (index, (id, name, arguments)) in calls {
        let call = &reply.calls()[index];
        assert_eq!((id, name), (&call.id, &call.name));
        match &call.malformed {
            Some(malformed) => assert_eq!(malformed.text, arguments),
            None => assert_eq!(*call, parse_call(id.clone(), name, &arguments)),
        }
    }
    Ok((reply, deltas))
}

/// Each adapter reads the same reply however the stream is cut, and can send that reply back.
pub(crate) fn check_stream(stream: &[u8]) {
    fn check<D: Dialect>(stream: &[u8]) {
        let request = request(&remote::<D>("vllm:m", json!({})), &[Message::human("hi")]);
        let [whole, cut] = [usize::MAX, stream.len() % 13 + 1]
            .map(|size| read_chunks::<D>(&request, stream.chunks(size)).ok().map(|(reply, _)| reply));
        // Ids are made up where the stream has none.
        let comparable = |reply: &Message| {
            let calls: Vec<_> = reply.calls().iter().map(|call| (call.name.clone(), call.args.clone())).collect();
            (reply.content.clone(), calls, reply.generation().map(|generation| (generation.finish, generation.usage)))
        };
        assert_eq!(whole.as_ref().map(comparable), cut.as_ref().map(comparable));
        if let Some(reply) = whole {
            check_sendable(&[Message::human("hi"), reply, Message::human("and?")]);
        }
    }

    check::<Anthropic>(stream);
    check::<Chat>(stream);
    check::<Gemini>(stream);
    check::<Responses>(stream);
}

/// Each adapter can write a request for this conversation.
pub(crate) fn check_sendable(messages: &[Message]) {
    fn check<D: Dialect>(messages: &[Message]) {
        let model = remote::<D>("vllm:m", json!({}));
        let mut request = request(&model, messages);
        request.messages = paired(request.messages);
        let (body, _) = model.encode(&request, Withheld::default(), None).unwrap();
        serde_json::from_slice::<serde::de::IgnoredAny>(&body).unwrap();
    }

    check::<Anthropic>(messages);
    check::<Chat>(messages);
    check::<Gemini>(messages);
    check::<Responses>(messages);
}

/// Whatever a tool's schema is, providers are sent a valid one for an object.
pub(crate) fn check_parameters(parameters: &Value) {
    let spec = ToolSpec::new("tool", "", parameters.clone());
    let sent: Value = serde_json::from_str(spec.plainly_named_parameters().get()).unwrap();
    assert_eq!(sent["type"], "object");
    assert!(jsonschema::draft202012::meta::is_valid(&sent), "{sent}");
}
