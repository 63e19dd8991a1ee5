//! Following approvals as they change. One poll serves all the readers of a node.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{Notify, broadcast},
    time::{sleep, timeout},
};

use super::Events;
use crate::{
    base::{Timestamp, WaitId},
    domain::{Scope, WaitRecord, WaitStatus},
    store::{ApprovalChange, Result, StoreError, retry_while_db_down},
};

/// A change is stamped when its transaction begins, so it can appear this long after later ones.
const COMMIT_LAG: Duration = Duration::from_secs(6);

/// How late a reader is when a hint was lost, or cannot pass a pooler.
const POLL: Duration = Duration::from_secs(2);

/// Lets a burst of changes share one look.
const GATHER: Duration = Duration::from_millis(50);

const PAGE: usize = 500;

/// A reader that is more pages behind than this is cut off, and has to list the approvals again.
const BACKLOG: usize = 1024;

pub(super) struct ApprovalFeed {
    pages: broadcast::Sender<Arc<[ApprovalChange]>>,
    subscribed: Notify,
}

impl Default for ApprovalFeed {
    fn default() -> Self {
        Self { pages: broadcast::Sender::new(BACKLOG), subscribed: Notify::new() }
    }
}

pub(crate) struct ApprovalReader {
    events: Arc<Events>,
    scope: Scope,
    /// By the database's clock.
    start: Timestamp,
    pages: broadcast::Receiver<Arc<[ApprovalChange]>>,
    /// The changes of the last page that are for this reader.
    unread: VecDeque<ApprovalChange>,
}

impl Events {
    /// Follows the approvals that are made or changed from now on.
    pub async fn read_approvals(self: &Arc<Self>, scope: Scope) -> Result<ApprovalReader> {
        let pages = self.approvals.pages.subscribe();
        self.approvals.subscribed.notify_one();
        let start = self.store.now().await?;
        Ok(ApprovalReader { events: self.clone(), scope, start, pages, unread: VecDeque::new() })
    }
}

impl ApprovalReader {
    /// Waits for one to change. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<WaitRecord> {
        loop {
            let Some(change) = self.unread.front() else {
                let page = self.events.stopped.run_until_cancelled(self.pages.recv()).await.and_then(Result::ok);
                let page = page.ok_or_else(|| StoreError::Unavailable("the reader must join again".into()))?;
                let wanted = page.iter().filter(|change| change.at >= self.start && self.scope.is_shown(change));
                self.unread.extend(wanted.cloned());
                continue;
            };
            let current = retry_while_db_down(|| self.events.store.approval(&self.scope, &change.id)).await;
            let status = change.status;
            self.unread.pop_front();
            match current {
                Ok(approval) if approval.status == status => return Ok(approval),
                // If it has changed again, that change is yet to come.
                Ok(_) | Err(StoreError::NotFound(_) | StoreError::Unreadable(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// How far the poll has read.
struct Position {
    /// The database's time at the last look.
    looked_at: Timestamp,
    /// The changes that are recent enough to be read again.
    seen: HashMap<WaitId, (Timestamp, WaitStatus)>,
}

impl Events {
    /// Polls for as long as there are readers.
    pub async fn poll_approvals(&self) {
        let mut hints = self.store.hints().approvals();
        loop {
            let mut position = Position { looked_at: Timestamp::now(), seen: HashMap::new() };
            while self.approvals.pages.receiver_count() > 0 {
                hints.mark_unchanged();
                if let Err(error) = self.publish_changes(&mut position).await {
                    tracing::warn!(%error, "cannot look for changes to approvals");
                }
                sleep(GATHER).await;
                timeout(POLL, hints.changed()).await.ok();
            }
            self.approvals.subscribed.notified().await;
        }
    }

    async fn publish_changes(&self, position: &mut Position) -> Result<()> {
        let (now, since) = (self.store.now().await?, position.looked_at - COMMIT_LAG);
        position.seen.retain(|_, (at, _)| *at >= since);
        let mut after = Some((since, WaitId::from("")));
        while let Some((time, id)) = &after {
            let mut page = self.store.approvals_changed((*time, id), PAGE).await?;
            after = page.get(PAGE - 1).map(|last| (last.at, last.id.clone()));
            page.retain(|change| position.seen.get(&change.id) != Some(&(change.at, change.status)));
            position.seen.extend(page.iter().map(|change| (change.id.clone(), (change.at, change.status))));
            if !page.is_empty() {
                self.approvals.pages.send(page.into()).ok();
            }
        }
        position.looked_at = now;
        Ok(())
    }
}
