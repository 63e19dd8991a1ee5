//! A run's calls and what became of each, from its part of the journal.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Cost, Entry, Meter, Purpose, Record, Span, SpanEnd, Tally, Usage, Wait, Work};
use crate::base::{EntryId, Epoch, Namespace, Timestamp};

/// How one piece of work stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallStatus {
    Running,
    Success,
    Error,
    /// It failed, and a later item tries it again.
    Retried,
    /// It was sent, and may or may not have had its effect.
    InDoubt,
    /// A cancel, a shutdown or a crash cut it off.
    Stopped,
    /// It goes on in a later run, once its wait is resolved.
    Waiting,
}

/// One try at a call, or one stretch of a subagent's or a program's work.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TimelineItem {
    /// The first entry that tells of it.
    pub id: EntryId,
    pub namespace: Namespace,
    /// Without the record of what was sent. A subagent's or a program's has the usage of all the calls within it.
    pub span: Span,
    /// The latest entry that has its span. Without one, the span is made up, and has no name yet.
    pub span_entry: Option<EntryId>,
    pub has_ended: bool,
    pub status: CallStatus,
    /// The first item that tried the same call.
    pub first_try: EntryId,
    /// How often the call has been tried by this item's end.
    pub attempts: usize,
    /// The entry that brought its reply or its result into the conversation.
    pub outcome: Option<EntryId>,
    /// When a subagent or a program began, if a crash came after that. Its span is of the work since the crash.
    first_began_at: Option<Timestamp>,
    /// It is a tool call that has left the server.
    was_sent: bool,
}

/// An agent has at most one piece of work under way for each of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    /// The work of the subagent or the program itself.
    Whole,
    Model(Option<Purpose>),
    /// `None` in a journal from before spans named their calls.
    Tool(Option<usize>),
}

/// It is given a run's entries in order.
#[derive(Debug, Default)]
pub(crate) struct TimelineBuilder {
    items: BTreeMap<EntryId, TimelineItem>,
    /// The latest item of each slot, until its call has an outcome.
    latest: BTreeMap<(Namespace, Slot), EntryId>,
    epoch: Epoch,
    /// The latest time that an entry has shown, for work whose own start is not journaled.
    clock: Timestamp,
}

/// A run's work, in the order that it began.
#[derive(Debug, Default)]
pub(crate) struct Timeline(pub Vec<TimelineItem>);

impl Slot {
    fn of(span: &Span) -> Self {
        match span.kind {
            Work::Subagent | Work::Program => Self::Whole,
            Work::Model | Work::CachedReply => Self::Model(span.purpose),
            Work::Tool => Self::Tool(span.call),
        }
    }
}

impl TimelineBuilder {
    pub fn add(&mut self, id: EntryId, Record(namespace, entry): &Record) {
        if id.epoch() != self.epoch {
            self.stop_all();
            self.epoch = id.epoch();
        }
        match entry {
            Entry::Begun(span) => drop(self.add_span(id, namespace, span)),
            Entry::Spent(span) => self.end(id, namespace, span),
            Entry::Started { call, key } => self.send(id, namespace, *call, key.made_at()),
            Entry::Spawn(spawn) => {
                let span = Span::new(Work::Subagent, spawn.name.clone(), self.clock);
                self.find_or_start(id, namespace, Span { by: Some(spawn.name.clone()), ..span });
            }
            Entry::Wait(wait) => self.wait(id, namespace, wait),
            Entry::Reply(_) => self.settle(id, namespace, Slot::Model(None)),
            Entry::Finished { call, .. } => self.settle(id, namespace, Slot::Tool(Some(*call))),
            Entry::Checkpoint { at, .. } => {
                self.clock = self.clock.max(*at);
                self.close_step(namespace);
            }
            _ => {}
        }
    }

    /// `at_work` is the epoch of the attempt that has the run now, if one does.
    pub fn finish(mut self, at_work: Option<Epoch>) -> Timeline {
        if at_work != Some(self.epoch) {
            self.stop_all();
        }
        let mut items: Vec<_> = self.items.into_values().collect();
        items.sort_by_key(|item| (item.began_at(), !item.span.kind.holds_calls()));
        add_up_calls_within(&mut items);
        Timeline(items)
    }

    /// The item that is under way in a span's slot, which is a new one with that span if there is none.
    fn find_or_start(&mut self, id: EntryId, namespace: &Namespace, span: Span) -> &mut TimelineItem {
        let slot = (namespace.clone(), Slot::of(&span));
        let (mut own_id, mut first_try, mut attempts) = (id, id, 1);
        match self.latest.get(&slot).and_then(|earlier| self.items.get_mut(earlier)) {
            Some(earlier) if earlier.status == CallStatus::Running => own_id = earlier.id,
            Some(earlier) if earlier.span.kind.holds_calls() && !earlier.has_ended => {
                earlier.first_began_at = Some(earlier.began_at());
                earlier.status = CallStatus::Running;
                own_id = earlier.id;
            }
            Some(earlier) if earlier.may_be_tried_again() => {
                (first_try, attempts) = (earlier.first_try, earlier.attempts + 1);
                if earlier.status == CallStatus::Error {
                    earlier.status = CallStatus::Retried;
                }
            }
            _ => {}
        }
        self.latest.insert(slot, own_id);
        self.items.entry(own_id).or_insert_with(|| TimelineItem {
            id,
            namespace: namespace.clone(),
            span,
            span_entry: None,
            has_ended: false,
            status: CallStatus::Running,
            first_try,
            attempts,
            outcome: None,
            first_began_at: None,
            was_sent: false,
        })
    }

