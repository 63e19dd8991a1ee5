//! A request's messages, put in the order and form that every provider accepts.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    ModelRequest,
    media::{Attachment, Media},
};
use crate::{
    base::Object,
    thread::{Content, Generation, Message, Role, ToolCall, Withheld},
};

/// Follows a conversation that would end on a reply, which providers refuse or take as a prefill.
const GO_ON: &str = "Continue.";
/// Stands for a result that has no content, which providers refuse too.
const NO_OUTPUT: &str = "(no output)";

pub(super) struct Conversation<'a> {
    /// The text of the system messages that it opens with.
    pub preamble: Vec<Cow<'a, str>>,
    /// None is empty. The first is from the user, and the last is not a reply, unless the rules ask for that.
    pub turns: Vec<Turn<'a>>,
    /// What it holds that a provider might object to.
    pub holds: Withheld,
    /// Its calls have the [plain names](super::schema::PlainNames) of their parameters.
    pub has_plain_names: bool,
}

pub(super) enum Turn<'a> {
    User(Vec<Part<'a>>),
    Reply(Reply<'a>),
    Results(Vec<CallResult<'a>>),
}

pub(super) enum Part<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Media(Media<'a>),
}

pub(super) struct Reply<'a> {
    pub text: Cow<'a, str>,
    pub calls: Vec<Call<'a>>,
    /// Empty unless the model that is being asked wrote this reply.
    layout: &'a [Value],
}

#[derive(Clone)]
pub(super) struct Call<'a> {
    /// Unique in the request, and in a form that the provider takes.
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub args: Cow<'a, Object>,
    pub stored: &'a ToolCall,
}

pub(super) struct CallResult<'a> {
    pub call: Call<'a>,
    pub failed: bool,
    pub parts: Vec<Part<'a>>,
}

