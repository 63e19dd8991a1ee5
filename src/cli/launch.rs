//! Wiring a node from its parts, for a server or for a test case.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::{
    compile::Registry,
    config::{AuditOptions, Limits, RunsOptions, WebhookOptions},
    engine::{Node, NodeParts, Secrets},
    history::Journals,
    jobs::{self, JobParts},
    service::{AgentServices, Catalog, Service},
    store::Store,
    telemetry::Metrics,
};

/// What a node takes from the config.
#[derive(Default)]
pub(super) struct Settings {
    pub runs: RunsOptions,
    pub webhooks: WebhookOptions,
    pub limits: Limits,
    pub audit: AuditOptions,
    /// Whether clients have credentials, so that there can be more than one owner.
    pub has_identities: bool,
}

/// A node at work, with its jobs.
pub(super) struct Launched {
    pub service: Service,
    pub node: Arc<Node>,
    pub store: Store,
}

pub(super) async fn launch(
    store: Store,
    registry: Registry,
    secrets: Secrets,
    settings: Settings,
) -> anyhow::Result<Launched> {
    let Settings { runs: options, webhooks, limits, audit, has_identities } = settings;
    let store =
        store.announcing_approvals(webhooks.for_approvals().into_iter().map(|(announcing, _)| announcing).collect());
    let catalog = Arc::new(Catalog {
        store: store.clone(),
        journals: Journals::new(store.clone(), options.cache_mb),
        registry: ArcSwap::from_pointee(registry).into(),
        secrets: secrets.into(),
        limits,
        webhooks,
    });
    let metrics = Arc::new(Metrics::default());
    let parts = NodeParts {
        store: store.clone(),
        journals: catalog.journals.clone(),
        registry: catalog.registry.clone(),
        secrets: catalog.secrets.clone(),
        services: Arc::new(AgentServices::new(catalog.clone(), metrics.clone())),
        options: options.clone(),
        limits,
        has_identities,
    };
    let node = Node::launch(parts).await?;
    let service = Service::new(catalog.clone(), node.clone(), metrics);
    if let Err(error) = service.declare_crons().await {
        node.shut_down().await;
        anyhow::bail!("cannot store the config's crons: {}", error.cause());
    }
    catalog.registry().python.iter().for_each(|python| python.warm_up());
    jobs::start(&node, &JobParts { service: service.clone(), catalog, options, audit });
    Ok(Launched { service, node, store })
}
