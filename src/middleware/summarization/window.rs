//! The part of a conversation that the model is sent. No I/O happens here.

use std::sync::Arc;

use serde_json::Value;

use super::{limits::Keep, meter::Meter};
use crate::{
    base::split_chars,
    middleware::filesystem::FileTool,
    thread::{Message, Role, Summary, ToolCall},
};

/// How much of a shortened argument stays.
const ARGUMENT_START: usize = 20;

pub(super) struct Window {
    pub summary: Option<Summary>,
    /// The messages from the summary's cutoff on, as they are to be sent.
    pub kept: Vec<Arc<Message>>,
    pub meter: Meter,
    /// The tokens of the latest reply and its request, unless a summary has come since.
    pub reported: u64,
}

impl Window {
    pub fn new(mut messages: Vec<Arc<Message>>, mut summary: Option<Summary>, meter: Meter) -> Self {
        // Clients can remove messages, until none is left after the cutoff.
        summary.iter_mut().for_each(|summary| summary.cutoff = summary.cutoff.min(messages.len()));
        let (cutoff, seen) = summary.as_ref().map_or((0, 0), |summary| (summary.cutoff, summary.seen));
        messages.drain(..cutoff);
        let older = seen.saturating_sub(cutoff).min(messages.len());
        drop_reasoning(&mut messages[..older]);

        let mut window = Self { summary, kept: messages, meter, reported: 0 };
        // The usage of a reply that used server tools counts all that they read, perhaps several times.
        let is_plain = |(_, message): &(usize, &Arc<Message>)| message.content.media().next().is_none();
        let mut newer = window.kept.iter().enumerate().skip(older).rev().filter(is_plain);
        if let Some((at, usage)) = newer.find_map(|(at, message)| Some((at, message.generation()?.usage?))) {
            window.reported = usage.total();
            window.meter.calibrate(&window.kept[..=at], usage.total().saturating_sub(window.summary_tokens()));
        }
        window
    }

    fn summary_tokens(&self) -> u64 {
        self.summary.as_ref().map_or(0, |summary| self.meter.message(&summary.message))
    }

    pub fn cutoff(&self) -> usize {
        self.summary.as_ref().map_or(0, |summary| summary.cutoff)
    }

    pub fn tokens(&self) -> u64 {
        self.meter.request(&self.kept) + self.summary_tokens()
    }

    pub fn message_count(&self) -> usize {
        self.kept.len() + usize::from(self.summary.is_some())
    }

    pub fn messages(&self) -> Vec<Arc<Message>> {
        self.summary.iter().map(|summary| &summary.message).chain(&self.kept).cloned().collect()
    }

    /// How many of the kept messages lie before the newest ones that `keep` spares. The newest is
    /// always spared, and so is the reply that any spared result answers.
    pub fn cut(&self, keep: Keep) -> usize {
        let spared = match keep {
            Keep::Messages(count) => count,
            Keep::Tokens(limit) => {
                let totals = self.kept.iter().rev().scan(0, |total, message| {
                    *total += self.meter.message(message);
                    Some(*total)
                });
                totals.take_while(|total| *total <= limit).count()
            }
        };
        let (before, after) = self.kept.split_at(self.kept.len().saturating_sub(spared.max(1)));
        let is_reply = |message: &Arc<Message>| message.generation().is_some();
        match after.iter().take_while(|message| !is_reply(message)).any(|message| message.answer().is_some()) {
            true => before.iter().rposition(is_reply).unwrap_or(0),
            false => before.len(),
        }
    }

    /// Puts a summary in place of the earlier one and the first `count` kept messages.
    pub fn condense(&mut self, count: usize, message: Message, file: Option<String>) -> Summary {
        let (cutoff, seen) = (self.cutoff() + count, self.cutoff() + self.kept.len());
        self.kept.drain(..count);
        drop_reasoning(&mut self.kept);
        self.reported = 0;
        self.summary.insert(Summary { cutoff, seen, message: message.into(), file }).clone()
    }

