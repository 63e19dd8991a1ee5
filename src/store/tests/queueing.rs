//! Accepting runs and claiming them.

use super::*;
use crate::{
    base::{NodeId, Object},
    domain::{CancelAction, MetadataLimit, NewRun, NewThread, RunStatus, Scope, Strategy, ThreadStatus},
    thread::{Commit, Entry, Record, ThreadState},
};

on_both_engines!(
    runs_of_a_thread_are_claimed_one_at_a_time_in_order,
    racing_nodes_claim_each_run_once,
    of_racing_runs_one_starts_and_the_rest_wait,
    a_plan_is_void_once_its_thread_has_changed,
    runs_that_end_and_arrive_at_once_are_all_counted,
    a_successor_gets_the_input_only_if_nothing_was_committed,
    retries_are_kept_until_the_run_is_handed_back,
    owners_are_claimed_in_rotation,
    tenants_take_turns_before_their_owners_do,
    a_heartbeat_finds_the_runs_that_need_a_node,
);

async fn runs_of_a_thread_are_claimed_one_at_a_time_in_order(store: &Store) {
    let thread = thread_with(store, json!({})).await;
    for run in [queued(store, &thread).await, queued(store, &thread).await, queued(store, &thread).await] {
        let claimed = claims(store).await;
        assert_eq!(claimed.iter().map(|claim| claim.run.id).collect::<Vec<_>>(), [run]);
        assert!(claims(store).await.is_empty());
        close(store, &claimed[0], None).await.unwrap();
    }
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Idle);
}

async fn racing_nodes_claim_each_run_once(store: &Store) {
    let mut runs = Vec::new();
    for _ in 0..20 {
        runs.push(queued(store, &thread_with(store, json!({})).await).await);
    }
    let raced = join_all((0..4).map(|_| claims(store))).await.concat();
    let mut claimed: Vec<_> = raced.into_iter().chain(claims(store).await).map(|claim| claim.run.id).collect();
    claimed.sort();
    assert_eq!(claimed, runs);
}

async fn of_racing_runs_one_starts_and_the_rest_wait(store: &Store) {
    for _ in 0..5 {
        let thread = thread_with(store, json!({})).await;
        let accept = |_| async { store.accept(&ann(), &run_on(&thread), None, &starting()).await.unwrap() };
        let accepted = join_all((0..8).map(accept)).await;
        assert_eq!(accepted.iter().filter(|accepted| accepted.claim.is_some()).count(), 1);
        assert_eq!(store.runs(&thread, Some(RunStatus::Pending), ALL).await.unwrap().len(), 7);
    }
}

async fn a_plan_is_void_once_its_thread_has_changed(store: &Store) {
    for change in ["nothing", "metadata", "state", "watcher", "a run that came and went", "deletion"] {
        let thread = thread_with(store, json!({})).await;
        let (scope, new, offer) = (&ann(), &run_on(&thread), &starting());
        let seen = threads::look(&store.db, scope, thread.id).await.unwrap().unwrap();
        let plan = admission::Request { scope, new, resolutions: None, offer }.plan(seen, &[]).unwrap();
        match change {
            "metadata" => drop(
                store
                    .patch_thread(scope, thread.id, object(json!({ "a": 1 })), None, MetadataLimit(256))
                    .await
                    .unwrap(),
            ),
            "state" => {
                let records = vec![Record::root(Entry::Renewed)];
                let commit = Commit { parent: None, first: thread.epoch.next().first_entry(), records };
                assert!(
                    store
                        .amend(&thread, &commit, &[], &StatusUpdate::of(&ThreadState::default(), false))
                        .await
                        .unwrap()
                );
            }
            "watcher" => store.watch_thread(thread.key).await.unwrap(),
            "a run that came and went" => {
                store.cancel(scope, thread.id, queued(store, &thread).await, CancelAction::Rollback).await.unwrap()
            }
            "deletion" => drop(store.delete_thread(scope, thread.id, None).await.unwrap()),
            _ => {}
        }
        let written = store.db.commit_if(plan.insertion, plan.writes).await.unwrap().is_some();
        let is_busy = store.thread(scope, thread.id).await.is_ok_and(|thread| thread.status == ThreadStatus::Busy);
        assert_eq!([written, is_busy], [change == "nothing"; 2], "{change}");
    }
}

async fn runs_that_end_and_arrive_at_once_are_all_counted(store: &Store) {
    let (thread, mut claim) = running(store).await;
    for _ in 0..30 {
        // It locks the thread and then the run, so a close that took them the other way round would deadlock.
        let mut next = run_on(&thread);
        next.spec.options.strategy = Strategy::Interrupt;
        let (scope, offer) = (ann(), starting());
        let (accepted, closed) = tokio::join!(store.accept(&scope, &next, None, &offer), close(store, &claim, None));
        assert_eq!(closed.unwrap(), Closed::Yes);
        claim = match accepted.unwrap().claim {
            Some(claim) => claim,
            None => claims(store).await.pop().unwrap(),
        };
        assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy);
    }
    close(store, &claim, None).await.unwrap();
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Idle);
}

