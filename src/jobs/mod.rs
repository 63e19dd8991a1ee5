//! Timed work. Every node runs every job, and the database lets one of them do each thing.

mod announcement;
mod crons;
mod deadlines;
mod erasures;
mod first_words;
mod job;
mod notices;
mod poll;
mod retention;
mod webhook_request;
mod webhooks;
mod workspaces;

use std::sync::Arc;

use self::job::Job;

use crate::{
    config::{AuditOptions, RunsOptions},
    engine::Node,
    service::{Catalog, Service},
};

/// What jobs are made from.
#[derive(Clone)]
pub(crate) struct JobParts {
    pub service: Service,
    pub catalog: Arc<Catalog>,
    pub options: RunsOptions,
    pub audit: AuditOptions,
}

/// Starts the jobs, which end when the node drains.
pub(crate) fn start(node: &Arc<Node>, parts: &JobParts) {
    supervise::<poll::Poll>(node, parts);
    supervise::<retention::Retention>(node, parts);
    supervise::<crons::Crons>(node, parts);
    supervise::<webhooks::Webhooks>(node, parts);
    supervise::<notices::Notices>(node, parts);
    supervise::<deadlines::Deadlines>(node, parts);
    supervise::<erasures::Erasures>(node, parts);
    supervise::<first_words::FirstWords>(node, parts);
    supervise::<workspaces::Workspaces>(node, parts);
}

/// A job that panics is made anew.
fn supervise<J: Job + for<'a> From<&'a JobParts>>(node: &Arc<Node>, parts: &JobParts) {
    let parts = parts.clone();
    node.supervise_until_draining(J::NAME, move || job::run_for_ever(J::from(&parts)));
}
