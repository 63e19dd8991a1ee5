//! A transaction leaves all of its writes or none, and its connection fit for the next user.

use std::{future::poll_fn, pin::pin, task::Poll};

use super::*;
use crate::store::{sql::Sql, writes::Writes};

on_both_engines!(a_transaction_can_be_given_up_at_any_wait, a_write_that_fails_takes_the_others_with_it);

async fn a_transaction_can_be_given_up_at_any_wait(store: &Store) {
    create_marks(store).await;
    for waits in 0.. {
        let [first, second, later] = [0, 1, 2].map(|place| 3 * waits + place);
        let outcome = given_up_after(waits, marking_together(store, [first, second])).await;

        // On a connection that was still in the transaction, this would not commit.
        store.db.all(mark(later)).await.unwrap();
        let kept = marks_from(store, first).await;
        assert!(kept == [first, second, later] || kept == [later] && outcome.is_none(), "{kept:?} after {waits} waits");
        if outcome.is_some() {
            break;
        }
    }
}

async fn a_write_that_fails_takes_the_others_with_it(store: &Store) {
    create_marks(store).await;

    assert!(marking_together(store, [1, 1, 2]).await.is_err());
    marking_together(store, [3, 4]).await.unwrap();

    assert_eq!(marks_from(store, 0).await, [3, 4]);
}

/// Drops `work` when it has to wait once more than this.
async fn given_up_after<T>(mut waits: i64, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending if waits == 0 => Poll::Ready(None),
        poll => {
            waits -= 1;
            poll.map(Some)
        }
    })
    .await
}

async fn create_marks(store: &Store) {
    store.db.all(sql!("CREATE TABLE @marks (number bigint PRIMARY KEY)")).await.unwrap();
}

fn mark(number: i64) -> Sql {
    sql!("INSERT INTO @marks SELECT $1 WHERE @allowed", number)
}

async fn marking_together(store: &Store, numbers: impl IntoIterator<Item = i64>) -> Result<()> {
    let mut writes = Writes::default();
    numbers.into_iter().for_each(|number| writes.push(mark(number)));
    let mut tx = store.db.begin().await?;
    tx.apply(writes).await?;
    tx.commit().await
}

async fn marks_from(store: &Store, first: i64) -> Vec<i64> {
    let rows = store.db.all(sql!("SELECT number FROM @marks WHERE number >= $1 ORDER BY number", first)).await.unwrap();
    rows.iter().map(|row| row.get("number").unwrap()).collect()
}
