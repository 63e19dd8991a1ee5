//! What runs have done: a thread's turns, a run's timeline, and what each call was sent and gave.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::{Result, RunRecord, Service, ServiceError, error::if_found};
use crate::{
    agent::{messages_as_sent, system_prompt},
    base::{EntryId, Object, Owner, PromptId, RunId, ThreadId},
    domain::{CallDetails, CallRecord, Conversation, RecordedRequest, RunSpec, RunSpending, RunStatus, Scope},
    fairness::{Held, Permit},
    history::History,
    thread::{
        ActionRequest, AgentState, ConversationTurn, Entry, Message, Setup, Span, SystemPart, Tally, Timeline,
        TimelineItem, Work,
    },
};

/// A decided call is among the first that its run makes. Only those of other agents may come before it.
const CALLS_COMPARED: usize = 32;

impl Service {
    pub async fn run_usage(&self, scope: &Scope, thread: ThreadId, run: RunId) -> Result<Held<RunSpending>> {
        let record = self.run(scope, thread, run).await?;
        if record.run.status == RunStatus::Running {
            self.node.journal_work_under_way(&record).await;
        }
        let stored = self.store().spent_by(run).await?;
        let (timeline, memory) = self.timeline(&record).await?.split();
        let journaled = timeline.total();
        let total = match record.run.ending {
            Some(_) => stored,
            None => Tally { unmeasured_calls: journaled.unmeasured_calls + stored.unmeasured_calls, ..journaled },
        };
        let is_pruned = journaled.calls() < total.calls();
        Ok(memory.map(|()| RunSpending { run: record.run, timeline, total, is_pruned }))
    }

    pub async fn call(&self, scope: &Scope, thread: ThreadId, run: RunId, id: EntryId) -> Result<Held<CallRecord>> {
        let record = self.run(scope, thread, run).await?;
        let timeline = self.timeline(&record).await?;
        let item = timeline.0.iter().find(|item| item.id == id).cloned();
        let item = item.ok_or_else(|| ServiceError::not_found("call", id))?;
        let tries = timeline.0.iter().filter(|other| other.first_try == item.first_try).cloned().collect();
        drop(timeline);

        let mut history = self.history(record.thread).await?;
        let details = match item.span.kind {
            Work::Model | Work::CachedReply => self.model_call(&record.run.owner, &item, &mut history).await?,
            Work::Tool => tool_call(&item, &mut history).await?,
            Work::Subagent | Work::Program => CallDetails::None,
        };
        drop(history);
        let weight = details.weight();
        Ok(Permit::for_about(weight).await?.hold(CallRecord { run: record.run, item, tries, details }, weight))
    }

    pub async fn conversation(&self, scope: &Scope, id: ThreadId) -> Result<Held<Conversation>> {
        let thread = self.thread(scope, id).await?;
        let turns = self.history(thread.key).await?.conversation().await?;
        Ok(turns.map(|turns| Conversation { owner: thread.owner, turns }))
    }

    /// `None` if its run was deleted, or was one of the thread that this is a copy of.
    pub async fn spec_of_turn(
        &self,
        scope: &Scope,
        thread: ThreadId,
        turn: &ConversationTurn,
    ) -> Result<Option<RunSpec>> {
        let Some(run) = &turn.run else { return Ok(None) };
        Ok(if_found(self.run(scope, thread, run.run_id).await)?.map(|record| record.run.spec))
    }

    /// For each request of an approval, the last try at its call in the run that resumed it.
    pub(super) async fn calls_asked_about(
        &self,
        resumed: &RunRecord,
        requests: &[ActionRequest],
    ) -> Result<Vec<Option<TimelineItem>>> {
        let (timeline, _memory) = self.timeline(resumed).await?.split();
        let mut history = self.history(resumed.thread).await?;
        let mut found = Vec::new();
        for request in requests {
            let first = first_try_at(request, &timeline, &mut history).await?;
            found.push(timeline.0.iter().rfind(|item| Some(item.first_try) == first).cloned());
        }
        Ok(found)
    }

    async fn timeline(&self, record: &RunRecord) -> Result<Held<Timeline>> {
        let mut timeline = self.store().timeline(record).await?;
        if timeline.0.iter().any(is_unnamed) {
            let (mut named, memory) = timeline.split();
            name_calls(&mut named, &mut self.history(record.thread).await?).await?;
            timeline = memory.map(|()| named);
        }
        Ok(timeline)
    }

