//! Tokens from Microsoft Entra ID, looked for in the order that Azure's SDKs use.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, header::CONTENT_TYPE};
use reqsign_core::{Context, Error, ProvideCredential, Result, time::Timestamp};
use serde_json::Value;
use url::form_urlencoded;

use super::token::Token;

const RESOURCE: &str = "https://cognitiveservices.azure.com";
const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA_SERVICE: &str = "http://169.254.169.254";
/// For a token that does not say. Every source renews its own five minutes ahead.
const LEAST_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Entra;

impl ProvideCredential for Entra {
    type Credential = Token;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Token>> {
        if let Some(request) = as_application(context).await? {
            return ask(request, context).await.map(Some);
        }
        let no_identity = match ask(as_managed_identity(context)?, context).await {
            Ok(token) => return Ok(Some(token)),
            Err(fault) => fault,
        };
        match from_cli(context).await {
            Err(fault) if fault.is_command_unavailable() => Err(no_identity),
            signed_in => signed_in.map(Some),
        }
    }
}

fn variable(context: &Context, name: &str) -> Option<String> {
    context.env_var(name).filter(|value| !value.trim().is_empty())
}

/// The request of an application that has a secret, or a workload identity's federated token.
async fn as_application(context: &Context) -> Result<Option<Request<Bytes>>> {
    let variable = |name| variable(context, name);
    let (Some(tenant), Some(client)) = (variable("AZURE_TENANT_ID"), variable("AZURE_CLIENT_ID")) else {
        return Ok(None);
    };
    let mut fields = vec![
        ("grant_type", "client_credentials".to_owned()),
        ("client_id", client),
        ("scope", format!("{RESOURCE}/.default")),
    ];
    match (variable("AZURE_CLIENT_SECRET"), variable("AZURE_FEDERATED_TOKEN_FILE")) {
        (Some(secret), _) => fields.push(("client_secret", secret)),
        // The file is read each time, since Kubernetes replaces it.
        (None, Some(file)) => fields.extend([
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer".to_owned()),
            ("client_assertion", context.file_read_as_string(&file).await?.trim().to_owned()),
        ]),
        (None, None) => return Ok(None),
    }
    let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| AUTHORITY.into());
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
    let request = Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    Ok(Some(request.body(encode(fields).into())?))
}

/// App Service and Container Apps name an endpoint of their own. A virtual machine has the metadata service.
fn as_managed_identity(context: &Context) -> Result<Request<Bytes>> {
    let variable = |name| variable(context, name);
    let query = |version: &str| {
        let client = variable("AZURE_CLIENT_ID").map(|id| ("client_id", id));
        encode([("api-version", version.to_owned()), ("resource", RESOURCE.to_owned())].into_iter().chain(client))
    };
    let request = match variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
        Some((endpoint, secret)) => {
            Request::get(format!("{endpoint}?{}", query("2019-08-01"))).header("x-identity-header", secret)
        }
        None => {
            let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| METADATA_SERVICE.into());
            let url = format!("{}/metadata/identity/oauth2/token?{}", host.trim_end_matches('/'), query("2018-02-01"));
            Request::get(url).header("metadata", "true")
        }
    };
    Ok(request.body(Bytes::new())?)
}

fn encode(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

async fn ask(request: Request<Bytes>, context: &Context) -> Result<Token> {
    let response = context.http_send(request).await?;
    let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    token_in(&answer).ok_or_else(|| {
        let (status, said) = (response.status(), answer["error_description"].as_str().and_then(|it| it.lines().next()));
        let error =
            Error::credential_invalid(format!("Entra answered {}: {}", status.as_u16(), said.unwrap_or("no token")));
        error.set_retryable(status.is_server_error() || status == 429)
    })
}

async fn from_cli(context: &Context) -> Result<Token> {
    let args = ["account", "get-access-token", "--resource", RESOURCE, "--output", "json"];
    let output = context.command_execute("az", &args).await?;
    let token = token_in(&serde_json::from_slice(&output.stdout).unwrap_or_default());
    token.ok_or_else(|| Error::credential_invalid("there is no managed identity, and `az` is not signed in"))
}

/// The sources differ in their names for it, and some give their numbers as text.
fn token_in(answer: &Value) -> Option<Token> {
    let secret = answer["access_token"].as_str().or(answer["accessToken"].as_str())?;
    let number = |name: &str| answer[name].as_u64().or_else(|| answer[name].as_str()?.parse().ok());
    let from_now = |lifetime| Timestamp::now().saturating_add(lifetime);
    let expires_at = (number("expires_in").map(Duration::from_secs).map(from_now))
        .or_else(|| Timestamp::from_second(number("expires_on")?.try_into().ok()?).ok());
    Some(Token { secret: secret.to_owned().into(), expires_at: expires_at.unwrap_or_else(|| from_now(LEAST_LIFETIME)) })
}