    /// Shortens the long strings that the first `count` messages gave `write_file` and `edit_file`.
    pub fn shorten_arguments(&mut self, count: usize, max_chars: usize) {
        let writes = |call: &ToolCall| matches!(FileTool::named(&call.name), Some(FileTool::Write | FileTool::Edit));
        let is_long = |value: &Value| value.as_str().is_some_and(|text| !split_chars(text, max_chars).1.is_empty());
        let shortened = |value: &Value| {
            format!("{}[... left out to save space]", split_chars(value.as_str().unwrap_or_default(), ARGUMENT_START).0)
        };
        for message in &mut self.kept[..count] {
            if message.calls().iter().any(|call| writes(call) && call.args.values().any(is_long))
                && let Role::Ai(reply) = &mut Arc::make_mut(message).role
            {
                let values = reply.calls.iter_mut().filter(|call| writes(call)).flat_map(|call| call.args.values_mut());
                values.filter(|value| is_long(value)).for_each(|value| *value = shortened(value).into());
            }
        }
    }
}

/// A provider signs reasoning for the conversation that it followed, which a summary has replaced.
fn drop_reasoning(messages: &mut [Arc<Message>]) {
    for message in messages {
        if message.generation().is_some_and(|reply| reply.reasoning.is_some())
            && let Role::Ai(reply) = &mut Arc::make_mut(message).role
        {
            reply.reasoning = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::{
        base::{CallId, Object},
        model::ModelInfo,
        thread::{Reasoning, Usage, paired},
    };

    fn window(messages: Vec<Arc<Message>>, summary: Option<Summary>) -> Window {
        Window::new(messages, summary, Meter::new(&ModelInfo::new("p", "m"), [].into_iter(), [].into_iter()))
    }

    /// Each turn is a user's message or not, and a reply with results of these sizes.
    fn conversation(turns: &[(bool, Vec<usize>)]) -> Vec<Arc<Message>> {
        let turn = |(user_speaks, results): &(bool, Vec<usize>)| {
            let calls: Vec<_> = results.iter().map(|_| ToolCall::new(CallId::generate(), "t", Object::new())).collect();
            let results = calls.iter().zip(results).map(|(call, size)| Message::failure(call, "x".repeat(*size)));
            let opening = user_speaks.then(|| Message::human("go")).into_iter().chain([Message::ai("", calls.clone())]);
            opening.chain(results).map(Arc::new).collect::<Vec<_>>()
        };
        turns.iter().flat_map(turn).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn summaries_keep_calls_and_results_paired_and_reload_the_same(
            turns in vec((any::<bool>(), vec(0..400usize, 0..11)), 1..12),
            keeps in vec(prop_oneof![(0..30usize).prop_map(Keep::Messages), (0..1500u64).prop_map(Keep::Tokens)], 1..4),
        ) {
            let all = conversation(&turns);
            let mut live = window(all.clone(), None);
            for keep in keeps {
                let summary = live.condense(live.cut(keep), Message::human("summary"), None);
                let (sent, dropped) = (live.messages(), all[..summary.cutoff].to_vec());
                prop_assert_eq!(&paired(sent.clone()), &sent);
                prop_assert_eq!(&paired(dropped.clone()), &dropped);
                prop_assert_eq!(sent.last(), all.last());
                prop_assert_eq!(window(all.clone(), Some(summary)).messages(), sent);
            }
        }
    }

    fn reply(tokens: u64) -> Arc<Message> {
        let mut message = Message::ai("x".repeat(388), Vec::new());
        let Role::Ai(reply) = &mut message.role else { unreachable!() };
        reply.usage = Some(Usage { input: tokens, ..Usage::default() });
        reply.reasoning = Some(Reasoning { api: "anthropic".to_owned(), data: json!("signed") });
        message.into()
    }

    #[test]
    fn reported_usage_raises_the_estimate_by_at_most_a_quarter() {
        assert_eq!([50, 120, 900].map(|reported| window(vec![reply(reported)], None).tokens()), [100, 120, 125]);
    }

    #[test]
    fn replies_from_before_a_summary_lose_their_reasoning_and_their_usage_is_ignored() {
        let summary = Summary { cutoff: 1, seen: 2, message: Message::human("summary").into(), file: None };
        assert_eq!(window(vec![reply(1), reply(900)], Some(summary.clone())).reported, 0);
        let later = window(vec![reply(1), reply(900), reply(7)], Some(summary));
        let reasoning: Vec<_> =
            later.kept.iter().map(|reply| reply.generation().unwrap().reasoning.is_some()).collect();
        assert_eq!((reasoning, later.reported), (vec![false, true], 7));
    }
}
