//! A row of the route table: what serves it, and what `/openapi.json` says about it.

use axum::{
    handler::Handler,
    http::{Method, StatusCode},
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Api, access::Access};

/// Schemas are made only when the document is first asked for.
pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Route {
    pub access: Access,
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The handler's module.
    pub group: &'static str,
    /// The handler's name, unless another route has the same handler.
    pub name: &'static str,
    pub handler: MethodRouter<Api>,
    pub queries: Vec<Describe>,
    /// Each with its meaning.
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Option<Describe>,
    pub replies: Vec<(StatusCode, Reply)>,
    /// Its reply may stay open, and so counts against `limits.open_streams`.
    pub stays_open: bool,
    /// Its body is a file of any size, which its handler reads.
    pub takes_file: bool,
    pub refusals: Refusals,
}

/// How a route's refusals look, those of its guard included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusals {
    Plain,
    /// Plain, and a 401 says where to sign in.
    Mcp,
    /// As OpenAI's API has them.
    Openai,
}

pub(super) enum Reply {
    Json(Describe),
    Events,
    /// Of this media type.
    Text(&'static str),
    Nothing,
}

macro_rules! methods {
    ($($name:ident => $method:ident),*) => {$(
        pub(super) fn $name<H: Handler<T, Api>, T: 'static>(
            access: Access,
            path: &'static str,
            handler: H,
            summary: &'static str,
        ) -> Route {
            Route::new(access, Method::$method, path, on(MethodFilter::$method, handler), std::any::type_name::<H>(), summary)
        }
    )*};
}

methods!(get => GET, post => POST, put => PUT, patch => PATCH, delete => DELETE);

impl Route {
    fn new(
        access: Access,
        method: Method,
        path: &'static str,
        handler: MethodRouter<Api>,
        handler_name: &'static str,
        summary: &'static str,
    ) -> Self {
        let mut segments = handler_name.rsplit("::");
        let [name, group] = [(); 2].map(|()| segments.next().unwrap_or_default());
        let (queries, headers, replies) = Default::default();
        Self {
            access,
            method,
            path,
            summary,
            group,
            name,
            handler,
            queries,
            headers,
            body: None,
            replies,
            stays_open: false,
            takes_file: false,
            refusals: Refusals::Plain,
        }
    }

    /// Its path as the router takes it. A file's path has any number of segments.
    pub fn pattern(&self) -> String {
        self.path.replace("{path}", "{*path}")
    }

    pub fn file_body(self) -> Self {
        Self { takes_file: true, ..self }
    }

    pub fn refusals(self, refusals: Refusals) -> Self {
        Self { refusals, ..self }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub fn query<T: JsonSchema>(mut self) -> Self {
        self.queries.push(T::json_schema);
        self
    }

    pub fn header(mut self, header: (&'static str, &'static str)) -> Self {
        self.headers.push(header);
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn json<T: JsonSchema>(self) -> Self {
        self.reply(StatusCode::OK, Reply::Json(SchemaGenerator::subschema_for::<T>))
    }

    /// A list whose items have only the fields that `select` names.
    pub fn selection<T: JsonSchema>(self) -> Self {
        let describe: Describe = |generator| {
            let mut item = T::json_schema(generator);
            item.remove("required");
            json_schema!({ "type": "array", "items": item })
        };
        self.reply(StatusCode::OK, Reply::Json(describe))
    }

    pub fn events(self) -> Self {
        self.waits().reply(StatusCode::OK, Reply::Events)
    }

    pub fn waits(self) -> Self {
        Self { stays_open: true, ..self }
    }

    /// Whether it is a stream that an `EventSource` can open.
    pub fn takes_stream_token(&self) -> bool {
        self.method == Method::GET && self.replies.iter().any(|(_, reply)| matches!(reply, Reply::Events))
    }

    pub fn no_content(self) -> Self {
        self.reply(StatusCode::NO_CONTENT, Reply::Nothing)
    }

    pub fn reply(mut self, status: StatusCode, reply: Reply) -> Self {
        self.replies.push((status, reply));
        self
    }
}
