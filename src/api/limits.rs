//! What one identity may have of this node: requests, open streams, bodies and unread replies.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use governor::{DefaultKeyedRateLimiter, Quota};
use tokio::sync::Semaphore;

use super::ApiResult;
use crate::{
    base::{JsonShape, Owner},
    config::Limits,
    domain::ErrorCode,
    fairness::{
        Allowance, Charge, ReplyMemory, SMALL, Turn, Turns, giving_way, half_the_cores, offload_if_large,
        poll_off_the_workers,
    },
    service::ServiceError,
};

/// How many bodies of the largest size one identity may be sending at once.
const BODIES_AT_ONCE: usize = 8;

/// Of one identity. Each may hold some megabytes, and a temporary file.
const FILE_REQUESTS_AT_ONCE: usize = 8;

/// A body is parsed, converted, and encoded again to be stored, so it is in memory several times over.
const COPIES_OF_A_BODY: usize = 4;

/// What one value of a body takes through all that, beside its text.
const BYTES_PER_VALUE: usize = 300;

/// A body that takes this much memory has its whole request handled off the async workers.
const HEAVY_BODY: usize = 2 << 20;

/// The identities that have gone quiet are forgotten once in this many requests.
const SWEEP_EVERY: usize = 10_000;

pub(super) struct Limiter {
    limits: Limits,
    rates: DefaultKeyedRateLimiter<Owner>,
    requests: AtomicUsize,
    streams: Allowance,
    arriving_bytes: Allowance,
    /// For the bodies that have arrived, until their requests are answered.
    parsed_bytes: Allowance,
    /// For handling requests with heavy bodies, each of which can keep a core busy, here or in the database.
    heavy_requests: Turns,
    file_requests: Turns,
    replies: Arc<ReplyMemory>,
}

/// What the limits must know of a route.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub takes_json: bool,
    /// Its handler reads its body, within limits of its own.
    pub takes_file: bool,
    /// It is a stream, or waits for a run.
    pub stays_open: bool,
}

