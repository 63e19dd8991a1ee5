//! From the bytes of one response to a draft of the reply.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use reqwest::Response;
use serde_json::Value;
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use super::{Cloud, dialect::Dialect, draft::Draft, failure::Failure, frames::Frames, sse::Events};
use crate::{
    base::{cause_of, read_capped},
    fairness::offload_if_large,
};

const LONGEST_STREAM: usize = 256 << 20;
/// How long a token may be held for others to join it.
const LONGEST_BURST: Duration = Duration::from_millis(1);
pub(super) const LONGEST_ERROR_BODY: usize = 64 << 10;
/// A gateway sends comments while a slow model thinks, and also when it has lost the call. It is believed for this
/// many times the `read_timeout`.
const KEEP_ALIVE_TIMEOUTS: u32 = 6;

pub(super) struct Reader<'a, 'd, D> {
    framing: Framing,
    dialect: D,
    draft: &'d mut Draft<'a>,
    received: usize,
    events: usize,
    /// The start of the body, until an event shows that it is a stream.
    opening: Vec<u8>,
}

enum Framing {
    Sse(Events),
    Aws(Frames),
}

impl<'a, 'd, D: Dialect> Reader<'a, 'd, D> {
    pub fn new(draft: &'d mut Draft<'a>, cloud: Option<Cloud>) -> Self {
        let framing = match cloud {
            Some(Cloud::Aws) if D::API == super::api::Anthropic::API => Framing::Aws(Frames::default()),
            _ => Framing::Sse(Events::default()),
        };
        draft.begin_response();
        Self { framing, dialect: D::default(), draft, received: 0, events: 0, opening: Vec::new() }
    }

    pub async fn read(mut self, mut response: Response, read_timeout: Duration) -> Result<(), Failure> {
        // Putting one timer off is far cheaper than setting a new one for each token.
        let (mut silence, mut burst, mut latest_event) = (pin!(sleep(read_timeout)), Vec::new(), Instant::now());
        let mut latest_read = latest_event;
        while !self.draft.closed {
            let first = tokio::select! {
                biased;
                first = response.chunk() => first,
                () = &mut silence => return Err(Failure::silence(read_timeout)),
            };
            // A token that had to be waited for is usually alone, and looking for more would cost as much as sending it.
            let patience = if latest_read.elapsed() < LONGEST_BURST { LONGEST_BURST } else { Duration::ZERO };
            let goes_on = gather(first, &mut response, &mut burst, patience).await;
            let events_before = self.events;
            offload_if_large(burst.len(), || self.feed(&burst)).await?;
            burst.clear();
            let now = Instant::now();
            latest_read = now;
            if self.events > events_before {
                latest_event = now;
            } else if (now - latest_event) / KEEP_ALIVE_TIMEOUTS > read_timeout {
                let what = format!("sent only comments for {KEEP_ALIVE_TIMEOUTS} times its `read_timeout`");
                return Err(Failure::transient(what));
            }
            silence.as_mut().reset(now + read_timeout);
            match goes_on {
                Ok(true) => {}
                Ok(false) => return self.end(),
                Err(_) if self.draft.closed => return self.end(),
                Err(fault) => return Err(Failure::transient(format!("broke off its reply: {}", cause_of(fault)))),
            }
        }
        // Only a connection whose response was read to its end is used again. The reply does not wait for that.
        if !matches!(response.chunk().now_or_never(), Some(Ok(None))) {
            tokio::spawn(timeout(Duration::from_secs(2), read_capped(response, LONGEST_ERROR_BODY)));
        }
        self.end()
    }

    pub fn feed(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        self.received += chunk.len();
        if self.received > LONGEST_STREAM {
            return Err(Failure::refused("sent more than 256 MiB for one reply"));
        }
        let take = |data: &str| {
            self.events += 1;
            if self.draft.closed { Ok(()) } else { self.dialect.read(data, self.draft) }
        };
        match &mut self.framing {
            Framing::Sse(events) => events.feed(chunk, take)?,
            Framing::Aws(frames) => frames.feed(chunk, take)?,
        }
        if self.events == 0 && self.opening.len() < LONGEST_ERROR_BODY {
            self.opening.extend_from_slice(chunk);
        }
        Ok(())
    }

    pub fn end(mut self) -> Result<(), Failure> {
        if matches!(self.framing, Framing::Sse(_)) {
            // Some servers leave out the blank line after their last event.
            self.feed(b"\n\n")?;
        }
        if self.events == 0 && matches!(self.opening.trim_ascii().first(), Some(b'{' | b'[' | b'<')) {
            return Err(match serde_json::from_slice::<Value>(&self.opening).unwrap_or_default().get("error") {
                Some(error) => Failure::in_stream(error),
                None => Failure::advising(
                    "did not answer with an event stream; check its `base_url` and `api`, and that it can stream",
                ),
            });
        }
        self.dialect.end(self.draft);
        Ok(())
    }
}

/// Takes a chunk, and for up to `patience` those that came with it, so that they reach a client in one write. False
/// once the body has ended.
async fn gather(
    first: reqwest::Result<Option<Bytes>>,
    response: &mut Response,
    burst: &mut Vec<u8>,
    patience: Duration,
) -> reqwest::Result<bool> {
    let (mut next, began) = (first?, Instant::now());
    while let Some(chunk) = next {
        burst.extend_from_slice(&chunk);
        if began.elapsed() >= patience {
            return Ok(true);
        }
        // The connection's task hands over one chunk at a time. If it has another, it runs before the yield is over.
        next = tokio::select! {
            biased;
            more = response.chunk() => more?,
            () = yield_now() => return Ok(true),
        };
    }
    Ok(false)
}
