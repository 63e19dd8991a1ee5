//! The SDK's HTTP client, with the answers repaired.

use std::{collections::HashMap, sync::Arc};

use futures_util::StreamExt;
use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, RequestId, ServerResult},
    transport::{
        common::client_side_sse::BoxedSseResponse,
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse, StreamableHttpResponseLimits,
        },
    },
};
use serde_json::json;

use super::{
    connection::LONGEST_MESSAGE,
    repair::{Repaired, repair_message, repair_result},
};
use crate::{
    base::{read_capped, value_weight},
    fairness::offload_if_large,
};

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct HttpClient(pub reqwest::Client);

impl HttpClient {
    fn plain_request(
        &self,
        uri: &str,
        message: &ClientJsonRpcMessage,
        session: Option<&str>,
        headers: &Headers,
    ) -> reqwest::RequestBuilder {
        let request = self.0.post(uri).json(message).header(ACCEPT, "application/json, text/event-stream");
        let request = request.headers(HeaderMap::from_iter(headers.clone()));
        match session {
            Some(session) => request.header("mcp-session-id", session),
            None => request,
        }
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Outcome<StreamableHttpPostResponse> {
        let JsonRpcMessage::Request(request) = &message else {
            return self.0.post_message_with_response_limits(uri, message, session, token, headers, limits).await;
        };
        let id = request.id.clone();
        let is_listing = matches!(request.request, ClientRequest::ListToolsRequest(_));
        let second_try = is_listing.then(|| self.plain_request(&uri, &message, session.as_deref(), &headers));
        let posted = self.0.post_message_with_response_limits(uri, message, session, token, headers, limits).await;
        match (posted, second_try) {
            (Ok(response), _) => Ok(repair_response(response, id).await),
            // The SDK keeps a body that it cannot parse to itself. A listing is safe to ask for again.
            (Err(fault), Some(request)) if is_parse_failure(&fault) => read_leniently(request).await.ok_or(fault),
            (Err(fault), _) => Err(fault),
        }
    }

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        self.post_message_with_response_limits(uri, message, session, token, headers, Default::default()).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.0.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<BoxedSseResponse> {
        self.0.get_stream(uri, session, last_event, token, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
        limit: usize,
    ) -> Outcome<BoxedSseResponse> {
        self.0.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, limit).await
    }
}

/// Whether the SDK got a JSON body that it could not parse.
pub(super) fn is_parse_failure(fault: &StreamableHttpError<reqwest::Error>) -> bool {
    matches!(fault, StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("could not parse JSON"))
}

async fn read_leniently(request: reqwest::RequestBuilder) -> Option<StreamableHttpPostResponse> {
    let (body, _) = read_capped(request.send().await.ok()?, LONGEST_MESSAGE).await.ok()?;
    let read = || match repair_message(&String::from_utf8_lossy(&body), None) {
        Repaired::Answer(answer) => serde_json::from_value(answer).ok(),
        Repaired::Stray | Repaired::Other => None,
    };
    Some(StreamableHttpPostResponse::Json(offload_if_large(body.len(), read).await?, None))
}

async fn repair_response(mut response: StreamableHttpPostResponse, id: RequestId) -> StreamableHttpPostResponse {
    match response {
        // Servers refuse a request, over a lost session for one, with an error that has no `id`. The SDK would drop it.
        StreamableHttpPostResponse::Json(JsonRpcMessage::Error(ref mut error), _) => error.id = Some(id),
        StreamableHttpPostResponse::Json(JsonRpcMessage::Response(ref mut answer), _) => {
            // What the SDK makes of a result that fits none of the protocol's shapes.
            if let ServerResult::CustomResult(odd) = &answer.result {
                let repair = || serde_json::from_value(repair_result(odd.0.clone()));
                if let Ok(repaired) = offload_if_large(value_weight(&odd.0), repair).await {
                    answer.result = repaired;
                }
            }
        }
        StreamableHttpPostResponse::Sse(events, session) => {
            return StreamableHttpPostResponse::Sse(repair_events(events, id), session);
        }
        _ => {}
    }
    response
}

/// The stream is the answer to one request, so an answer in it that has no id is that request's.
fn repair_events(events: BoxedSseResponse, id: RequestId) -> BoxedSseResponse {
    let repaired = events.then(move |event| {
        let id = json!(id);
        async move {
            let mut event = event?;
            if let Some(data) = event.data.take() {
                let bytes = data.len();
                let repair = || match repair_message(&data, Some(&id)) {
                    Repaired::Answer(answer) => answer.to_string(),
                    Repaired::Stray | Repaired::Other => data,
                };
                event.data = Some(offload_if_large(bytes, repair).await);
            }
            Ok(event)
        }
    });
    repaired.boxed()
}
