//! Serves the web console. Its files hold no data, so they need no credential.

use axum::{
    http::{
        HeaderMap, StatusCode,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
            X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::IntoResponse,
};

use super::{ApiResult, extract::Path};
use crate::{console, domain::ErrorCode, service::ServiceError};

pub(super) async fn open_console(request: HeaderMap) -> ApiResult {
    serve(console::PAGE, &request)
}

pub(super) async fn get_console_file(Path((folder, file)): Path<(String, String)>, request: HeaderMap) -> ApiResult {
    serve(&format!("{folder}/{file}"), &request)
}

fn serve(path: &str, request: &HeaderMap) -> ApiResult {
    let file = console::file(path)
        .ok_or_else(|| ServiceError::new(ErrorCode::NotFound, format!("the console has no file `{path}`")))?;
    let tag = format!("\"{}\"", file.version);
    let headers = [
        (CONTENT_TYPE, file.media_type.as_str()),
        (ETAG, &tag),
        // Every load checks, so an upgrade never leaves a browser with modules of two releases.
        (CACHE_CONTROL, "no-cache"),
        (CONTENT_SECURITY_POLICY, console::policy()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    // A proxy that compresses makes the tag a weak one, so it is looked for rather than compared.
    let known = request.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).is_some_and(|tags| tags.contains(&tag));
    Ok(if known { (StatusCode::NOT_MODIFIED, headers).into_response() } else { (headers, file.bytes).into_response() })
}
