//! Showing a timeline's reader the calls that are under way.
//!
//! A call is journaled when it ends, so that its start costs no commit. A reader asks for the starts to be journaled now.

use std::{sync::Weak, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;

use super::Node;
use crate::{base::RunId, store::RunRecord};

/// After either of these, the reader goes on with what the journal has.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Short, since the other node may never get the hint.
const OTHER_NODE_TIMEOUT: Duration = Duration::from_millis(500);

impl Node {
    pub async fn journal_work_under_way(&self, record: &RunRecord) {
        let is_here = self.workers.lock().contains_key(&record.run.id);
        if is_here {
            return self.journal_own_work(record.run.id).await;
        }
        if self.store.is_shared() {
            let mut answered = self.store.hints().journaled_work.subscribe(record.run.id);
            self.store.ask_for_work_under_way(record.run.id).await;
            timeout(OTHER_NODE_TIMEOUT, answered.changed()).await.ok();
        }
    }

    /// Does the same for the readers on other nodes, for ever.
    pub(super) async fn answer_other_nodes_readers(&self) {
        loop {
            let mut runs = self.store.hints().runs_asked_about().await;
            runs.retain(|run| self.workers.lock().contains_key(run));
            let answer = async |run| {
                self.journal_own_work(run).await;
                self.store.tell_of_journaled_work(run).await;
            };
            join_all(runs.into_iter().map(answer)).await;
        }
    }

    async fn journal_own_work(&self, run: RunId) {
        let Some(handle) = self.workers.lock().get(&run).cloned() else { return };
        let Some(execution) = handle.execution.get().and_then(Weak::upgrade) else { return };
        // The commit that ends a run is not the writer's, which so never tells of it.
        let journaled = handle.ended.run_until_cancelled(execution.journal_work_under_way());
        timeout(COMMIT_TIMEOUT, journaled).await.ok();
    }
}
