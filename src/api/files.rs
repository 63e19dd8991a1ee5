//! A thread's files, as raw bytes.

use std::{io, ops::Range};

use axum::{
    body::Body,
    extract::{Request, State},
    http::{
        HeaderMap, HeaderName, StatusCode,
        header::{
            ACCEPT_RANGES, CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_SECURITY_POLICY,
            CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH, IF_RANGE, RANGE, X_CONTENT_TYPE_OPTIONS,
        },
    },
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Body as _;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    Api, ApiResult, Caller,
    extract::{Path, Query},
    paging::Paging,
    reply::{json, no_content},
};
use crate::{
    base::ThreadId,
    domain::ErrorCode,
    fairness::RequestScope,
    files::{ByteStream, Download, Fetched, FilePath, Listed, Upload},
    service::{FileAddress, ServiceError, UploadLimit},
    wire::{FileEntry, Limit, Time},
};

pub(super) const BYTES: &str = "application/octet-stream";
pub(super) const TAR: &str = "application/x-tar";

/// A file is whatever a model or a command made it, so no browser is to show it as a page of this server.
const AS_DOWNLOAD: [(HeaderName, &str); 3] = [
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    (CACHE_CONTROL, "private, no-cache"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct AgentQuery {
    /// For a thread that has not run: the agent or assistant whose files these are.
    assistant_id: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ListQuery {
    /// The directory. Default: `/`.
    path: String,
    /// List the files at any depth, and no directories.
    recursive: bool,
    limit: Limit<100>,
    offset: u32,
}

#[derive(Deserialize)]
pub(super) struct FileInPath {
    thread_id: ThreadId,
    #[serde(default)]
    path: String,
}

fn address(FileInPath { thread_id, path }: FileInPath, agent: AgentQuery) -> ApiResult<FileAddress> {
    let path = FilePath::parse(&format!("/{path}")).map_err(|fault| ServiceError::invalid(fault.to_string()))?;
    Ok(FileAddress { thread: thread_id, assistant: agent.assistant_id, path })
}

pub(super) async fn list_files(
    State(api): State<Api>,
    caller: Caller,
    Path(thread_id): Path<ThreadId>,
    Query(agent): Query<AgentQuery>,
    Query(query): Query<ListQuery>,
) -> ApiResult {
    let (at, paging) =
        (address(FileInPath { thread_id, path: query.path }, agent)?, Paging::new(query.limit, query.offset));
    let _turn = api.limiter.turn_for_files(caller.owner()).await?;
    let found = paging.found(api.service.list_files(&caller.scope, &at, query.recursive, paging.probe()).await?);
    let show = |entry: Listed| FileEntry {
        size: if entry.is_directory { Some(0) } else { entry.size },
        modified_at: entry.modified_at.map(Time),
        is_dir: entry.is_directory,
        path: entry.path.into(),
    };
    found.next.tell(json(found.items.into_iter().map(show).collect::<Vec<_>>()))
}

pub(super) async fn get_file(
    State(api): State<Api>,
    caller: Caller,
    Path(file): Path<FileInPath>,
    Query(agent): Query<AgentQuery>,
    headers: HeaderMap,
) -> ApiResult {
    let at = address(file, agent)?;
    let turn = api.limiter.turn_for_files(caller.owner()).await?;
    let (fetched, memory) = api.service.fetch_file(&caller.scope, &at).await?.split();
    let name = at.path.name();
    let (name, reply) = match fetched {
        Fetched::File(download) => (name.to_owned(), file_reply(download, &headers, (turn, memory))),
        Fetched::Archive { bytes, .. } => {
            let name = format!("{}.tar", if name.is_empty() { "files" } else { name });
            (name, ([(CONTENT_TYPE, TAR)], body_of(bytes, (turn, memory))).into_response())
        }
    };
    Ok((AS_DOWNLOAD, [(CONTENT_DISPOSITION, disposition(&name))], reply).into_response())
}

fn file_reply(download: Download, request: &HeaderMap, held: impl Send + 'static) -> Response {
    let (size, tag) = (download.size, format!("\"{}\"", download.version));
    let (status, range) = match wanted_range(request, size, &tag) {
        Wanted::Whole => (StatusCode::OK, 0..size),
        Wanted::Part(range) => (StatusCode::PARTIAL_CONTENT, range),
        Wanted::Nothing => {
            let refusal = ServiceError::new(ErrorCode::OutOfRange, format!("the file has only {size} bytes"));
            return ([(CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response();
        }
    };
    let part = (status != StatusCode::OK)
        .then(|| [(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    let about = [(CONTENT_LENGTH, (range.end - range.start).to_string()), (ETAG, tag)];
    (status, [(CONTENT_TYPE, BYTES), (ACCEPT_RANGES, "bytes")], about, part, body_of(download.part(range), held))
        .into_response()
}

enum Wanted {
    Whole,
    Part(Range<u64>),
    /// The range lies beyond the file.
    Nothing,
}

/// As HTTP allows, a header that cannot be read, or that asks for several ranges, gets the whole file.
fn wanted_range(request: &HeaderMap, size: u64, tag: &str) -> Wanted {
    let is_same_file = request.get(IF_RANGE).is_none_or(|known| known == tag);
    let asked = request.get(RANGE).filter(|_| is_same_file).and_then(|range| range.to_str().ok());
    let ranges = asked.and_then(|range| http_range_header::parse_range_header(range).ok());
    match ranges.filter(|ranges| ranges.len() == 1).map(|ranges| ranges.validate(size)).as_ref().map(|it| it.as_deref())
    {
        Some(Ok([range])) => Wanted::Part(*range.start()..range.end() + 1),
        Some(Err(_)) => Wanted::Nothing,
        _ => Wanted::Whole,
    }
}

/// A failure on the way breaks the connection, so that a part is never taken for the whole.
fn body_of(bytes: ByteStream, held: impl Send + 'static) -> Body {
    let request = RequestScope::current();
    let pieces = stream::unfold((bytes, held), move |(mut bytes, held)| {
        request.enter(async move { Some((bytes.next().await?, (bytes, held))) })
    });
    Body::from_stream(pieces.inspect_err(|cause| tracing::warn!(%cause, "a download broke off")))
}

/// The plain name is for clients that do not read the encoded one.
fn disposition(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !" .-_".contains(c), "_");
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub(super) async fn put_file(
    State(api): State<Api>,
    caller: Caller,
    Path(file): Path<FileInPath>,
    Query(agent): Query<AgentQuery>,
    request: Request,
) -> ApiResult {
    if file.path.ends_with('/') {
        return Err(ServiceError::invalid("the path ends in `/`; give the file a name"));
    }
    check_plain_change(request.headers())?;
    let at = address(file, agent)?;
    let _turn = api.limiter.turn_for_files(caller.owner()).await?;
    let limit = api.service.admit_upload(&caller.scope, &at).await?;
    let upload = receive(&api, request.into_body(), limit).await?;
    api.service.put_file(&caller.scope, &at, &upload).await?;
    no_content()
}

/// To ignore any of these would put something else in a file's place than the client meant.
fn check_plain_change(headers: &HeaderMap) -> ApiResult<()> {
    if let Some(name) = [CONTENT_RANGE, IF_MATCH, IF_NONE_MATCH].iter().find(|name| headers.contains_key(*name)) {
        return Err(ServiceError::bad_request(format!(
            "`{name}` is not supported: a file is changed whole, and always"
        )));
    }
    if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/form-data")) {
        return Err(ServiceError::bad_request("send the file's bytes as the body, as `curl -T` does, and not a form"));
    }
    Ok(())
}

/// A file may take any time to arrive, as long as it keeps coming.
async fn receive(api: &Api, body: Body, limit: UploadLimit) -> ApiResult<Upload> {
    limit.check(body.size_hint().lower())?;
    let patience = api.service.limits().body_timeout.0;
    let pieces = stream::try_unfold((body.into_data_stream(), 0), |(mut body, received)| async move {
        let stalled = |_| format!("no more of the file came for {patience:?} (`limits.body_timeout`)");
        let next = timeout(patience, body.try_next()).await.map_err(stalled);
        let next = next.map_err(|detail| ServiceError::new(ErrorCode::BodyTimeout, detail))?;
        let next = next.map_err(|fault| ServiceError::bad_request(format!("the body broke off: {fault}")))?;
        let Some(piece) = next else { return Ok(None) };
        let received = received + piece.len() as u64;
        limit.check(received).map(|()| Some((piece, (body, received))))
    });
    Upload::receive(pieces, |cause: io::Error| ServiceError::internal(format!("an upload cannot be kept: {cause}")))
        .await
}

pub(super) async fn delete_file(
    State(api): State<Api>,
    caller: Caller,
    Path(file): Path<FileInPath>,
    Query(agent): Query<AgentQuery>,
    headers: HeaderMap,
) -> ApiResult {
    check_plain_change(&headers)?;
    let at = address(file, agent)?;
    let _turn = api.limiter.turn_for_files(caller.owner()).await?;
    api.service.delete_file(&caller.scope, &at).await?;
    no_content()
}
