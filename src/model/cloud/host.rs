//! The files, programs, network and cryptography that credentials are found with.

use std::{process::Stdio, time::Duration};

use aws_lc_rs::{digest, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Request, Response};
use jsonwebtoken::{Algorithm, EncodingKey};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, crypto::CryptoProvider,
};
use url::Url;

use crate::base::{cause_of, http_client_without_proxy, http_client_without_redirects, read_capped};

/// Outside its cloud, a metadata address does not answer at all.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_ANSWER: usize = 1 << 20;

#[derive(Debug)]
struct Host;

pub(super) fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(Host)
        .with_http_send(Host)
        .with_command_execute(Host)
        .with_crypto(Host)
}

impl FileRead for Host {
    /// They are a few small local files, which are read about once an hour.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|fault| Error::config_invalid(format!("cannot read {path}: {fault}")).with_source(fault))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string()).map_err(|fault| Error::config_invalid(fault.to_string()))?;
        let unreachable = |cause| {
            let error = Error::unexpected(format!("cannot reach {}: {cause}", url.origin().ascii_serialization()));
            // A token service is always there, but a metadata service only in its cloud.
            error.set_retryable(url.scheme() == "https")
        };
        // Only metadata services speak plain HTTP. A proxy would answer for its own machine, or see the token.
        let client = match url.scheme() {
            "http" => http_client_without_proxy(&url, METADATA_CONNECT_TIMEOUT).await,
            _ => http_client_without_redirects(&url, CONNECT_TIMEOUT).await,
        };
        let sending = client.map_err(unreachable)?.request(head.method, url.clone()).headers(head.headers).body(body);
        let response = sending.timeout(REQUEST_TIMEOUT).send().await.map_err(cause_of).map_err(unreachable)?;
        let mut answer = Response::new(Bytes::new());
        (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
        let (body, _) = read_capped(response, LONGEST_ANSWER).await.map_err(cause_of).map_err(unreachable)?;
        Ok(answer.map(|_| body.into()))
    }
}

impl CommandExecute for Host {
    async fn command_execute<'a>(&'a self, program: &'a str, args: &'a [&'a str]) -> Result<CommandOutput> {
        let output = tokio::process::Command::new(program).args(args).stdin(Stdio::null()).kill_on_drop(true).output();
        let output =
            output.await.map_err(|fault| Error::command_unavailable(format!("cannot run {program}: {fault}")))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let unusable = |fault| Error::credential_invalid(format!("the private key cannot be used: {fault}"));
        let key = EncodingKey::from_rsa_pem(private_key_pem).map_err(unusable)?;
        let signature = jsonwebtoken::crypto::sign(message, &key, Algorithm::RS256).map_err(unusable)?;
        BASE64_URL_SAFE_NO_PAD.decode(signature).map_err(|fault| Error::unexpected(fault.to_string()))
    }
}

fn array<const N: usize>(digest: impl AsRef<[u8]>) -> Result<[u8; N]> {
    digest.as_ref().try_into().map_err(|_| Error::unexpected("a digest has the wrong length"))
}
