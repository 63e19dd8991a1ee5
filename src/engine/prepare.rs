//! Putting a run's input into the journal: its fork, input or update, and any decisions.

use super::{CommitBuilder, Node};
use crate::{
    base::{CheckpointId, ThreadKey, WaitId},
    domain::{InputKind, RunInput},
    fairness::offload_if_large,
    store::{Claim, Result, retry_while_db_down},
    thread::{Entry, Failure, Next, Record, Source, ThreadState, Update},
};

pub(super) enum Prepared {
    Work(Box<CommitBuilder>),
    /// A resume that found nothing to resume.
    Nothing,
    Fail(Failure),
}

pub(super) async fn prepare(node: &Node, claim: &Claim, input: RunInput, newest: &ThreadState) -> Result<Prepared> {
    let prepared = prepare_input(node, claim, input, newest).await?;
    // Only here is it known how many files the thread has, without a query to ask for them.
    Ok(match &prepared {
        Prepared::Work(opening) if let Err(fault) = opening.check_files(newest, &node.limits) => {
            Prepared::Fail(Failure::new("TooManyFilesError", fault))
        }
        _ => prepared,
    })
}

async fn prepare_input(node: &Node, claim: &Claim, input: RunInput, newest: &ThreadState) -> Result<Prepared> {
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
        InputKind::Wake if opening.state.waits().next().is_some() => return Ok(Prepared::Nothing),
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
    let mut history = node.journals.history(thread).await?;
    if history.owner_of(from).await?.is_none() {
        return Ok(None);
    }
    let mut state = history.state_at(Some(from.entry)).await?;
    // What is due after the checkpoint ahead of an input is that input, and the checkpoint after it.
    if state.main().next() == Next::Start && !matches!(kind, InputKind::Input(_)) {
        state = history.state_at(Some(from.entry.plus(Entry::OPENING_ENTRIES - 1))).await?;
    }
    Ok(Some((*state).clone()))
}

/// Journals whatever has been decided about the open pauses, and says whether there was any.
async fn push_decisions(node: &Node, claim: &Claim, opening: &mut CommitBuilder) -> Result<bool> {
    let (askers, open): (Vec<_>, Vec<_>) =
        opening.state.waits().map(|(asker, wait)| (asker.clone(), wait.id.clone())).unzip();
    let known = |id: &WaitId| {
        let verdict = claim.decided.iter().find(|approval| approval.wait.id == *id)?.verdict.clone()?;
        Some((id.clone(), verdict))
    };
    let verdicts = match open.iter().map(known).collect::<Option<Vec<_>>>() {
        Some(all) => all,
        None => retry_while_db_down(|| node.store.verdicts(&open)).await?,
    };
    for (asker, id) in askers.into_iter().zip(open) {
        if let Some((_, verdict)) = verdicts.iter().find(|(decided, _)| *decided == id) {
            opening.push(Record(asker, Entry::Decision { wait: id, decisions: verdict.decisions.clone() }));
        }
    }
    Ok(!verdicts.is_empty())
}
