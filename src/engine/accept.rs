//! Accepting a run, and starting it at once if this node has room.

use std::sync::Arc;

use super::Node;
use crate::{
    domain::{NewRun, Scope, WaitRecord},
    events::Tap,
    fairness::spawn_for,
    store::{Offer, ReaderInterest, Resolutions, Result, RunRecord},
};

/// A run that has been accepted.
pub(crate) struct Started {
    pub record: RunRecord,
    /// The waits that were resolved with it.
    pub resolved: Vec<WaitRecord>,
    /// If it executes here, a hold on its events from the first.
    pub tap: Option<Tap>,
}

impl Node {
    /// Stores a run, with any resolutions that it carries.
    pub async fn accept(
        self: &Arc<Self>,
        scope: &Scope,
        run: NewRun,
        resolutions: Option<Resolutions>,
        interest: ReaderInterest,
    ) -> Result<Started> {
        let (node, scope) = (self.clone(), scope.clone());
        // In a task of its own, so that a client that hangs up cannot leave a claimed run without a worker.
        let accepting = spawn_for(scope.owner.clone(), async move {
            let permit = node.permit_for(&scope);
            let fingerprint = node.registry.load().get(&run.spec.agent).map(|known| known.agent.fingerprint.clone());
            // A resolution is never turned away: it may be an approver's, who cannot drain the owner's queue.
            let max_queued = resolutions.is_none().then_some(node.limits.queued_runs.get());
            let offer = Offer { node: permit.as_ref().map(|_| node.id), fingerprint, interest, max_queued };
            let accepted = node.store.accept(&scope, &run, resolutions.as_ref(), &offer).await?;
            let tap = accepted.claim.zip(permit).map(|(claim, permit)| node.work_on(claim, accepted.opening, permit));
            Ok(Started { record: accepted.record, resolved: accepted.resolved, tap })
        });
        accepting.await?
    }
}
