//! The conversation that a client holds, in outline, so that it is sent the whole only when it has it wrong.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{base::MessageId, thread::Message};

#[derive(Default)]
pub(super) struct Transcript(Vec<Mark>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    /// A tool's result has none here: the client names its own results, and puts each beside its call.
    id: Option<MessageId>,
    digest: u64,
}

impl Mark {
    fn of(message: &Message) -> Self {
        let mut digest = DefaultHasher::new();
        (message.text(), message.answer().map(|answer| (&answer.call, answer.failed))).hash(&mut digest);
        message.calls().iter().for_each(|call| call.as_key().hash(&mut digest));
        Self { id: message.answer().is_none().then(|| message.id.clone()), digest: digest.finish() }
    }
}

impl Transcript {
    pub fn push(&mut self, message: &Message) {
        self.0.push(Mark::of(message));
    }

    /// The snapshots that make the client's conversation this one, each as a number of its first messages. A snapshot
    /// leaves the messages that the client has where they are, so any that are out of order must be taken away first.
    pub fn correct(&mut self, messages: &[&Message]) -> Vec<usize> {
        let held = std::mem::replace(&mut self.0, messages.iter().map(|message| Mark::of(message)).collect());
        let ids: HashSet<_> = self.0.iter().filter_map(|mark| mark.id.as_ref()).collect();
        let staying = held.iter().filter_map(|mark| mark.id.as_ref()).filter(|id| ids.contains(id));
        let wanted = self.0.iter().enumerate().filter_map(|(at, mark)| Some((at, mark.id.as_ref()?)));
        match staying.zip(wanted).find(|(has, (_, wants))| has != wants) {
            Some((_, (first_misplaced, _))) => vec![first_misplaced, messages.len()],
            None if sorted(&held) != sorted(&self.0) => vec![messages.len()],
            None => Vec::new(),
        }
    }
}

fn sorted(marks: &[Mark]) -> Vec<&Mark> {
    let mut marks = Vec::from_iter(marks);
    marks.sort_unstable();
    marks
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};

    use super::*;

    fn conversation() -> impl Strategy<Value = Vec<Message>> {
        let ids = subsequence(vec!["a", "b", "c", "d", "e"], 0..=5).prop_shuffle();
        (ids, prop::collection::vec("x|y", 5)).prop_map(|(ids, texts)| {
            ids.into_iter().zip(texts).map(|(id, text)| Message { id: id.into(), ..Message::human(text) }).collect()
        })
    }

    /// As the client takes a snapshot in: it drops, replaces in place, and appends.
    fn apply(held: &[Message], snapshot: &[Message]) -> Vec<Message> {
        let kept = held.iter().filter_map(|old| snapshot.iter().find(|new| new.id == old.id));
        kept.chain(snapshot.iter().filter(|new| held.iter().all(|old| old.id != new.id))).cloned().collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_client_ends_with_the_threads_conversation_and_is_sent_it_once(mut held in conversation(), ours in conversation()) {
            let mut transcript = Transcript::default();
            held.iter().for_each(|message| transcript.push(message));
            for length in transcript.correct(&Vec::from_iter(&ours)) {
                held = apply(&held, &ours[..length]);
            }
            prop_assert_eq!(&held, &ours);
            prop_assert!(transcript.correct(&Vec::from_iter(&ours)).is_empty());
        }
    }
}