    fn add_span(&mut self, id: EntryId, namespace: &Namespace, span: &Span) -> &mut TimelineItem {
        self.clock = self.clock.max(span.end());
        let item = self.find_or_start(id, namespace, span.without_record());
        (item.span, item.span_entry) = (span.without_record(), Some(id));
        item
    }

    fn end(&mut self, id: EntryId, namespace: &Namespace, span: &Span) {
        let item = self.add_span(id, namespace, span);
        item.has_ended = true;
        item.attempts += span.retries.len();
        item.status = match (span.end, &span.error) {
            (SpanEnd::Waiting, _) => CallStatus::Waiting,
            (SpanEnd::InDoubt, _) => CallStatus::InDoubt,
            _ if span.was_stopped() && item.was_sent => CallStatus::InDoubt,
            _ if span.was_stopped() => CallStatus::Stopped,
            (_, Some(_)) => CallStatus::Error,
            (_, None) => CallStatus::Success,
        };
        // The call that leads to a waiting subagent or program waits with it.
        if let (SpanEnd::Waiting, Some(parent), Some(call)) = (span.end, namespace.parent(), namespace.calls().last()) {
            self.stop(&(parent, Slot::Tool(Some(call.1))), CallStatus::Waiting);
        }
    }

    fn send(&mut self, id: EntryId, namespace: &Namespace, call: usize, first_sent_at: Timestamp) {
        let span = Span::new(Work::Tool, String::new(), self.clock.max(first_sent_at));
        self.find_or_start(id, namespace, Span { call: Some(call), ..span }).was_sent = true;
    }

    fn wait(&mut self, id: EntryId, namespace: &Namespace, wait: &Wait) {
        for call in wait.calls() {
            match wait.callback() {
                // A callback's wait is also the record of its call's start.
                Some(callback) if !callback.accepted => self.send(id, namespace, call, callback.key.made_at()),
                _ => self.stop(&(namespace.clone(), Slot::Tool(Some(call))), CallStatus::Waiting),
            }
        }
    }

    fn settle(&mut self, outcome: EntryId, namespace: &Namespace, slot: Slot) {
        let Some(id) = self.latest.remove(&(namespace.clone(), slot)) else { return };
        match self.items.get_mut(&id) {
            // Its span is an item of its own, since it is from before spans named their calls.
            Some(item) if item.status == CallStatus::Running => drop(self.items.remove(&id)),
            Some(item) => item.outcome = Some(outcome),
            None => {}
        }
    }

    /// The next step numbers its calls anew.
    fn close_step(&mut self, namespace: &Namespace) {
        let calls = (namespace.clone(), Slot::Model(None))..=(namespace.clone(), Slot::Tool(Some(usize::MAX)));
        self.latest.extract_if(calls, |_, _| true).for_each(drop);
    }

    /// For work that is under way and will have no span. `if_sent` is what a call that has left the server comes to.
    fn stop(&mut self, slot: &(Namespace, Slot), if_sent: CallStatus) {
        let latest = self.latest.get(slot).and_then(|id| self.items.get_mut(id));
        let Some(item) = latest.filter(|item| item.status == CallStatus::Running) else { return };
        if item.was_sent {
            item.status = if_sent;
        } else if item.span.kind == Work::Tool {
            // It has had no effect, and is counted when it is entered again.
            let id = item.id;
            self.items.remove(&id);
        } else {
            item.status = CallStatus::Stopped;
        }
    }

    fn stop_all(&mut self) {
        for slot in Vec::from_iter(self.latest.keys().cloned()) {
            self.stop(&slot, CallStatus::InDoubt);
        }
    }
}

/// Gives each subagent and program the usage and cost of the calls that began during its stretch of work.
fn add_up_calls_within(items: &mut [TimelineItem]) {
    let mut holders = HashMap::<Namespace, usize>::new();
    for place in 0..items.len() {
        let TimelineItem { namespace, span, .. } = &items[place];
        if span.kind.holds_calls() {
            holders.insert(namespace.clone(), place);
            continue;
        }
        let (usage, cost) = (span.usage, span.cost);
        for above in std::iter::successors(Some(namespace.clone()), Namespace::parent) {
            let Some(holder) = holders.get(&above) else { continue };
            let sum = &mut items[*holder].span;
            sum.usage += usage;
            sum.cost = sum.cost.into_iter().chain(cost).reduce(|a, b| Cost(a.0.saturating_add(b.0)));
        }
    }
}

impl TimelineItem {
    pub fn began_at(&self) -> Timestamp {
        self.first_began_at.unwrap_or(self.span.at)
    }

    fn may_be_tried_again(&self) -> bool {
        let is_known_call = !matches!(Slot::of(&self.span), Slot::Whole | Slot::Tool(None));
        is_known_call && matches!(self.status, CallStatus::Error | CallStatus::InDoubt | CallStatus::Stopped)
    }

    /// What it adds to its run's totals by itself.
    pub fn own_span(&self) -> Span {
        let span = self.span.clone();
        if span.kind.holds_calls() { Span { usage: Usage::default(), cost: None, ..span } } else { span }
    }
}

impl Timeline {
    /// The items that have a whole span, in the order that those were journaled.
    pub fn ended(&self) -> Vec<&TimelineItem> {
        let mut ended: Vec<_> = self.0.iter().filter(|item| item.has_ended).collect();
        ended.sort_by_key(|item| item.span_entry);
        ended
    }

    pub fn total(&self) -> Tally {
        let mut meter = Meter::default();
        self.ended().into_iter().for_each(|item| meter.add(item.id, &item.own_span()));
        let unended = self.0.iter().filter(|item| !item.has_ended && item.span.kind == Work::Model);
        meter.tally.unmeasured_calls += unended.count() as u64;
        meter.tally
    }

    /// Roughly how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        size_of_val(&*self.0)
    }
}
