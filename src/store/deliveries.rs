//! Webhooks that are owed. A row is written with what it tells of, and goes once it is delivered.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Result, Store, codec,
    hints::{Hint, Reach},
    sql::{Sql, sql},
    writes::Writes,
};
use crate::thread::{ApprovalId, RunId, RunInfo, ThreadId, ThreadKey};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Delivery {
    /// The same for each attempt, so that a receiver can drop repeats.
    pub id: Uuid,
    pub url: String,
    pub subject: Subject,
    /// This one included.
    pub attempts: u32,
}

/// What a webhook tells of. Its body is made when it is sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Run(ThreadId, RunId),
    /// It goes wherever the config then says, so its row holds no address.
    Approval(ApprovalId),
}

impl Store {
    /// Takes some deliveries that are due. No one else is given them for the time that they are held.
    pub async fn take_deliveries(&self, limit: usize, hold: Duration) -> Result<Vec<Delivery>> {
        let rows = self.db.all(sql!(
            "UPDATE @deliveries SET due_at = @now + $2, attempts = attempts + 1 WHERE delivery_id IN \
             (SELECT delivery_id FROM @deliveries WHERE due_at <= @now ORDER BY due_at LIMIT $1 @try_lock) RETURNING *",
            limit,
            hold,
        ));
        (rows.await?.iter())
            .map(|row| {
                let attempts = row.get::<i64>("attempts")?.try_into().unwrap_or(u32::MAX);
                Ok(Delivery {
                    id: row.get("delivery_id")?,
                    url: row.get("url")?,
                    subject: row.json("subject")?,
                    attempts,
                })
            })
            .collect()
    }

    pub async fn retry_delivery(&self, id: Uuid, after: Duration) -> Result<()> {
        self.db.all(sql!("UPDATE @deliveries SET due_at = @now + $2 WHERE delivery_id = $1", id, after)).await.map(drop)
    }

    pub async fn drop_delivery(&self, id: Uuid) -> Result<()> {
        self.db.all(sql!("DELETE FROM @deliveries WHERE delivery_id = $1", id)).await.map(drop)
    }
}

/// Does nothing unless the run has a webhook.
pub(super) fn add_for_run(writes: &mut Writes, thread: ThreadKey, run: &RunInfo) {
    if let Some(url) = &run.spec.options.webhook {
        writes.push(insertion(thread, url, &Subject::Run(run.thread_id, run.id)));
        writes.hint(Hint::Deliveries, Reach::Here);
    }
}

/// Does nothing if the approval has a row already, so it goes before the write that adds one.
pub(super) fn add_for_approval(writes: &mut Writes, thread: ThreadKey, id: &ApprovalId) {
    let insert = insertion(thread, "", &Subject::Approval(id.clone()));
    writes.push(insert.push_with(" AND NOT EXISTS (SELECT 1 FROM @approvals WHERE approval_id = ?)", id));
    writes.hint(Hint::Deliveries, Reach::Here);
}

fn insertion(thread: ThreadKey, url: &str, subject: &Subject) -> Sql {
    let insert = "INSERT INTO @deliveries (delivery_id, thread, due_at, url, subject) \
         SELECT $1, $2, @now, $3, $4 WHERE @allowed";
    sql!(insert, Uuid::now_v7(), thread, url, codec::to_json(subject))
}
