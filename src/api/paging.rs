//! A page of search results.

use std::collections::HashSet;

use axum::{http::HeaderName, response::IntoResponse};
use serde::Serialize;
use serde_json::Value;

use super::{
    ApiResult,
    reply::{Encoded, streamed_json},
};
use crate::{domain::Page, service::Listing, wire::Limit};

pub(super) const NEXT_OFFSET: HeaderName = HeaderName::from_static("x-pagination-next");

/// The page that a client asked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Paging {
    limit: usize,
    offset: usize,
}

/// The results on a page, and where the next page starts if there is one.
pub(super) struct Found<T> {
    pub items: Vec<T>,
    pub next: NextPage,
}

#[derive(Clone, Copy)]
pub(super) struct NextPage(Option<usize>);

/// The fields that a client wants of each result. None means all.
pub(super) struct Selection(HashSet<String>);

impl Paging {
    pub fn new<const DEFAULT: u32>(limit: Limit<DEFAULT>, offset: u32) -> Self {
        Self { limit: limit.0 as usize, offset: offset as usize }
    }

    /// What to ask the store for: one more than fits, to learn whether there are more.
    pub fn probe(self) -> Page {
        Page { limit: self.limit + 1, offset: self.offset }
    }

    /// Takes what the store found for [`Self::probe`].
    pub fn found<T>(self, items: impl IntoIterator<Item = T>) -> Found<T> {
        let mut items: Vec<_> = items.into_iter().take(self.limit + 1).collect();
        let next = (items.len() > self.limit).then_some(self.offset + self.limit);
        items.truncate(self.limit);
        Found { items, next: NextPage(next) }
    }

    /// Takes the page out of all the results.
    pub fn cut<T>(self, all: impl IntoIterator<Item = T>) -> Found<T> {
        self.found(all.into_iter().skip(self.offset))
    }
}

impl NextPage {
    /// Adds its header to a reply.
    pub fn tell(self, reply: ApiResult) -> ApiResult {
        Ok((self.0.map(|offset| [(NEXT_OFFSET, offset)]), reply?).into_response())
    }
}

impl Found<usize> {
    /// An array of the rows at these places of a listing.
    pub async fn reply<T: Send + Sync>(
        self,
        rows: Listing<T>,
        encode: impl Fn(&T) -> Encoded + Send + Sync + 'static,
    ) -> ApiResult {
        self.reply_between(["[", "]"], rows, encode).await
    }

    pub async fn reply_between<T: Send + Sync>(
        self,
        [start, end]: [&'static str; 2],
        rows: Listing<T>,
        encode: impl Fn(&T) -> Encoded + Send + Sync + 'static,
    ) -> ApiResult {
        let reply = streamed_json(|mut out| async move {
            out.punctuation(start);
            for place in self.items {
                if let Some(row) = rows.readable(place).await? {
                    out.element(row.weight(), || encode(&row)).await?;
                }
            }
            out.punctuation(end);
            Ok(out)
        });
        self.next.tell(reply.await)
    }
}

impl Selection {
    pub fn new(fields: Vec<String>) -> Self {
        Self(fields.into_iter().collect())
    }

    pub fn has(&self, field: &str) -> bool {
        self.0.is_empty() || self.0.contains(field)
    }

    pub fn encode(&self, result: impl Serialize) -> Encoded {
        if self.0.is_empty() {
            return serde_json::to_vec(&result);
        }
        let mut result = serde_json::to_value(result)?;
        if let Value::Object(fields) = &mut result {
            fields.retain(|name, _| self.has(name));
        }
        serde_json::to_vec(&result)
    }
}
