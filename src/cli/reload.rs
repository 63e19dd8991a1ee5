//! Giving a running server a new config: when it is asked to, or under `--watch` when a file changes.

use std::{future::pending, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};

use super::access::{self, AuthMode};
use crate::{
    api::SharedCredentials,
    compile::{self, Extensions, Registry},
    config::{self, FileVersions, NoAuth, Node, Sources},
    service::Service,
};

/// Files are looked at, and not subscribed to. That also works for a container's mounts, and for links that are swapped.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Reloader {
    pub service: Service,
    pub path: Option<PathBuf>,
    pub extensions: Extensions,
    /// The config that the server started with, whose settings it still has.
    pub first_tree: Node,
    pub credentials: Option<SharedCredentials>,
    pub auth_flag: Option<NoAuth>,
    pub auth_mode: AuthMode,
    /// Set under `--watch`.
    pub watched: Option<Watched>,
    pub asked: Arc<Notify>,
}

/// A config's files, as they stood just before it was last read.
#[derive(Clone)]
pub(super) struct Watched(Arc<(Sources, FileVersions)>);

impl Watched {
    pub async fn new(config: PathBuf) -> anyhow::Result<Self> {
        let look = move || {
            let sources = Sources::of(&config);
            let versions = sources.versions();
            Self((sources, versions).into())
        };
        Ok(spawn_blocking(look).await?)
    }

    /// Waits for a change, and then until the files are at rest, since an editor may save in several steps.
    async fn changed(&self) {
        let mut last_seen = None;
        loop {
            sleep(WATCH_INTERVAL).await;
            let watched = self.0.clone();
            let seen = spawn_blocking(move || watched.0.versions()).await.ok();
            if seen == last_seen && seen.as_ref().is_some_and(|seen| *seen != self.0.1) {
                return;
            }
            last_seen = seen;
        }
    }
}

impl Reloader {
    /// One reload at a time. Those that are asked for meanwhile become one more.
    pub async fn run_for_ever(mut self) {
        loop {
            let changed = async {
                match &self.watched {
                    Some(watched) => watched.changed().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                () = self.asked.notified() => {}
                () = changed => {}
            }
            let outcome = self.reload().await;
            self.service.metrics().count_reload(outcome.is_ok());
            match outcome {
                Ok(changed) => tracing::info!(changed, "the config is reloaded"),
                Err(error) => tracing::error!("the config is not reloaded, and the one before stays in use: {error:#}"),
            }
        }
    }

    /// Names the agents that are new, changed or gone. All that can be refused is refused before anything is swapped.
    async fn reload(&mut self) -> anyhow::Result<String> {
        if let Some(path) = self.path.clone().filter(|_| self.watched.is_some()) {
            self.watched = Some(Watched::new(path).await?);
        }
        let earlier = self.service.registry();
        let (path, extensions, carried) = (self.path.clone(), self.extensions.clone(), earlier.clone());
        let compiling = spawn_blocking(move || compile::reload(path.as_deref(), &extensions, &carried));
        let (config, mut registry) = compiling.await.context("the compiler has failed")??;
        access::add_admin_key(&mut registry.key_holders);

        let (auth_mode, credentials) = access::credentials(config.auth, self.auth_flag)?;
        // Going on without the change could serve new agents to everyone.
        ensure!(auth_mode == self.auth_mode, "turning `auth` on or off needs a restart");
        self.service.secrets().add_fields_of(&registry).map_err(anyhow::Error::msg)?;

        // Before the agents, so that none is served without the rules about who may use it.
        if let Some((shared, new)) = self.credentials.as_ref().zip(credentials) {
            shared.store(new.with_issuer_of(&shared.load()).into());
        }
        let changed = changed_agents(&earlier, &registry);
        warn_of_unavailable(&earlier, &registry);
        if let Err(error) = self.service.swap_registry(registry).await {
            tracing::error!(error = %error.cause(), "the config's crons are not stored; reload again");
        }
        for setting in config::needing_a_restart(&self.first_tree, &config.tree) {
            tracing::warn!("`{setting}` has changed, and that needs a restart");
        }
        Ok(changed)
    }
}

fn changed_agents(earlier: &Registry, new: &Registry) -> String {
    let fingerprint = |registry: &Registry, name| registry.get(name).map(|known| known.agent.fingerprint.clone());
    let gone = earlier.iter().filter(|known| new.get(&known.agent.name).is_none());
    let names = new.iter().chain(gone).map(|known| known.agent.name.as_str());
    Vec::from_iter(names.filter(|name| fingerprint(earlier, name) != fingerprint(new, name))).join(", ")
}

fn warn_of_unavailable(earlier: &Registry, new: &Registry) {
    for known in new.iter() {
        let was_known = earlier.get(&known.agent.name).is_some_and(|before| before.unavailable == known.unavailable);
        if let Some(reason) = known.unavailable.as_ref().filter(|_| !was_known) {
            tracing::warn!(agent = known.agent.name, "the agent is unavailable: {reason}");
        }
    }
}
