//! Replies that many routes share: JSON, and a page of search results.

use axum::{
    http::{HeaderName, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use serde::Serialize;
use serde_json::Value;

use super::ApiResult;
use crate::{store::Page, wire::Limit};

pub(super) const NEXT_OFFSET: HeaderName = HeaderName::from_static("x-pagination-next");

pub(super) fn json(reply: impl Serialize) -> ApiResult {
    Ok(([(CONTENT_TYPE, "application/json")], serde_json::to_vec(&reply)?).into_response())
}

pub(super) fn no_content() -> ApiResult {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The page that a client asked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Paging {
    limit: usize,
    offset: usize,
}

/// The results on a page, and where the next page starts if there is one.
pub(super) struct Found<T> {
    pub items: Vec<T>,
    next: Option<usize>,
}

impl Paging {
    pub fn new<const DEFAULT: u32>(limit: Limit<DEFAULT>, offset: u32) -> Self {
        Self { limit: limit.0 as usize, offset: offset as usize }
    }

    /// What to ask the store for: one more than fits, to learn whether there are more.
    pub fn probe(self) -> Page {
        Page { limit: self.limit + 1, offset: self.offset }
    }

    /// Takes what the store found for [`Self::probe`].
    pub fn found<T>(self, mut items: Vec<T>) -> Found<T> {
        let next = (items.len() > self.limit).then_some(self.offset + self.limit);
        items.truncate(self.limit);
        Found { items, next }
    }

    /// Takes the page out of all the results.
    pub fn cut<T>(self, all: impl IntoIterator<Item = T>) -> Found<T> {
        self.found(all.into_iter().skip(self.offset).take(self.limit + 1).collect())
    }
}

impl<T> Found<T> {
    pub fn reply(&self, body: impl Serialize) -> ApiResult {
        Ok((self.next.map(|offset| [(NEXT_OFFSET, offset)]), json(body)?).into_response())
    }

    /// An array of the results, each with only the fields in `select`, if there are any.
    pub fn select<'a, S: Serialize>(&'a self, select: &[String], show: impl Fn(&'a T) -> S) -> ApiResult {
        let shown = self.items.iter().map(show);
        if select.is_empty() {
            return self.reply(shown.collect::<Vec<_>>());
        }
        let mut items = shown.map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
        for fields in items.iter_mut().filter_map(Value::as_object_mut) {
            fields.retain(|name, _| select.contains(name));
        }
        self.reply(items)
    }
}
