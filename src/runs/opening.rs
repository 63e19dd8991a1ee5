//! Putting a run's task into the journal: its fork, input or update, and any decisions.

use super::{node::Node, retry_while_db_down};
use crate::{
    base::{ApprovalId, CheckpointId, Epoch, Namespace, ThreadKey},
    config::Limits,
    domain::{InputKind, RunInput},
    fairness::offload_if_large,
    store::{Claim, Result},
    thread::{Commit, Entry, Failure, FileChange, MessageChange, Next, Record, Source, ThreadState, Update},
};

/// The first commit of a run, and the state after it.
pub(super) struct CommitBuilder {
    pub state: ThreadState,
    pub commit: Commit,
}

impl CommitBuilder {
    pub fn after(state: ThreadState, epoch: Epoch) -> Self {
        let first = state.head.map(|head| head.plus(1)).unwrap_or_default().max(epoch.first_entry());
        Self { commit: Commit { parent: state.head, first, records: Vec::new() }, state }
    }

    pub fn has_only_decisions(&self) -> bool {
        self.commit.records.iter().all(|Record(_, entry)| matches!(entry, Entry::Run(_) | Entry::Decision { .. }))
    }

    /// Whether a pause that was open is now closed without a decision, so that its approval must be abandoned.
    pub fn drops_a_pause_of(&self, before: &ThreadState) -> bool {
        let is_open = |id: &ApprovalId| self.state.pauses().any(|(_, pause)| pause.id == *id);
        let is_decided = |id: &ApprovalId| {
            let mut entries = self.commit.records.iter().map(|Record(_, entry)| entry);
            entries.any(|entry| matches!(entry, Entry::Decision { pause, .. } if pause == id))
        };
        before.pauses().any(|(_, pause)| !is_open(&pause.id) && !is_decided(&pause.id))
    }

    pub fn push(&mut self, record: Record) {
        self.state.apply(self.commit.first.plus(self.commit.records.len()), &record);
        self.commit.records.push(record);
    }

    pub fn push_root(&mut self, entry: Entry) {
        self.push(Record::root(entry));
    }

    fn push_input(&mut self, update: Update) {
        Entry::opening(without_repeats(update, &self.state)).into_iter().for_each(|entry| self.push_root(entry));
    }

    pub fn push_change(&mut self, update: Update) {
        let update = without_repeats(update, &self.state);
        if !update.is_empty() {
            self.push_root(Entry::Change(update));
        }
    }

    /// The step that was due, unless a change has since answered or removed all its calls.
    pub fn still_due(&self) -> Next {
        let main = self.state.main();
        match main.next() {
            Next::Tools if main.open.as_ref().is_none_or(|open| open.unanswered().next().is_none()) => Next::Model,
            next => next,
        }
    }

    pub fn check_files(&self, before: &ThreadState, limits: &Limits) -> Result<(), String> {
        limits.check_file_count(before.files(&Namespace::ROOT).len(), self.state.files(&Namespace::ROOT).len())
    }

    /// Makes the open calls new ones, for a thread that goes on from an earlier point or as a copy.
    pub fn push_renewal(&mut self) {
        self.state.renewal().into_iter().for_each(|record| self.push(record));
    }
}

pub(super) enum Prepared {
    Work(Box<CommitBuilder>),
    /// A resume that found nothing to resume.
    Nothing,
    Fail(Failure),
}

pub(super) async fn plan(node: &Node, claim: &Claim, input: RunInput, newest: &ThreadState) -> Result<Prepared> {
    let planned = plan_task(node, claim, input, newest).await?;
    // Only here is it known how many files the thread has, without a query to ask for them.
    Ok(match &planned {
        Prepared::Work(opening) if let Err(fault) = opening.check_files(newest, &node.limits) => {
            Prepared::Fail(Failure::new("TooManyFilesError", fault))
        }
        _ => planned,
    })
}

