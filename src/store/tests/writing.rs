//! What a run may write, and what its end leaves.

use super::*;
use crate::{
    base::{EventId, Head},
    domain::{Expected, ThreadStatus},
    thread::{Commit, Decision, Ending, Event, Resolution},
};

on_both_engines!(
    a_write_after_a_takeover_is_refused,
    a_write_that_is_sent_twice_is_stored_once,
    racing_decisions_are_taken_once,
    a_run_stores_the_events_that_were_asked_for_as_it_ended,
    each_of_many_pauses_gets_one_approval_and_one_webhook,
    an_item_write_that_lost_a_race_takes_its_entry_with_it,
    a_write_is_refused_if_the_database_has_lost_what_it_rests_on,
);

async fn a_write_after_a_takeover_is_refused(store: &Store) {
    let (thread, frozen) = running(store).await;
    assert_eq!(store.release_dead_nodes().await.unwrap(), 1);
    let successor = claims(store).await.pop().unwrap();

    assert!(matches!(store.append(&frozen.lease, &saying(&frozen, "late")).await, Err(StoreError::LeaseLost)));
    assert!(matches!(close(store, &frozen, None).await, Err(StoreError::LeaseLost)));
    let commit = saying(&successor, "mine");
    store.append(&successor.lease, &commit).await.unwrap();
    assert_eq!(all_commits(store, &thread).await, [commit]);
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy);
}

async fn a_write_that_is_sent_twice_is_stored_once(store: &Store) {
    let (thread, claim) = running(store).await;
    let (commit, child) = (saying(&claim, "once"), thread_with(store, json!({})).await);
    let effects = [Effect::StartRun(run_on(&child).into())];
    for _ in 0..2 {
        store.append_with(&claim.lease, &claim.run, &commit, &effects).await.unwrap();
        store.append(&claim.lease, &commit).await.unwrap();
    }
    for _ in 0..2 {
        assert_eq!(close(store, &claim, None).await.unwrap(), Closed::Yes);
    }
    assert_eq!(all_commits(store, &thread).await, [commit]);
    assert_eq!(store.runs(&child, None, ALL).await.unwrap().len(), 1);
    queued(store, &thread).await;
    assert_eq!(store.thread(&ann(), thread.id).await.unwrap().status, ThreadStatus::Busy, "its end was counted once");
}

async fn racing_decisions_are_taken_once(store: &Store) {
    for offer in [Offer::default(), starting()] {
        let (thread, wait) = (thread_with(store, json!({})).await, wait());
        let claim = store.accept(&ann(), &run_on(&thread), None, &starting()).await.unwrap().claim.unwrap();
        close(store, &claim, Some(vec![wait.clone()])).await.unwrap();

        let answers = vec![(wait.id, Resolution::Decisions(vec![Decision::Approve]))];
        let decisions = Resolutions { answers, by: Resolver::Person(ann().who), note: None, strict: true };
        let decide = |_| async { store.accept(&ann(), &run_on(&thread), Some(&decisions), &offer).await };
        let outcomes = join_all((0..8).map(decide)).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
        assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(StoreError::NotPending(_)))).count(), 7);
        assert_eq!(store.runs(&thread, None, ALL).await.unwrap().len(), 2);
    }
}

async fn a_run_stores_the_events_that_were_asked_for_as_it_ended(store: &Store) {
    for (interest, stored) in [(ReaderInterest::End, 0), (ReaderInterest::Events, 1)] {
        let (_, claim) = running(store).await;
        let events = vec![Event::end(claim.lease.epoch, Ending::Finished).into()];
        let last = EventBatch { run: claim.run.id, follows: None, events };
        store.raise_interest(claim.run.id, interest).await.unwrap();
        assert_eq!(close_with(store, &claim, None, Some(&last)).await.unwrap(), Closed::Yes);
        assert_eq!(store.events(claim.run.id, EventId::default()).await.unwrap().len(), stored);
    }
}

async fn each_of_many_pauses_gets_one_approval_and_one_webhook(store: &Store) {
    let store = &store.clone().announcing_approvals(vec![crate::domain::Announcing::default()]);
    for count in [2, 40] {
        let (thread, first) = running(store).await;
        let mut waits: Vec<_> = (0..count).map(|_| wait()).collect();
        close(store, &first, Some(waits.clone())).await.unwrap();
        queued(store, &thread).await;
        waits[0] = wait();
        close(store, &claims(store).await[0], Some(waits.clone())).await.unwrap();

        let pending = store.pending_waits(&ann(), thread.id).await.unwrap();
        assert!(pending.len() == count && pending.iter().all(|(approval, _)| waits.contains(&approval.wait)));
        let receiver = store.next_receiver(None).await.unwrap().unwrap();
        assert_eq!(store.take_deliveries(&receiver, 100, Duration::from_secs(600)).await.unwrap().len(), count + 1);
    }
}

async fn an_item_write_that_lost_a_race_takes_its_entry_with_it(store: &Store) {
    let (thread, claim) = running(store).await;
    let first = put(&["a"], 1, Expected::Absent);
    assert!(store.write_item(&first, None).await.unwrap());
    let read = store.item(&first.key).await.unwrap().unwrap();
    assert!(store.write_item(&put(&["a"], 2, Expected::At(read.revision)), None).await.unwrap());

    for stale in [Expected::Absent, Expected::At(read.revision)] {
        let effects = [Effect::Item(put(&["a"], 3, stale))];
        let appended = store.append_with(&claim.lease, &claim.run, &saying(&claim, "edited"), &effects).await;
        assert_eq!(appended.unwrap(), Appended::Conflict);
    }
    let item = store.item(&first.key).await.unwrap().unwrap();
    assert_eq!((&item.value["n"], item.created_at), (&json!(2), read.created_at));
    assert!(all_commits(store, &thread).await.is_empty());
}

async fn a_write_is_refused_if_the_database_has_lost_what_it_rests_on(store: &Store) {
    let (thread, claim) = running(store).await;
    let first = saying(&claim, "lost");
    let second = Commit { parent: Some(first.last()), first: first.last().plus(1), ..saying(&claim, "next") };
    store.append(&claim.lease, &first).await.unwrap();
    store.db.all(sql!("DELETE FROM @commits")).await.unwrap();
    assert!(matches!(store.append(&claim.lease, &second).await, Err(StoreError::LeaseLost)));
    let ended_there = Claim { head: Some(Head { id: first.last(), stamp: claim.lease.stamp }), ..claim.clone() };
    assert!(matches!(close(store, &ended_there, None).await, Err(StoreError::LeaseLost)));

    // The claim is lost too, and the same epoch goes to another node.
    store.db.all(sql!("UPDATE @runs SET node = NULL")).await.unwrap();
    store.db.all(sql!("UPDATE @threads SET epoch = $1", thread.epoch)).await.unwrap();
    assert_eq!(claims(store).await[0].lease.epoch, claim.lease.epoch);
    assert!(matches!(store.append(&claim.lease, &first).await, Err(StoreError::LeaseLost)));
}