    async fn model_call(&self, owner: &Owner, item: &TimelineItem, history: &mut History) -> Result<CallDetails> {
        let Some(span) = span_of(item, history).await? else { return Ok(CallDetails::None) };
        let reply = span.reply.clone().or(outcome_of(item, history).await?);
        let state = history.state_at(item.span_entry).await?;
        let recorded = state.agent(&item.namespace).zip(span.request.as_ref());
        let sent = recorded.and_then(|(agent, record)| Some((agent, agent.recorded_request(record)?)));
        let Some((agent, (setup, mut messages))) = sent else { return Ok(CallDetails::Model { request: None, reply }) };
        if span.purpose.is_none() {
            messages = messages_as_sent(messages, &agent.messages);
        }
        let prompts = self.store().prompts(owner, &Vec::from_iter(setup.prompts())).await?;
        Ok(CallDetails::Model { request: Some(request_from(&setup, messages, agent, &prompts).into()), reply })
    }
}

async fn first_try_at(request: &ActionRequest, timeline: &Timeline, history: &mut History) -> Result<Option<EntryId>> {
    let Some((index, id)) = request.call.zip(request.call_id.as_ref()) else { return Ok(None) };
    let in_its_place = timeline.0.iter().filter(|item| item.span.kind == Work::Tool && item.span.call == Some(index));
    for item in in_its_place.take(CALLS_COMPARED) {
        let state = history.state_at(Some(item.id)).await?;
        if state.open_call(&item.namespace, index).is_some_and(|call| call.id == *id) {
            return Ok(Some(item.first_try));
        }
    }
    Ok(None)
}

fn is_unnamed(item: &TimelineItem) -> bool {
    item.span.name.is_empty()
}

/// The start of a call says only where it stands in its reply. Newest first, which is how history is cheapest to read.
async fn name_calls(timeline: &mut Timeline, history: &mut History) -> Result<()> {
    for item in timeline.0.iter_mut().rev().filter(|item| is_unnamed(item)) {
        let state = history.state_at(Some(item.id)).await?;
        let call = item.span.call.and_then(|index| state.open_call(&item.namespace, index));
        item.span.name = call.map(|call| call.name.clone()).unwrap_or_default();
        item.span.by = state.subagent_name(&item.namespace).map(str::to_owned);
    }
    Ok(())
}

async fn tool_call(item: &TimelineItem, history: &mut History) -> Result<CallDetails> {
    let state = history.state_at(Some(item.id)).await?;
    Ok(CallDetails::Tool {
        made: item.span.call.and_then(|index| state.open_call(&item.namespace, index)).cloned(),
        changed_args: span_of(item, history).await?.and_then(|span| span.args),
        result: outcome_of(item, history).await?,
    })
}

/// With its record, which the timeline leaves out.
async fn span_of(item: &TimelineItem, history: &mut History) -> Result<Option<Span>> {
    Ok(match history.entry(item.span_entry).await? {
        Some(Entry::Begun(span) | Entry::Spent(span)) => Some(*span),
        _ => None,
    })
}

async fn outcome_of(item: &TimelineItem, history: &mut History) -> Result<Option<Arc<Message>>> {
    Ok(match history.entry(item.outcome).await? {
        Some(Entry::Reply(message) | Entry::Finished { result: message, .. }) => Some(message),
        _ => None,
    })
}

fn request_from(
    setup: &Setup,
    messages: Vec<Arc<Message>>,
    agent: &AgentState,
    prompts: &HashMap<PromptId, String>,
) -> RecordedRequest {
    let text_of = |part: &SystemPart| match part {
        SystemPart::Slot(slot) => agent.prompt.get(slot).map(|text| &**text),
        SystemPart::Stored(id) => prompts.get(id).map(String::as_str),
    };
    let parts: Option<Vec<_>> = setup.system.iter().map(text_of).collect();
    let lists: Option<Vec<Vec<Value>>> = setup.tools.iter().map(|id| parsed(prompts, id)).collect();
    RecordedRequest {
        system: parts.and_then(|parts| system_prompt(setup, &parts)),
        tools: lists.map(|lists| lists.concat()),
        messages,
        settings: parsed::<Object>(prompts, &setup.settings),
        response_schema: setup.response_schema.and_then(|id| parsed(prompts, &id)),
        must_call_tool: setup.must_call_tool,
    }
}

fn parsed<T: serde::de::DeserializeOwned>(prompts: &HashMap<PromptId, String>, id: &PromptId) -> Option<T> {
    serde_json::from_str(prompts.get(id)?).ok()
}
