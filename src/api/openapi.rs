//! `/openapi.json`, made from the route table, and the page that shows it.

use std::{
    borrow::Cow,
    iter::repeat,
    sync::{Arc, LazyLock},
};

use axum::{
    extract::State,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    response::{IntoResponse, Redirect, Response},
};
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    Api, ApiResult,
    access::Access,
    examples,
    extract::Path,
    route::{Refusals, Reply, Route},
    routes,
};
use crate::{base::Object, domain::ErrorCode, service::ServiceError, wire};

/// What the examples call an agent, where the server names none of its own.
const ANY_AGENT: &str = "YOUR_AGENT";

/// The document needs no credential, so it names an agent only on a server that asks for none.
pub(super) async fn get_openapi(State(api): State<Api>) -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| document(&routes::table()).to_string());
    let registry = api.service.registry();
    let usable = registry.iter().find(|known| known.unavailable.is_none()).filter(|_| api.credentials.is_none());
    let document = match usable {
        Some(known) => Cow::from(DOCUMENT.replace(&json!(ANY_AGENT).to_string(), &json!(known.agent.name).to_string())),
        None => Cow::from(DOCUMENT.as_str()),
    };
    ([(CONTENT_TYPE, "application/json")], document).into_response()
}

/// The page names its files by relative paths, so it must be read from inside the folder.
pub(super) async fn open_docs() -> Redirect {
    Redirect::to("docs/index.html")
}

pub(super) async fn get_docs_file(Path(name): Path<String>) -> ApiResult {
    const POLICY: &str = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; \
                          object-src 'none'; base-uri 'none'; frame-ancestors 'none'";
    let config = utoipa_swagger_ui::Config::from("../openapi.json").validator_url("none").use_base_layout();
    let file = utoipa_swagger_ui::serve(&name, Arc::new(config)).ok().flatten();
    let file = file.ok_or_else(|| ServiceError::new(ErrorCode::NotFound, format!("the docs have no file `{name}`")))?;
    let headers = [(CONTENT_TYPE, file.content_type.as_str()), (CONTENT_SECURITY_POLICY, POLICY)];
    Ok((headers, file.bytes).into_response())
}

fn document(table: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut requests = settings.clone().for_deserialize().into_generator();
    let mut replies = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for route in table {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut requests, &mut replies);
    }
    // A type that goes both ways is described as it is read, which allows all that is written.
    let mut schemas = replies.take_definitions(true);
    schemas.extend(requests.take_definitions(true));
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "harnessd",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "In a request, null or an empty query value means absent, and unknown fields are ignored. \
                On a route that needs a credential, a service may send `X-Act-As`, and staff may add `?tenant=`. \
                Where an example has YOUR_AGENT, put a name from `GET /agents`.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "key": { "type": "apiKey", "in": "header", "name": "x-api-key" },
                "bearer": { "type": "http", "scheme": "bearer", "description": "An API key or a JWT." },
                "stream_token": { "type": "apiKey", "in": "query", "name": "token" },
            },
        },
    })
}

fn operation(route: &Route, requests: &mut SchemaGenerator, replies: &mut SchemaGenerator) -> Value {
    let json_of = |schema| json!({ "application/json": { "schema": schema } });
    let mut responses = Object::new();
    for (status, reply) in &route.replies {
        let response = responses.entry(status.as_str()).or_insert(json!({ "description": status.canonical_reason() }));
        match reply {
            Reply::Json(describe) => response["content"]["application/json"] = json!({ "schema": describe(replies) }),
            Reply::Events => response["content"]["text/event-stream"] = json!({}),
            Reply::Text(media_type) => response["content"][*media_type] = json!({}),
            Reply::Nothing => {}
        }
    }
    for (status, meaning) in [("4XX", "The request was refused"), ("5XX", "The server or its database failed")] {
        let content = json_of(match route.refusals {
            Refusals::Plain | Refusals::Mcp => replies.subschema_for::<wire::Problem>(),
            Refusals::Openai => replies.subschema_for::<wire::openai::ErrorReply>(),
        });
        responses.insert(status.to_owned(), json!({ "description": meaning, "content": content }));
    }
    let mut operation = json!({
        "operationId": route.name,
        "tags": [route.group],
        "summary": route.summary,
        "parameters": parameters(route, requests),
        "responses": responses,
        "x-access": route.access,
    });
    if route.access != Access::Public {
        // The empty choice is for a server without `auth`.
        let mut choices = vec![json!({ "key": [] }), json!({ "bearer": [] }), json!({})];
        choices.extend(route.takes_stream_token().then(|| json!({ "stream_token": [] })));
        operation["security"] = choices.into();
    }
    if let Some(describe) = route.body {
        let body = json!({ "schema": describe(requests), "example": examples::body_for(route.name, ANY_AGENT) });
        operation["requestBody"] = json!({ "required": true, "content": { "application/json": body } });
    }
    if route.takes_file {
        operation["requestBody"] = json!({ "required": true, "content": { super::files::BYTES: {} } });
    }
    operation
}

fn parameters(route: &Route, requests: &mut SchemaGenerator) -> Vec<Value> {
    let in_path =
        route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')).map(|name| {
            let schema = match name {
                "assistant_id" => {
                    json!({ "type": "string", "description": "Or an agent's name.", "examples": ["demo"] })
                }
                "thread_id" | "run_id" | "checkpoint_id" | "cron_id" => json!({ "type": "string", "format": "uuid" }),
                _ => json!({ "type": "string" }),
            };
            let mut parameter = json!({ "name": name, "in": "path", "required": true, "schema": schema });
            if name == "assistant_id" {
                parameter["example"] = ANY_AGENT.into();
            }
            parameter
        });
    let queries: Vec<_> = route.queries.iter().map(|describe| describe(requests).to_value()).collect();
    let fields =
        queries.iter().flat_map(|query| query["properties"].as_object().into_iter().flatten().zip(repeat(query)));
    let in_query = fields.map(|((name, schema), query)| {
        let required = query["required"].as_array().is_some_and(|required| required.iter().any(|it| it == name));
        let description = schema["description"].as_str().unwrap_or_default();
        json!({ "name": name, "in": "query", "required": required, "description": description, "schema": schema })
    });
    let in_headers = (route.headers.iter()).map(|(name, meaning)| {
        json!({ "name": name, "in": "header", "description": meaning, "schema": { "type": "string" } })
    });
    in_path.chain(in_query).chain(in_headers).collect()
}
