//! The client's side of a thread's file routes.

use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Body, Method, RequestBuilder, Response,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};

use super::{
    Client, ClientError, FileEntry,
    client::{fetch, send},
};
use crate::base::ThreadId;

pub(crate) struct ThreadFiles<'a> {
    client: &'a Client,
    thread: ThreadId,
    agent: Option<&'a str>,
}

pub(crate) struct FileDownload(Response);

impl Client {
    /// `agent` counts only for a thread that has not run.
    pub fn files<'a>(&'a self, thread: ThreadId, agent: Option<&'a str>) -> ThreadFiles<'a> {
        ThreadFiles { client: self, thread, agent }
    }
}

impl ThreadFiles<'_> {
    pub async fn list(
        &self,
        path: &str,
        recursive: bool,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<FileEntry>, ClientError> {
        let request = self.request(Method::GET, "").query(&[("path", path)]).query(&[("recursive", recursive)]);
        fetch(request.query(&[("offset", offset), ("limit", limit)])).await
    }

    pub async fn get(&self, path: &str) -> Result<FileDownload, ClientError> {
        send(self.request(Method::GET, &in_url(path))).await.map(FileDownload)
    }

    /// With its size, a file that is too large is refused before it is sent.
    pub async fn put(&self, path: &str, body: Body, size: Option<u64>) -> Result<(), ClientError> {
        let request = self.request(Method::PUT, &in_url(path)).body(body);
        send(size.into_iter().fold(request, |request, size| request.header(CONTENT_LENGTH, size))).await.map(drop)
    }

    fn request(&self, method: Method, rest: &str) -> RequestBuilder {
        let request = self.client.request(method, &format!("threads/{}/files{rest}", self.thread));
        request.query(&[("assistant_id", self.agent)])
    }
}

/// As one segment, so that no `..` in it can lead to another route.
fn in_url(path: &str) -> String {
    format!("/%2F{}", utf8_percent_encode(path, NON_ALPHANUMERIC))
}

impl FileDownload {
    pub fn is_archive(&self) -> bool {
        self.0.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-tar")
    }

    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, ClientError> {
        Ok(self.0.chunk().await?)
    }
}
