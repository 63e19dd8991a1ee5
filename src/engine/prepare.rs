//! Putting a run's input into the journal: its fork, input or update, and any resolutions.

use std::collections::HashMap;

use super::{CommitBuilder, FileHost, Node};
use crate::{
    base::{CheckpointId, Namespace, RunId, ThreadKey, WaitId},
    domain::{InputKind, RunInput, Verdict},
    fairness::offload_if_large,
    files::Files,
    store::{Claim, Result, retry_while_db_down},
    thread::{Entry, Failure, Next, Record, Resolution, Source, ThreadState, Update, Wait, WaitKind},
};

pub(super) enum Prepared {
    Work(Box<CommitBuilder>),
    /// A resume that found nothing to resume.
    Nothing,
    Fail(Failure),
}

/// `files` are those of its agent, if the config still has that.
pub(super) async fn prepare(
    node: &Node,
    claim: &Claim,
    files: Option<&Files>,
    input: RunInput,
    newest: &ThreadState,
) -> Result<Prepared> {
    let prepared = prepare_input(node, claim, files, input, newest).await?;
    // Only here is it known how many files the thread has, without a query to ask for them.
    Ok(match &prepared {
        Prepared::Work(opening) if let Err(fault) = opening.check_files(newest, &node.limits) => {
            Prepared::Fail(Failure::new("TooManyFilesError", fault))
        }
        _ => prepared,
    })
}

async fn prepare_input(
    node: &Node,
    claim: &Claim,
    files: Option<&Files>,
    input: RunInput,
    newest: &ThreadState,
) -> Result<Prepared> {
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
        opening.push_fork();
    }
    let (update, only_if_resolved) = match input.kind {
        InputKind::Input(mut update) => {
            if let Err(fault) = deliver_files(node, claim, files, &mut update, &mut opening).await {
                return Ok(Prepared::Fail(Failure::new("InputFileError", fault)));
            }
            push_input(node, claim, update, &mut opening).await?;
            return Ok(Prepared::Work(opening.into()));
        }
        InputKind::Wake if opening.state.is_held_up() => return Ok(Prepared::Nothing),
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
    let has_resolved = push_resolutions(node, claim, &mut opening).await?;
    Ok(if only_if_resolved && !has_resolved && !updated {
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

/// Puts an input's files in its agent's workspace, if it has one, and leaves in the input what is to be journaled.
async fn deliver_files(
    node: &Node,
    claim: &Claim,
    files: Option<&Files>,
    input: &mut Update,
    opening: &mut CommitBuilder,
) -> Result<(), String> {
    let Some(files) = files.filter(|files| files.has_workspace() && !input.files.is_empty()) else { return Ok(()) };
    let chunks = node.store.chunks_for_run(claim.lease.thread, claim.run.owner.clone());
    let host = FileHost::new(node.store.clone(), claim.run.clone(), chunks, &opening.state);
    input.files = Box::pin(files.deliver(&host, std::mem::take(&mut input.files))).await?;
    let staged = host.take_staged();
    (input.workspace, opening.pinned) = (staged.update.workspace, staged.pinned);
    Ok(())
}

async fn push_input(node: &Node, claim: &Claim, input: Update, opening: &mut CommitBuilder) -> Result<()> {
    let answerable = opening.state.waits().filter(|(_, wait)| wait.kind().is_for_owner());
    let (own, others): (Vec<_>, Vec<_>) = look_up_resolutions(node, claim, answerable.collect())
        .await?
        .into_iter()
        .partition(|it| it.run == claim.run.id);
    let on_their_way: Vec<_> = others.into_iter().map(|it| it.wait).collect();
    let bytes = input.weight();
    let push = || match own.into_iter().next() {
        Some(question) => opening.push_answer(input, question.into(), &on_their_way),
        None => opening.push_input(input, &on_their_way),
    };
    offload_if_large(bytes, push).await;
    Ok(())
}

/// Journals the resolutions that this run is to act on, and says whether there were any. That of a kept call is for
/// the run that was queued with it, which has the call's agent and context, and which then does nothing else.
async fn push_resolutions(node: &Node, claim: &Claim, opening: &mut CommitBuilder) -> Result<bool> {
    let state = &opening.state;
    let (mut kept, blocking): (Vec<_>, Vec<_>) = look_up_resolutions(node, claim, state.waits().collect())
        .await?
        .into_iter()
        .partition(|it| state.is_kept(&it.asker));
    kept.retain(|it| it.run == claim.run.id);
    let records: Vec<_> = if kept.is_empty() { blocking } else { kept }.into_iter().map(Record::from).collect();
    let any = !records.is_empty();
    opening.push_all(records);
    Ok(any)
}

/// The open waits, other than approvals, whose outcomes other runs than this one are yet to journal.
pub(super) async fn outcomes_on_their_way(node: &Node, claim: &Claim, state: &ThreadState) -> Result<Vec<WaitId>> {
    let open = state.waits().filter(|(_, wait)| wait.kind() != WaitKind::Approval);
    let resolved = look_up_resolutions(node, claim, open.collect()).await?;
    Ok(resolved.into_iter().filter(|it| it.run != claim.run.id).map(|it| it.wait).collect())
}

/// An open wait whose row has a resolution.
struct Resolved {
    asker: Namespace,
    wait: WaitId,
    resolution: Resolution,
    /// The run that was queued with it.
    run: RunId,
}

impl From<Resolved> for Record {
    fn from(Resolved { asker, wait, resolution, .. }: Resolved) -> Self {
        Self(asker, Entry::Resolution { wait, resolution })
    }
}

async fn look_up_resolutions(node: &Node, claim: &Claim, open: Vec<(&Namespace, &Wait)>) -> Result<Vec<Resolved>> {
    let ids: Vec<_> = open.iter().map(|(_, wait)| wait.id.clone()).collect();
    let known = |id: &WaitId| {
        let verdict = claim.resolved.iter().find(|record| record.wait.id == *id)?.verdict.clone()?;
        Some((id.clone(), verdict))
    };
    let verdicts = match ids.iter().map(known).collect::<Option<Vec<_>>>() {
        Some(all) => all,
        None => retry_while_db_down(|| node.store.verdicts(&ids)).await?,
    };
    let mut verdicts: HashMap<_, _> = verdicts.into_iter().collect();
    let resolved = open.into_iter().filter_map(|(asker, wait)| {
        let (wait, Verdict { resolution, resumed_run, .. }) = verdicts.remove_entry(&wait.id)?;
        Some(Resolved { asker: asker.clone(), wait, resolution, run: resumed_run })
    });
    Ok(resolved.collect())
}
