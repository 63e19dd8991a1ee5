//! Looking after the chunks of durable workspaces, as their threads are copied and lose commits.

use std::time::Duration;

use super::{Result, Service, ServiceError};
use crate::{
    base::{Owner, Stamp, ThreadKey},
    domain::{ErrorCode, Scope, Thread},
    files::{FileError, chunks_of},
};

/// When a review that did not finish is tried again.
const REVIEW_AGAIN_IN: Duration = Duration::from_secs(60);

/// A chunk may have a mebibyte.
const COPIED_AT_ONCE: usize = 16;

impl Service {
    /// Lets go of the chunks that one pruned or rolled back thread no longer needs. False if there was no such thread.
    pub async fn review_pins(&self) -> Result<bool> {
        let Some((owner, id)) = self.store().take_pin_review(REVIEW_AGAIN_IN).await? else { return Ok(false) };
        let review = async {
            let thread = self.thread(&Scope::of(owner), id).await?;
            let roots = self.history(thread.key).await?.workspace_roots().await?;
            let used = chunks_of(&self.store().chunks_for_request(thread.key, thread.owner.clone()), roots).await;
            Ok::<_, ServiceError>(self.store().finish_pin_review(&thread, &used.map_err(unreadable)?).await?)
        };
        match review.await {
            Err(error) if error.is_outage() => return Err(error),
            Err(error) if error.code != ErrorCode::NotFound => {
                tracing::warn!(thread_id = %id, error = %error.cause(), "a workspace's unused chunks cannot be found");
            }
            _ => {}
        }
        Ok(true)
    }

    /// Gives another owner chunks of their own for a copy of a thread, since owners share none.
    pub(super) async fn copy_chunks(&self, source: &Thread, to: &Owner) -> Result<()> {
        // The copy has no key yet, and no thread's is negative. These pins last until it has its own, and then lapse.
        let stand_in = ThreadKey(Stamp::generate().0 | i64::MIN);
        let from = self.store().chunks_for_request(source.key, source.owner.clone());
        let to = self.store().chunks_for_request(stand_in, to.clone());
        let mut after = None;
        while let page @ [.., last] = &*self.store().kept_pins(source.key, after, COPIED_AT_ONCE).await? {
            let copying = async { to.put(from.get(to.pin(page.to_vec()).await?).await?.into_iter().collect()).await };
            copying.await.map_err(ServiceError::database_unavailable)?;
            after = Some(*last);
        }
        Ok(())
    }

    /// Removes this node's copies of workspaces that have not been used for a while.
    pub async fn evict_workspaces(&self) {
        for registered in self.registry().iter() {
            registered.agent.files.files.evict_workspaces().await;
        }
    }
}

fn unreadable(error: FileError) -> ServiceError {
    ServiceError::new(ErrorCode::Unreadable, error.to_string())
}
