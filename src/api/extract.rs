//! What handlers take from a request. Every refusal is a [`ServiceError`] that names the cause.

use std::convert::Infallible;

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{HeaderMap, request::Parts, uri::Authority},
};
use indexmap::IndexMap;
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::Value;

use super::Api;
use crate::{fairness::offload_if_large, service::ServiceError, wire};

/// A body of any JSON, whatever its `Content-Type` says.
pub(super) struct AnyBody(pub Value);

impl<S: Send + Sync> FromRequest<S> for AnyBody {
    type Rejection = ServiceError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ServiceError> {
        parse_body(request, Ok).await.map(Self)
    }
}

/// A body that is a JSON object.
pub(super) struct Body<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ServiceError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ServiceError> {
        parse_body(request, wire::read).await.map(Self)
    }
}

/// Parses a request's JSON and makes something of it, off the async workers if it is large.
pub(super) async fn parse_body<T: Send>(
    request: Request,
    convert: impl FnOnce(Value) -> Result<T, String> + Send,
) -> Result<T, ServiceError> {
    let bytes =
        Bytes::from_request(request, &()).await.map_err(|refusal| ServiceError::bad_request(refusal.body_text()))?;
    offload_if_large(bytes.len(), || wire::parse_json(&bytes).and_then(convert)).await.map_err(ServiceError::invalid)
}

pub(super) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ServiceError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ServiceError> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(ids)) => Ok(Self(ids)),
            Err(refusal) => Err(ServiceError::invalid(refusal.body_text())),
        }
    }
}

/// Where clients reach this server, without a slash at its end: `public_url`, or else where this request was sent.
pub(super) struct PublicUrl(pub String);

impl PublicUrl {
    pub fn of(request: &Parts, api: &Api) -> Self {
        if let Some(configured) = &api.service.registry().public_url {
            return Self(configured.to_string());
        }
        let text = |name| header(&request.headers, name).unwrap_or_default();
        let authority = request.uri.authority().cloned().or_else(|| text("host")?.parse().ok());
        let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
        Self(format!("{scheme}://{}", authority.as_ref().map_or("localhost", Authority::as_str)))
    }
}

impl FromRequestParts<Api> for PublicUrl {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        Ok(Self::of(parts, api))
    }
}

/// Query parameters. An empty value is an absent one.
pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ServiceError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ServiceError> {
        let mut parameters = IndexMap::<String, Parameter>::new();
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        for (name, value) in pairs.into_owned().filter(|(_, value)| !value.is_empty()) {
            parameters.entry(name).or_default().0.push(value);
        }
        wire::read_from(MapDeserializer::new(parameters.into_iter())).map(Self).map_err(ServiceError::invalid)
    }
}

/// The values that a query has for one name. Where one is wanted, the last counts.
#[derive(Default)]
struct Parameter(Vec<String>);

impl Parameter {
    fn last(mut self) -> String {
        self.0.pop().unwrap_or_default()
    }
}

impl IntoDeserializer<'_> for Parameter {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Parameter {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.last())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.last().to_ascii_lowercase().as_str() {
            "true" | "1" => visitor.visit_bool(true),
            "false" | "0" => visitor.visit_bool(false),
            other => Err(Error::custom(format!("expected true or false, not `{other}`"))),
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.last();
        visitor.visit_u64(text.parse().map_err(|_| Error::custom(format!("expected a whole number, not `{text}`")))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    /// A list comes as a repeated name, or as a JSON array.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.0.into_iter().flat_map(|text| serde_json::from_str(&text).unwrap_or_else(|_| vec![text]));
        SeqDeserializer::new(items).deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.last().into_deserializer())
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct map struct identifier ignored_any
    }
}

/// A header's text, unless it is empty.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, ServiceError> {
    let text = headers.get(name).map(|value| value.to_str()).transpose();
    let text = text.map_err(|_| ServiceError::invalid(format!("the header `{name}` must be ASCII text")))?;
    Ok(text.filter(|text| !text.is_empty()))
}
