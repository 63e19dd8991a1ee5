//! Each operation that the server offers, once. Routes, jobs and commands all come through here.
//!
//! Paging through history and messages, and searching by `values`, are in `api`, since they go by what a reply shows.

mod agent_services;
mod answers;
mod approvals;
mod assistants;
mod audit;
mod branches;
mod calls;
mod catalog;
mod chains;
mod client_tools;
mod counting;
mod crons;
mod deploy;
mod erasure;
mod error;
mod files;
mod health;
mod items;
mod mcp_tools;
mod notices;
mod parent_graph;
mod planner;
mod queue;
mod quotas;
mod resends;
mod runs;
mod shown_context;
mod sign_ins;
mod state;
mod stored;
mod streams;
mod threads;
mod tokens;
mod updates;
mod usage;
mod waits;
mod workspaces;

use std::sync::Arc;

use crate::{
    base::{Object, WaitId},
    compile::Registry,
    config::Limits,
    domain::MetadataLimit,
    engine::{Node, Secrets},
    fairness::Locks,
    history::Journals,
    store::Store,
    telemetry::Metrics,
};

pub(crate) use agent_services::AgentServices;
pub(crate) use assistants::{AssistantChanges, AssistantPlace};
pub(crate) use branches::Speaker;
pub(crate) use catalog::Catalog;
pub(crate) use chains::ChainRecord;
pub(crate) use crons::CronChanges;
pub(crate) use deploy::Deploy;
pub(crate) use erasure::Erasure;
pub(crate) use error::{Result, ServiceError, if_found};
pub(crate) use files::{FileAddress, UploadLimit};
pub(crate) use items::NamespaceQuery;
pub(crate) use notices::starts_tasks;
pub(crate) use resends::Resend;
pub(crate) use sign_ins::SignedIn;
pub(crate) use state::{AsNode, StateChange};

// Operations give these back, and their callers need know no more of the store.
pub(crate) use crate::store::{Listing, RunRecord};

/// The operations of one node. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Service {
    catalog: Arc<Catalog>,
    node: Arc<Node>,
    metrics: Arc<Metrics>,
    /// A page may send its code twice, and an authorization server that gets it twice takes its tokens back.
    signing_in: Arc<Locks<WaitId>>,
}

impl Service {
    pub fn new(catalog: Arc<Catalog>, node: Arc<Node>, metrics: Arc<Metrics>) -> Self {
        Self { catalog, node, metrics, signing_in: Arc::default() }
    }

    pub fn registry(&self) -> Arc<Registry> {
        self.catalog.registry()
    }

    /// Attempts that begin from now on get these agents. An error is about the config's crons alone.
    pub async fn swap_registry(&self, registry: Registry) -> Result<()> {
        registry.python.iter().for_each(|python| python.warm_up());
        self.catalog.registry.store(registry.into());
        // A quota may have been holding runs back.
        self.store().hints().queue.notify_one();
        self.declare_crons().await
    }

    pub fn limits(&self) -> &Limits {
        &self.catalog.limits
    }

    pub fn secrets(&self) -> &Secrets {
        &self.catalog.secrets
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// For the metadata of something new, or of a search.
    pub fn check_metadata(&self, metadata: &Object) -> Result<()> {
        self.metadata_limit().check(metadata).map_err(ServiceError::invalid)
    }

    fn metadata_limit(&self) -> MetadataLimit {
        MetadataLimit(self.limits().metadata_kb.get())
    }

    fn store(&self) -> &Store {
        &self.catalog.store
    }

    fn journals(&self) -> &Journals {
        &self.catalog.journals
    }
}