/// A body that its sender has room for.
#[derive(Default)]
struct AdmittedBody {
    body: Body,
    /// About how much memory it takes until it is answered.
    weight: usize,
    charge: Option<Charge>,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        let rates = DefaultKeyedRateLimiter::keyed(Quota::per_second(limits.requests_per_second));
        Self {
            limits,
            rates,
            requests: AtomicUsize::new(1),
            streams: Allowance::new(limits.open_streams.get()),
            arriving_bytes: Allowance::new(limits.body_bytes().saturating_mul(BODIES_AT_ONCE)),
            parsed_bytes: Allowance::new(limits.memory_bytes() / 2),
            heavy_requests: Turns::new(Semaphore::MAX_PERMITS, half_the_cores()),
            file_requests: Turns::new(Semaphore::MAX_PERMITS, FILE_REQUESTS_AT_ONCE),
            replies: ReplyMemory::new(limits.memory_bytes() / 2, limits.body_timeout.0),
        }
    }

    /// Answers a request within its sender's limits, or refuses it. `first` is done only for one that is let in.
    pub async fn serve(
        &self,
        who: &Owner,
        traffic: Traffic,
        first: impl Future<Output = ApiResult<()>> + Send,
        request: Request,
        next: Next,
    ) -> ApiResult {
        self.count_request(who)?;
        let stream = traffic.stays_open.then(|| self.open_stream(who)).transpose()?;
        let answering = async {
            let (parts, body) = request.into_parts();
            let AdmittedBody { body, weight, charge } = match traffic.takes_file {
                true => AdmittedBody { body, ..AdmittedBody::default() },
                false => self.admit_body(who, body, traffic.takes_json).await?,
            };
            first.await?;
            let handling = next.run(Request::from_parts(parts, body));
            // Merely to copy, check or drop the parts of a heavy body takes long, wherever a handler does that.
            let reply = match weight {
                ..HEAVY_BODY => handling.await,
                // One that stays open may wait for a whole run, so it must not keep a turn.
                _ if traffic.stays_open => poll_off_the_workers(handling).await,
                _ => {
                    let _turn = self.turn_for_heavy_request(who).await?;
                    poll_off_the_workers(handling).await
                }
            };
            // A stream or a wait is done with its body. A list that is sent as it is made still uses it.
            Ok(match stream.or(charge) {
                Some(charge) => hold_during(charge, reply),
                None => reply,
            })
        };
        self.replies.serve(who.clone(), giving_way(answering)).await
    }

    async fn turn_for_heavy_request(&self, who: &Owner) -> ApiResult<Turn> {
        let turn = tokio::time::timeout(self.limits.body_timeout.0, self.heavy_requests.take()).await;
        turn.map_err(|_| {
            ServiceError::over_limit(format!("the earlier large requests of `{who}` outlasted `limits.body_timeout`"))
        })
    }

    /// A request to a file route holds this until its last byte has come or gone.
    pub async fn turn_for_files(&self, who: &Owner) -> ApiResult<Turn> {
        let turn = tokio::time::timeout(self.limits.body_timeout.0, self.file_requests.take()).await;
        turn.map_err(|_| {
            ServiceError::over_limit(format!(
                "`{who}` has had {FILE_REQUESTS_AT_ONCE} requests for files open for all of `limits.body_timeout`"
            ))
        })
    }

    fn count_request(&self, who: &Owner) -> ApiResult<()> {
        if self.requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
            self.rates.retain_recent();
        }
        self.rates.check_key(who).map_err(|_| {
            let most = self.limits.requests_per_second;
            ServiceError::over_limit(format!(
                "`{who}` may send {most} requests a second (`limits.requests_per_second`)"
            ))
        })
    }

    /// Taken before the handler runs, so that a refused request has started nothing.
    fn open_stream(&self, who: &Owner) -> ApiResult<Charge> {
        let (mut charge, most) = (self.streams.open(who), self.limits.open_streams);
        if !charge.try_grow(1) {
            return Err(ServiceError::over_limit(format!(
                "`{who}` has {most} streams and waits open (`limits.open_streams`); close some"
            )));
        }
        Ok(charge)
    }

    /// Reads and checks a body. A large one then waits for its sender's earlier ones, and still counts as arriving.
    async fn admit_body(&self, who: &Owner, body: Body, is_json: bool) -> ApiResult<AdmittedBody> {
        if body.is_end_stream() {
            return Ok(AdmittedBody::default());
        }
        let (bytes, _arriving) = self.read_body(who, body).await?;
        let values = if is_json { offload_if_large(bytes.len(), || self.check_json(&bytes)).await? } else { 0 };
        let weight = bytes.len() * COPIES_OF_A_BODY + values * BYTES_PER_VALUE;
        if weight < SMALL * COPIES_OF_A_BODY {
            return Ok(AdmittedBody { body: bytes.into(), weight, charge: None });
        }
        let charge = tokio::time::timeout(self.limits.body_timeout.0, self.parsed_bytes.reserve(who, weight)).await;
        let full =
            |_| format!("the requests of `{who}` in progress hold all the memory that they may (`limits.memory_mb`)");
        Ok(AdmittedBody {
            body: bytes.into(),
            weight,
            charge: Some(charge.map_err(full).map_err(ServiceError::over_limit)?),
        })
    }

    /// One that says it is too large is refused unread.
    pub async fn read_body(&self, who: &Owner, body: Body) -> ApiResult<(Bytes, Charge)> {
        let Limits { body_mb, body_timeout, .. } = self.limits;
        let most = self.limits.body_bytes();
        let too_large = || ServiceError::too_large(format!("the body is larger than {body_mb} MiB (`limits.body_mb`)"));
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        let reading = async {
            let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
            let mut charge = self.arriving_bytes.open(who);
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|fault| ServiceError::bad_request(format!("the body broke off: {fault}")))?;
                if whole.len() + chunk.len() > most {
                    return Err(too_large());
                }
                if !charge.try_grow(chunk.len()) {
                    return Err(ServiceError::over_limit(format!(
                        "`{who}` is sending over {BODIES_AT_ONCE} times {body_mb} MiB at once (`limits.body_mb`)"
                    )));
                }
                whole.extend_from_slice(&chunk);
            }
            Ok((whole.into(), charge))
        };
        let late = || format!("the body did not arrive within {:?} (`limits.body_timeout`)", body_timeout.0);
        tokio::time::timeout(body_timeout.0, reading)
            .await
            .map_err(|_| ServiceError::new(ErrorCode::BodyTimeout, late()))?
    }

    /// Refuses JSON that would cost too much to parse, or says how many values it has. Whether it is valid is
    /// for the parser to say.
    fn check_json(&self, text: &[u8]) -> ApiResult<usize> {
        let (JsonShape { depth, values }, Limits { json_depth, json_values, .. }) = (JsonShape::of(text), self.limits);
        if depth > json_depth.get() {
            Err(ServiceError::invalid(format!("the body nests deeper than {json_depth} levels (`limits.json_depth`)")))
        } else if values > json_values.get() {
            Err(ServiceError::too_large(format!(
                "the body holds more than {json_values} values (`limits.json_values`)"
            )))
        } else {
            Ok(values)
        }
    }
}

/// Keeps a charge for as long as a reply stays open, as the connection does a reply's extensions.
fn hold_during(charge: Charge, mut reply: Response) -> Response {
    if reply.body().size_hint().exact().is_none() {
        reply.extensions_mut().insert(Arc::new(charge));
    }
    reply
}
