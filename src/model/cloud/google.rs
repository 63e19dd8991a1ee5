//! Google's Application Default Credentials.

use std::{path::Path, time::Duration};

use reqsign_core::{Context, Error, ProvideCredential, Result, time::Timestamp};
use reqsign_google::{
    AuthorizedUserCredentialProvider, Credential, ServiceAccountTokenCredentialProvider, StaticCredentialProvider,
    VmMetadataCredentialProvider,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::token::Token;

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
/// For a token that does not say.
const USUAL_LIFETIME: Duration = Duration::from_secs(600);

/// The library's own chain goes on to the machine's identity when a file is broken, and so hides the fault.
#[derive(Debug)]
pub(super) struct ApplicationDefault;

impl ProvideCredential for ApplicationDefault {
    type Credential = Token;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Token>> {
        let credential = match credentials_file(context) {
            Some(path) => from_file(&path, context).await?,
            None => VmMetadataCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await?,
        };
        Ok(credential.and_then(|credential| credential.token).map(|token| Token {
            secret: token.access_token.into(),
            expires_at: token.expires_at.unwrap_or_else(|| Timestamp::now().saturating_add(USUAL_LIFETIME)),
        }))
    }
}

fn credentials_file(context: &Context) -> Option<String> {
    let variable = |name| context.env_var(name).filter(|value| !value.is_empty());
    let gcloud_folder = variable("CLOUDSDK_CONFIG").or_else(|| context.expand_home_dir("~/.config/gcloud"));
    let of_gcloud = gcloud_folder.map(|folder| format!("{folder}/application_default_credentials.json"));
    variable("GOOGLE_APPLICATION_CREDENTIALS").or(of_gcloud.filter(|path| Path::new(path).exists()))
}

async fn from_file(path: &str, context: &Context) -> Result<Option<Credential>> {
    let text = context.file_read_as_string(path).await?;
    let file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|fault| Error::config_invalid(format!("{path} is not JSON: {fault}")))?;
    let token_uri = file["token_uri"].as_str().unwrap_or(TOKEN_URI);
    match file["type"].as_str() {
        Some("service_account") => {
            let provider = ServiceAccountTokenCredentialProvider::new(fields(&file, path)?);
            provider.with_scope(SCOPE).with_token_uri(token_uri)?.provide_credential(context).await
        }
        Some("authorized_user") => {
            let provider = AuthorizedUserCredentialProvider::new(fields(&file, path)?);
            provider.with_token_uri(token_uri)?.provide_credential(context).await
        }
        _ => StaticCredentialProvider::new(file.to_string()).with_scope(SCOPE).provide_credential(context).await,
    }
}

fn fields<T: DeserializeOwned>(file: &Value, path: &str) -> Result<T> {
    Deserialize::deserialize(file).map_err(|fault| Error::config_invalid(format!("{path}: {fault}")))
}