/// A part of a reply, with the tags that the provider put on it.
pub(super) enum Piece<'a> {
    /// It is blank only if it has tags.
    Text(&'a str, Option<&'a Object>),
    Call(&'a Call<'a>, Option<&'a Object>),
    /// A block of the provider's own.
    Own(&'a Value),
}

/// What one provider's model takes.
pub(super) struct Rules<'a> {
    pub api: &'static str,
    pub takes: &'a dyn Fn(&Media) -> bool,
    /// Call ids must be exactly nine letters or digits.
    pub short_ids: bool,
    /// The names of parameters must keep to Anthropic's rule.
    pub plain_names: bool,
    /// The last message is the reply so far, for the model to go on with.
    pub ends_on_reply: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(request: &'a ModelRequest, rules: &Rules, withheld: Withheld) -> Self {
        let opening = request.messages.iter().take_while(|message| message.role == Role::System).count();
        let (preamble, messages) = request.messages.split_at(opening);
        let info = request.model.info();
        let is_own = |generation: &Generation| {
            generation.provider.as_ref() == Some(&info.provider) && generation.model.as_ref() == Some(&info.name)
        };
        let mut builder =
            Builder { request, rules, turns: Vec::new(), ids: HashSet::new(), holds: Withheld::default() };
        let newest_reply = messages.iter().rposition(|message| message.generation().is_some());
        for (index, (message, left_out)) in messages.iter().zip(left_out(messages, withheld, is_own)).enumerate() {
            let (media, is_new) = (!left_out.new_media, Some(index) > newest_reply);
            match &message.role {
                Role::Human => builder.user(&message.content, media, is_new),
                Role::System => builder.instruction(&message.text()),
                Role::Ai(generation) => builder.reply(message, generation, is_own(generation) && !left_out.reasoning),
                Role::Tool(_) => builder.result(message, media, is_new),
            }
        }
        let Builder { mut turns, holds, .. } = builder;
        let go_on = || Turn::User(vec![Part::Text(GO_ON.into())]);
        if matches!(turns.first(), Some(Turn::Reply(_))) {
            turns.insert(0, go_on());
        }
        if matches!(turns.last(), None | Some(Turn::Reply(_))) && !rules.ends_on_reply {
            turns.push(go_on());
        }
        let preamble = preamble.iter().map(|message| message.text()).filter(|text| !is_blank(text)).collect();
        Self { preamble, turns, holds, has_plain_names: rules.plain_names }
    }

    /// The system prompt as one text.
    pub fn system(&self, request: &'a ModelRequest) -> Option<Cow<'_, str>> {
        let parts = request.system.iter().map(|part| &*part.text).chain(self.preamble.iter().map(|text| &**text));
        joined(parts, "\n\n")
    }
}

/// For each message, whether its media (`new_media`) and its reasoning stay out of the request.
/// What a model had to be spared once stays out, or each later call would be refused first too.
fn left_out(messages: &[Arc<Message>], mut now: Withheld, is_own: impl Fn(&Generation) -> bool) -> Vec<Withheld> {
    let mut each = vec![now; messages.len()];
    for (message, left_out) in messages.iter().zip(&mut each).rev() {
        *left_out = now;
        if let Some(generation) = message.generation() {
            let then = if is_own(generation) { generation.withheld } else { Withheld::default() };
            now = Withheld {
                new_media: now.old_media || then.new_media,
                old_media: now.old_media || then.old_media,
                reasoning: now.reasoning || then.reasoning,
            };
        }
    }
    each
}

struct Builder<'a, 'r> {
    request: &'a ModelRequest,
    rules: &'r Rules<'r>,
    turns: Vec<Turn<'a>>,
    ids: HashSet<Cow<'a, str>>,
    holds: Withheld,
}

impl<'a> Builder<'a, '_> {
    fn user(&mut self, content: &'a Content, with_media: bool, is_new: bool) {
        let parts = self.parts(content, None, with_media, is_new);
        if !parts.is_empty() {
            self.turns.push(Turn::User(parts));
        }
    }

    /// Many models take a system message at the start only.
    fn instruction(&mut self, text: &str) {
        self.turns.push(Turn::User(vec![Part::Text(format!("<system>\n{text}\n</system>").into())]));
    }

    fn reply(&mut self, message: &'a Message, generation: &'a Generation, with_reasoning: bool) {
        let text = Some(message.text()).filter(|text| !is_blank(text)).unwrap_or_default();
        let reasoning = generation.reasoning.as_ref().filter(|kept| with_reasoning && kept.api == self.rules.api);
        let layout = reasoning.and_then(|kept| kept.data.as_array()).map_or(&[][..], Vec::as_slice);
        let has_used_server_tools = !layout.is_empty() && message.content.media().next().is_some();
        if text.is_empty() && generation.calls.is_empty() && !has_used_server_tools {
            return;
        }
        self.holds.reasoning |= !layout.is_empty();
        let calls = generation.calls.iter().map(|stored| self.call(stored)).collect();
        self.turns.push(Turn::Reply(Reply { text, calls, layout }));
    }

    fn call(&mut self, stored: &'a ToolCall) -> Call<'a> {
        let fits = match self.rules.short_ids {
            true => stored.id.len() == 9 && stored.id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            false => (1..=40).contains(&stored.id.len()) && stored.id.chars().all(is_name_char),
        };
        let mut id = Cow::Borrowed(&*stored.id);
        if !fits || self.ids.contains(&id) {
            let length = if self.rules.short_ids { 9 } else { 24 };
            id = digest(&format!("{}:{id}", self.ids.len()), length).into();
        }
        self.ids.insert(id.clone());
        let names = self.rules.plain_names.then(|| self.request.plain_names(&stored.name)).flatten();
        let args = names.map_or(Cow::Borrowed(&stored.args), |names| Cow::Owned(names.to_plain(&stored.args)));
        Call { id, name: portable_name(&stored.name), args, stored }
    }

    fn result(&mut self, message: &'a Message, with_media: bool, is_new: bool) {
        let (calls, answered) = match &self.turns[..] {
            [.., Turn::Reply(reply)] => (&reply.calls, 0),
            [.., Turn::Reply(reply), Turn::Results(results)] => (&reply.calls, results.len()),
            _ => return,
        };
        // The loop has paired them: each call has one result, in order.
        let (Some(call), Some(answer)) = (calls.get(answered).cloned(), message.answer()) else { return };
        let path = call.stored.args.get("file_path").and_then(Value::as_str);
        let mut parts = self.parts(&message.content, path, with_media, is_new);
        if parts.is_empty() {
            parts.push(Part::Text(NO_OUTPUT.into()));
        }
        let result = CallResult { call, failed: answer.failed, parts };
        match self.turns.last_mut() {
            Some(Turn::Results(results)) => results.push(result),
            _ => self.turns.push(Turn::Results(vec![result])),
        }
    }

    fn parts(&mut self, content: &'a Content, path: Option<&'a str>, with_media: bool, is_new: bool) -> Vec<Part<'a>> {
        let text = |text: &'a str| (!is_blank(text)).then(|| Part::Text(text.into()));
        let blocks = match content {
            Content::Text(whole) => return text(whole).into_iter().collect(),
            Content::Blocks(blocks) => blocks,
        };
        let parts = blocks.iter().filter_map(|block| {
            if let Some(block) = Content::text_of(block) {
                return text(block);
            }
            let attachment = Attachment::new(block, path);
            if let Some(inlined) = attachment.inlined() {
                return Some(Part::Text(inlined.into()));
            }
            let Some(media) = attachment.media().filter(|media| with_media && (self.rules.takes)(media)) else {
                return Some(Part::Text(attachment.note().into()));
            };
            *if is_new { &mut self.holds.new_media } else { &mut self.holds.old_media } = true;
            Some(Part::Media(media))
        });
        parts.collect()
    }
}

