//! Leaving a run to the other nodes, when its agent or its model is not in this node's config.
//!
//! Nodes take a new config one at a time, so one may accept a run that another cannot execute yet.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Node;
use crate::store::{Claim, Result, retry_while_db_down};

/// After this long, a run that no node has been able to execute fails.
const LONGEST_SEARCH: Duration = Duration::from_secs(60);

/// A node hears of its own hand-back first, and would otherwise take the same run again.
const DECLINED_FOR: Duration = Duration::from_secs(2);

/// The agents whose runs this node has just handed back, each with the time of that.
#[derive(Default)]
pub(super) struct Declined(Mutex<HashMap<String, Instant>>);

impl Declined {
    pub fn agents(&self) -> Vec<String> {
        let mut declined = self.0.lock();
        declined.retain(|_, at| at.elapsed() < DECLINED_FOR);
        declined.keys().cloned().collect()
    }
}

impl Node {
    /// False if there is no other node, or they have had their time. The claim does not count as an attempt.
    pub(super) async fn leave_to_other_nodes(&self, claim: &Claim) -> Result<bool> {
        let may_find_one = || self.store.may_go_to_another_node(claim.run.id, self.id, LONGEST_SEARCH);
        if !self.store.is_shared() || !retry_while_db_down(may_find_one).await? {
            return Ok(false);
        }
        self.declined.0.lock().insert(claim.run.spec.agent.clone(), Instant::now());
        retry_while_db_down(|| self.store.hand_back(&claim.lease, claim.attempt.saturating_sub(1), None)).await?;
        Ok(true)
    }
}
