//! Webhooks that are owed. A row is written with what it tells of, and goes once it is delivered.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use super::{
    Result, Store, codec,
    hints::{Hint, Reach},
    sql::{Row, Sql, sql},
    writes::Writes,
};
use crate::{
    base::{Owner, RunId, ThreadId, ThreadKey, WaitId},
    domain::{QuotaStanding, RunInfo},
};

/// A receiver is indexed, and Postgres refuses an index entry of more than about 2,700 bytes.
const LONGEST_PART: usize = 500;

/// Where a webhook goes and for whom: the origin, the owner and the path, each followed by a space.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Receiver(String);

impl Receiver {
    /// The query is left out, since it often differs from run to run.
    fn at(url: &str, owner: &Owner) -> Self {
        let url = Url::parse(url).ok();
        let (origin, path) =
            url.as_ref().map_or_else(Default::default, |url| (url.origin().ascii_serialization(), url.path()));
        Self::new(&origin, owner, path)
    }

    fn new(origin: &str, owner: &Owner, path: &str) -> Self {
        let owner = utf8_percent_encode(owner.key(), NON_ALPHANUMERIC).to_string();
        Self(format!("{origin:.LONGEST_PART$} {owner:.LONGEST_PART$} {path:.LONGEST_PART$} "))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The groups that it is in, widest first: its origin, its owner's part of that, and itself.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices(' ').map(|(at, _)| &self.0[..=at])
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Delivery {
    /// The same for each attempt, so that a receiver can drop repeats.
    pub id: Uuid,
    /// For an approval, the [key](crate::domain::Announcing::key) of its webhook.
    pub url: String,
    /// `None` if it cannot be decoded.
    pub subject: Option<Subject>,
    /// This one included.
    pub attempts: u32,
}

/// What a webhook tells of. Its body is made when it is sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Run(ThreadId, RunId),
    /// It goes wherever the config then says, so its row holds no address.
    Approval(WaitId),
    /// So does this.
    Quota(Box<QuotaStanding>),
}

impl Store {
    /// The next receiver that is owed a webhook now, after all those of a [group](Receiver::groups).
    pub async fn next_receiver(&self, after_group: Option<&str>) -> Result<Option<Receiver>> {
        let after = after_group.map(|group| format!("{group}{}", char::MAX)).unwrap_or_default();
        let select =
            "SELECT receiver FROM @deliveries WHERE receiver > $1 AND due_at <= @now ORDER BY receiver LIMIT 1";
        self.db.one(sql!(select, after)).await?.map(|row| row.get("receiver").map(Receiver)).transpose()
    }

    /// Takes some of a receiver's deliveries that are due. No one else is given them while they are held.
    pub async fn take_deliveries(&self, receiver: &Receiver, limit: usize, hold: Duration) -> Result<Vec<Delivery>> {
        let rows = self.db.all(sql!(
            "UPDATE @deliveries SET due_at = @now + $3, attempts = attempts + 1 WHERE delivery_id IN \
             (SELECT delivery_id FROM @deliveries WHERE receiver = $1 AND due_at <= @now \
             ORDER BY due_at LIMIT $2 @try_lock) RETURNING *",
            receiver.0,
            limit,
            hold,
        ));
        let delivery = |row: &Row| {
            let attempts = row.get::<i64>("attempts")?.try_into().unwrap_or(u32::MAX);
            Ok(Delivery {
                id: row.get("delivery_id")?,
                url: row.get("url")?,
                subject: row.json("subject").ok(),
                attempts,
            })
        };
        rows.await?.iter().map(delivery).collect()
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
        writes.push(insertion(thread, url, &Receiver::at(url, &run.owner), &Subject::Run(run.thread_id, run.id)));
        writes.hint(Hint::Deliveries, Reach::Here);
    }
}

/// Does nothing if the approval has a row already, so it goes before the write that adds one.
pub(super) fn add_for_approval(writes: &mut Writes, thread: ThreadKey, key: &str, owner: &Owner, id: &WaitId) {
    let insert = insertion(thread, key, &Receiver::new(key, owner, ""), &Subject::Approval(id.clone()));
    writes.push(insert.push_with(" AND NOT EXISTS (SELECT 1 FROM @approvals WHERE approval_id = ?)", id));
    writes.hint(Hint::Deliveries, Reach::Here);
}

/// It belongs to no thread, so no deletion takes it.
pub(super) fn add_for_quota(writes: &mut Writes, standing: QuotaStanding) {
    let receiver = Receiver::new("quotas", &standing.holder, "");
    writes.push(insertion(ThreadKey(0), "", &receiver, &Subject::Quota(standing.into())));
    writes.hint(Hint::Deliveries, Reach::Here);
}

fn insertion(thread: ThreadKey, url: &str, receiver: &Receiver, subject: &Subject) -> Sql {
    let insert = "INSERT INTO @deliveries (delivery_id, thread, due_at, url, subject, receiver) \
         SELECT $1, $2, @now, $3, $4, $5 WHERE @allowed";
    sql!(insert, Uuid::now_v7(), thread, url, codec::to_json(subject), receiver.0)
}