impl Reply<'_> {
    pub fn own_blocks(&self) -> impl Iterator<Item = &Value> {
        self.layout.iter().filter_map(|slot| slot.get("own"))
    }

    /// Its text, its calls and the provider's own blocks, in the order in which they came.
    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let mut pieces = Vec::with_capacity(self.layout.len().max(self.calls.len() + 1));
        let mut text = &*self.text;
        let mut calls = self.calls.iter().peekable();
        let last_text = self.layout.iter().rposition(|slot| slot["text"].as_u64().is_some_and(|len| len > 0));
        for (index, slot) in self.layout.iter().enumerate() {
            let tags = slot["tags"].as_object().filter(|tags| !tags.is_empty());
            if let Some(block) = slot.get("own") {
                pieces.push(Piece::Own(block));
            } else if let Some(len) = slot["text"].as_u64() {
                // The text may have been edited since, so the last run takes whatever is left.
                let cut = text.split_at_checked(len as usize).filter(|_| Some(index) != last_text);
                let run;
                (run, text) = cut.unwrap_or((text, ""));
                if !is_blank(run) || tags.is_some() {
                    pieces.push(Piece::Text(run, tags));
                }
            } else if let Some(call) = calls.next_if(|call| slot["call"] == *call.stored.id) {
                pieces.push(Piece::Call(call, tags));
            }
        }
        pieces.extend((!is_blank(text)).then_some(Piece::Text(text, None)));
        pieces.extend(calls.map(|call| Piece::Call(call, None)));
        pieces
    }
}

impl<'a> Part<'a> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Media(_) => None,
        }
    }

    pub fn media(&self) -> Option<&Media<'a>> {
        match self {
            Self::Text(_) => None,
            Self::Media(media) => Some(media),
        }
    }
}

/// The text among these parts, as one.
pub(super) fn text_of<'a>(parts: &'a [Part]) -> Option<Cow<'a, str>> {
    joined(parts.iter().filter_map(Part::text), "\n")
}

/// The text, if these parts are nothing else.
pub(super) fn only_text<'a>(parts: &'a [Part]) -> Option<Cow<'a, str>> {
    parts.iter().all(|part| part.text().is_some()).then(|| text_of(parts)).flatten()
}

fn joined<'a>(parts: impl Iterator<Item = &'a str>, separator: &str) -> Option<Cow<'a, str>> {
    parts.map(Cow::Borrowed).reduce(|all, next| (all.into_owned() + separator + next.as_ref()).into())
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

/// The name itself if every provider takes it as a tool's, or else the nearest that they do.
pub(crate) fn portable_name(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = 64;
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
    if starts_well && name.len() <= LONGEST && name.chars().all(is_name_char) {
        return name.into();
    }
    let mut portable = if starts_well { String::new() } else { "_".to_owned() };
    portable.extend(name.chars().map(|char| if is_name_char(char) { char } else { '_' }));
    if portable.len() > LONGEST {
        portable = format!("{}_{}", &portable[..LONGEST - 9], digest(name, 8));
    }
    portable.into()
}

fn is_name_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || matches!(char, '_' | '-')
}

/// The first `length` hex digits of the data's SHA-256.
pub(crate) fn digest(data: &(impl AsRef<[u8]> + ?Sized), length: usize) -> String {
    let nibbles = Sha256::digest(data).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).take(length).collect()
}
