//! The services that people sign in to: the config's `connections`, and its MCP servers that have `oauth`.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Registry;
use crate::{
    base::web_url,
    config::{Config, Faults, Located},
    oauth::Connection,
};

/// One that an earlier registry has is shared with that, so that its client does not register itself again.
pub(super) fn compile(
    config: &Config,
    earlier: Option<&Registry>,
    faults: &mut Faults,
) -> IndexMap<String, Arc<Connection>> {
    let public_url = config.public_url.as_ref().map(|url| url.trim_end_matches('/'));
    let mut connections = Vec::new();
    for (name, options) in config.connections.iter() {
        let connection = Connection::new(name, &options.oauth, None, public_url);
        connections.extend(faults.accept_options(options.node.under("oauth"), connection));
    }
    for (name, server) in config.mcp_servers.iter().filter(|(_, server)| !server.disabled) {
        let url = server.url.as_ref().and_then(|url| web_url(url.expose()).ok());
        let Some((oauth, url)) = server.oauth.as_ref().zip(url) else { continue };
        if config.connections.get(name).is_some() {
            faults.add(name.position(), format!("a connection is named `{name}` too; rename one"));
        }
        let connection = Connection::new(name, oauth, Some(url), public_url);
        connections.extend(faults.accept_options(server.node.under("oauth"), connection));
    }
    for (_, tool) in config.tools.iter() {
        if let Some(name) = tool.connection.as_ref().filter(|name| config.connections.get(name).is_none()) {
            let name = Located { value: name.clone(), node: tool.node.under("connection").clone() };
            faults.unknown("connection", &name, config.connections.names());
        }
    }
    let named = connections.into_iter().map(|connection| {
        let earlier = earlier.and_then(|earlier| earlier.connections.get(connection.name()));
        let same = earlier.filter(|earlier| earlier.is_set_up_like(&connection)).cloned();
        (connection.name().to_owned(), same.unwrap_or_else(|| connection.into()))
    });
    named.collect()
}
