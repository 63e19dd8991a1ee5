//! Finding an MCP server's authorization server, and registering with it, as the MCP specification says.

use rmcp::transport::auth::{AuthError, AuthorizationManager, OAuthClientConfig};
use serde_json::Value;
use url::Url;

use super::{
    client::Client,
    options::{ClientAuth, OauthOptions},
};
use crate::base::web_url;

pub(super) async fn discover(server: &Url, options: &OauthOptions, redirect_url: &str) -> Result<Client, String> {
    let client = ask(server, options, redirect_url).await.map_err(|fault| match fault {
        AuthError::RegistrationFailed(cause) => {
            format!("registering as a client failed ({cause}); if that is not allowed, set a `client_id`")
        }
        other => other.to_string(),
    })?;
    // It becomes a link in a page.
    web_url(&client.authorize_url).map(|_| client)
}

async fn ask(server: &Url, options: &OauthOptions, redirect_url: &str) -> Result<Client, AuthError> {
    // A company's own authorization server often has a private address.
    let mut manager = AuthorizationManager::new_allowing_private_addresses(server.clone()).await?;
    let metadata = manager.resolve_metadata().await?.metadata;
    manager.set_metadata(metadata.clone());
    let scopes =
        if options.scopes.is_empty() { manager.select_initial_scopes(&[]).await } else { options.scopes.clone() };
    let scope_names: Vec<_> = scopes.iter().map(String::as_str).collect();
    let (id, secret) = match &options.client_id {
        Some(id) => {
            manager.configure_client(OAuthClientConfig::new(id, redirect_url))?;
            (id.clone(), None)
        }
        None => {
            let registered = manager.register_client("harnessd", redirect_url, &scope_names).await?;
            (registered.client_id, registered.client_secret)
        }
    };
    // The SDK tells the server's own name for itself only in a link.
    let link = Url::parse(&manager.get_authorization_url(&scope_names).await?)?;
    let resource = link.query_pairs().find(|(name, _)| name == "resource").map(|(_, value)| value.into_owned());

    let field = |name: &str| metadata.additional_fields.get(name);
    let methods = field("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let takes_basic = methods.is_none_or(|methods| methods.contains(&"client_secret_basic".into()));
    Ok(Client {
        id,
        secret,
        auth: if takes_basic { ClientAuth::Basic } else { ClientAuth::Body },
        revoke_url: field("revocation_endpoint").and_then(Value::as_str).map(str::to_owned),
        issuer: metadata.issuer,
        authorize_url: metadata.authorization_endpoint,
        token_url: metadata.token_endpoint,
        resource,
        scopes,
    })
}