async fn plan_task(node: &Node, claim: &Claim, input: RunInput, newest: &ThreadState) -> Result<Prepared> {
    let state = match input.from {
        None => newest.clone(),
        Some(from) => {
            let Some(state) = retry_while_db_down(|| fork_point(node, claim.lease.thread, from, &input.kind)).await?
            else {
                return Ok(Prepared::Fail(Failure::new(
                    "CheckpointNotFoundError",
                    format!("checkpoint `{from}` is gone"),
                )));
            };
            state
        }
    };
    let mut opening = CommitBuilder::after(state, claim.lease.epoch);
    opening.push_root(Entry::Run(claim.run.header().into()));
    if input.from.is_some() {
        opening.push_root(Entry::Renewed);
    }
    let (update, only_if_decided) = match input.kind {
        InputKind::Input(update) => {
            offload_if_large(update.weight(), || opening.push_input(update)).await;
            return Ok(Prepared::Work(opening.into()));
        }
        InputKind::Wake if opening.state.pauses().next().is_some() => return Ok(Prepared::Nothing),
        InputKind::Wake => {
            Entry::opening(Update::default()).into_iter().for_each(|entry| opening.push_root(entry));
            return Ok(Prepared::Work(opening.into()));
        }
        InputKind::Drop(update) => {
            offload_if_large(update.weight(), || opening.push_change(update)).await;
            opening.push_root(Entry::checkpoint(Source::Update, Next::End));
            return Ok(Prepared::Work(opening.into()));
        }
        InputKind::Continue(update) => (update, false),
        InputKind::Resume(update) => (update, input.from.is_none()),
    };
    let updated = !update.is_empty();
    if updated {
        offload_if_large(update.weight(), || opening.push_change(update)).await;
        opening.push_root(Entry::checkpoint(Source::Update, opening.still_due()));
    }
    let decided = push_decisions(node, claim, &mut opening).await?;
    Ok(if only_if_decided && !decided && !updated {
        Prepared::Nothing
    } else if opening.state.main().checkpoint.is_none() {
        Prepared::Fail(Failure::new("EmptyInputError", "the thread is empty, so a run on it needs `input`"))
    } else {
        Prepared::Work(opening.into())
    })
}

async fn fork_point(
    node: &Node,
    thread: ThreadKey,
    from: CheckpointId,
    kind: &InputKind,
) -> Result<Option<ThreadState>> {
    let mut history = node.history(thread).await?;
    if history.owner_of(from).await?.is_none() {
        return Ok(None);
    }
    let mut state = history.state_at(Some(from.entry)).await?;
    // What is due after the checkpoint ahead of an input is that input, and the checkpoint after it.
    if state.main().next() == Next::Start && !matches!(kind, InputKind::Input(_)) {
        state = history.state_at(Some(from.entry.plus(2))).await?;
    }
    Ok(Some((*state).clone()))
}

/// Journals whatever has been decided about the open pauses, and says whether there was any.
async fn push_decisions(node: &Node, claim: &Claim, opening: &mut CommitBuilder) -> Result<bool> {
    let (askers, open): (Vec<_>, Vec<_>) =
        opening.state.pauses().map(|(asker, pause)| (asker.clone(), pause.id.clone())).unzip();
    let known = |id: &ApprovalId| {
        let verdict = claim.decided.iter().find(|approval| approval.pause.id == *id)?.verdict.clone()?;
        Some((id.clone(), verdict))
    };
    let verdicts = match open.iter().map(known).collect::<Option<Vec<_>>>() {
        Some(all) => all,
        None => retry_while_db_down(|| node.store.verdicts(&open)).await?,
    };
    for (asker, id) in askers.into_iter().zip(open) {
        if let Some((_, verdict)) = verdicts.iter().find(|(decided, _)| *decided == id) {
            opening.push(Record(asker, Entry::Decision { pause: id, decisions: verdict.decisions.clone() }));
        }
    }
    Ok(!verdicts.is_empty())
}

/// Clients send whole conversations and file trees again. What the thread already has is left out,
/// so that it is stored once.
fn without_repeats(mut update: Update, state: &ThreadState) -> Update {
    let main = state.main();
    let mut ids = std::collections::HashSet::new();
    if update.messages.iter().all(|change| matches!(change, MessageChange::Put(message) if ids.insert(&message.id))) {
        let known: std::collections::HashMap<_, _> =
            main.messages.iter().map(|message| (&message.id, message)).collect();
        update.messages.retain(|change| {
            !matches!(change, MessageChange::Put(sent) if known.get(&sent.id).is_some_and(|ours| ours.is_repeated_by(sent)))
        });
    }
    let mut files = state.files(&Namespace::ROOT);
    let changes = std::mem::take(&mut update.files).into_iter().filter_map(|change| {
        let change = match change {
            FileChange::Put(path, new) => match files.get(&path) {
                Some(old) if (&old.content, old.encoding) == (&new.content, new.encoding) => return None,
                old => FileChange::between(path, old.map(|old| &**old), std::sync::Arc::unwrap_or_clone(new)),
            },
            other => other,
        };
        files.apply(&change);
        Some(change)
    });
    update.files = changes.collect();
    update
}
