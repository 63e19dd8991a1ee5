//! Whose rows a query finds, and which.

use super::*;
use crate::{
    base::AssistantId,
    domain::{AssistantSettings, Expected, IfMissing, ItemQuery, NewRun, Scope, ThreadQuery},
};

on_both_engines!(
    a_thread_is_only_its_owners,
    a_listing_passes_over_an_id_that_another_owner_has_taken_since,
    metadata_is_searched_by_containment,
    item_prefixes_match_whole_labels,
);

async fn a_thread_is_only_its_owners(store: &Store) {
    let (thread, claim) = running(store).await;
    let bob = Scope::of(Owner::from_key("bob"));
    assert!(matches!(store.thread(&bob, thread.id).await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.run(&bob, thread.id, claim.run.id).await, Err(StoreError::NotFound(_))));
    assert!(matches!(store.delete_thread(&bob, thread.id, None).await, Err(StoreError::NotFound(_))));
    let planted = NewRun { if_missing: IfMissing::Create, ..run_on(&thread) };
    assert!(matches!(store.accept(&bob, &planted, None, &Offer::default()).await, Err(StoreError::NotFound(_))));
    assert_eq!(store.count_threads(&bob, &ThreadQuery::default()).await.unwrap(), 0);
    assert_eq!(store.count_threads(&Scope::system(), &ThreadQuery::default()).await.unwrap(), 1);
}

async fn a_listing_passes_over_an_id_that_another_owner_has_taken_since(store: &Store) {
    let id: AssistantId = uuid::Uuid::new_v4().to_string().parse().unwrap();
    // Too large to come with the list.
    let settings = AssistantSettings { name: "x".repeat(100_000), ..AssistantSettings::default() };
    store.create_assistant(&ann(), id, settings.clone()).await.unwrap();
    let listing = store.assistants(&ann()).await.unwrap();

    store.delete_assistant(&ann(), id).await.unwrap();
    store.create_assistant(&Scope::of(Owner::from_key("ben")), id, settings).await.unwrap();

    assert_eq!(listing.len(), 1);
    assert!(listing.get(0).await.unwrap().is_none());
}

async fn metadata_is_searched_by_containment(store: &Store) {
    let metadata = json!({ "z": "a\0b", "n": 1, "deep": { "x": true, "y": null }, "list": [1, 2] });
    let thread = thread_with(store, metadata.clone()).await;
    let stored = store.thread(&ann(), thread.id).await.unwrap().metadata;
    assert_eq!(Value::from(stored).to_string(), metadata.to_string(), "NUL and key order survive");
    let hits = [
        json!({}),
        json!({ "z": "a\0b", "n": 1.0 }),
        json!({ "deep": { "y": null } }),
        json!({ "deep": {} }),
        metadata,
    ];
    let misses = [
        json!({ "n": "1" }),
        json!({ "x": true }),
        json!({ "n": {} }),
        json!({ "list": [2, 1] }),
        json!({ "n": 1, "m": 1 }),
    ];
    for (filters, expected) in [(hits, 1), (misses, 0)] {
        for filter in filters {
            let query = ThreadQuery { metadata: object(filter.clone()), ..ThreadQuery::default() };
            assert_eq!(store.search_threads(&ann(), &query, ALL).await.unwrap().len(), expected, "{filter}");
        }
    }
}

async fn item_prefixes_match_whole_labels(store: &Store) {
    for namespace in [&["a-b"][..], &["a_b"], &["a_bc"], &["a_b", "%"]] {
        store.write_item(&put(namespace, 0, Expected::Anything), None).await.unwrap();
    }
    store.write_item(&put(&["a_b", "expired"], 0, Expected::Anything), Some(Duration::ZERO)).await.unwrap();
    let (owner, prefix) = (&ann().owner, &["a_b".to_owned()]);
    let found = store.search_items(&ItemQuery { owner, prefix, filter: Some(&|_| true) }, ALL).await.unwrap();
    let found = found.all().await.unwrap();
    assert_eq!(found.iter().map(|item| item.key.namespace.join("/")).collect::<Vec<_>>(), ["a_b", "a_b/%"]);
    assert!(store.namespaces(&Owner::from_key("bob"), prefix, 10, Some).await.unwrap().is_empty());
}