async fn a_successor_gets_the_input_only_if_nothing_was_committed(store: &Store) {
    let (thread, earlier) = running(store).await;
    store.append(&earlier.lease, &saying(&earlier, "an earlier run's")).await.unwrap();
    close(store, &earlier, None).await.unwrap();
    queued(store, &thread).await;
    let mut has_input = Vec::new();
    for attempt in 0..4 {
        let claim = claims(store).await.pop().unwrap();
        has_input.push(claim.input.is_some());
        if attempt == 1 {
            store.append(&claim.lease, &saying(&claim, "the input")).await.unwrap();
        }
        store.release(&claim.lease).await.unwrap();
    }
    assert_eq!(has_input, [true, true, false, false]);
}

async fn retries_are_kept_until_the_run_is_handed_back(store: &Store) {
    let (retries, (_, first)) = (Retries { crashes: 3, stalls: 2 }, running(store).await);
    store.set_retries(&first.lease, retries).await.unwrap();
    store.release(&first.lease).await.unwrap();
    let second = claims(store).await.pop().unwrap();
    store.hand_back(&second.lease, second.attempt, None).await.unwrap();
    let third = claims(store).await.pop().unwrap();
    assert_eq!([first.retries, second.retries, third.retries], [Retries::default(), retries, Retries::default()]);
    assert_eq!(third.attempt, 3);
}

/// An owner is a letter, and their tenant is the capital before it, if there is one.
fn owner_of(name: &str) -> Owner {
    let (tenant, identity) = name.split_at(name.len() - 1);
    Owner::new((!tenant.is_empty()).then(|| tenant.into()).as_ref(), &identity.into())
}

async fn queue_for(store: &Store, owners: &str) {
    for owner in owners.split(' ') {
        let scope = Scope::of(owner_of(owner));
        let new = NewThread { id: ThreadId::generate(), name: None, metadata: Object::new(), ttl: None };
        let thread = store.create_thread(&scope, &new).await.unwrap();
        store.accept(&scope, &run_on(&thread), None, &Offer::default()).await.unwrap();
    }
}

async fn turns(store: &Store, rotation: &mut Rotation, limit: usize, excluded: &[&str]) -> String {
    let excluded = excluded.iter().map(|name| owner_of(name)).collect();
    let claims = store
        .claim(&Wanted { node: NodeId::generate(), limit, excluded, declined: Vec::new(), quotas: [].into() }, rotation)
        .await
        .unwrap()
        .claims;
    let name = |owner: &Owner| format!("{}{}", owner.tenant_name().unwrap_or_default(), owner.name());
    claims.iter().map(|claim| name(&claim.run.owner)).collect::<Vec<_>>().join(" ")
}

async fn owners_are_claimed_in_rotation(store: &Store) {
    let rotation = &mut Rotation::default();
    queue_for(store, "a a a a a a b b c c c").await;
    assert_eq!(turns(store, rotation, 1, &[]).await, "a");
    assert_eq!(turns(store, rotation, 4, &[]).await, "b c a b");
    assert_eq!(turns(store, rotation, 9, &["a"]).await, "c c");
    assert_eq!(turns(store, rotation, 9, &[]).await, "a a a a");
}

async fn tenants_take_turns_before_their_owners_do(store: &Store) {
    let rotation = &mut Rotation::default();
    queue_for(store, "Xa Xa Xb Xb Xc Xc Ya Ya Ya Ya Ya a b").await;
    assert_eq!(turns(store, rotation, 4, &[]).await, "Xa Ya a Xb");
    assert_eq!(turns(store, rotation, 4, &[]).await, "Ya b Xc Ya");
    // The only owner who may have a turn is behind two who may not, and another tenant's comes between each.
    assert_eq!(turns(store, rotation, 9, &["Xa", "Xb", "Ya"]).await, "Xc");
    assert_eq!(turns(store, rotation, 9, &[]).await.len(), "Xa Xb Ya Ya".len());
}

async fn a_heartbeat_finds_the_runs_that_need_a_node(store: &Store) {
    let (node, other, minute) = (NodeId::generate(), NodeId::generate(), Duration::from_secs(60));
    let summary = async |node| store.heartbeat(node, minute).await.unwrap();
    let later = NewRun { delay: 10 * minute, ..run_on(&thread_with(store, json!({})).await) };
    store.accept(&ann(), &later, None, &Offer::default()).await.unwrap();
    assert_eq!(summary(other).await, QueueSummary { was_silent: store.is_shared(), ..QueueSummary::default() });
    assert_eq!(summary(other).await, QueueSummary::default());
    assert_eq!([store.due(minute).await.unwrap().runs, store.due(20 * minute).await.unwrap().runs], [false, true]);

    queued(store, &thread_with(store, json!({})).await).await;
    let [claim] = claims_of(store, wanted(node, 2)).await.try_into().unwrap();
    assert_eq!(summary(other).await, QueueSummary { stranded: true, ..QueueSummary::default() });
    let first = QueueSummary { held: true, was_silent: store.is_shared(), ..QueueSummary::default() };
    assert_eq!(summary(node).await, first);
    store.release(&claim.lease).await.unwrap();
    assert_eq!(summary(node).await, QueueSummary { released: true, ..QueueSummary::default() });
}
