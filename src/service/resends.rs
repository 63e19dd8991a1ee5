//! For clients that know neither our ids nor our runs. They call a thread what they like, and after a dropped
//! connection or a failure they just send their request again.
//!
//! A repeat is known by the ids of its messages, or while its run is queued by its digest. These protocols cannot
//! resume a stream, so their runs store no events.

use std::time::Duration;

use super::{Result, RunRecord, Service, ServiceError, error::if_found, threads::RACES};
use crate::{
    base::{Namespace, Object, RunId, ThreadId, Timestamp},
    domain::{
        ErrorCode, Idempotency, NewThread, Pruning, RequestedWork, RunRequest, RunResult, Scope, StateInput, Thread,
        ThreadName, Ttl,
    },
    events::{ReadFrom, Reader},
    fairness::Held,
    thread::Ending,
};

/// How far back the first try of a request is looked for. OpenAI's SDKs make three, of ten minutes each.
const RETRY_WINDOW: Duration = Duration::from_mins(30);

/// What tells a request that is sent again from a new one.
pub(crate) struct Resend {
    /// Of what the request says.
    pub digest: String,
    /// The client's own `Idempotency-Key`.
    pub key: Option<String>,
    /// It does not show where in the conversation it stands, so the same again may well be meant as a new request.
    pub may_be_said_twice: bool,
}

/// What a request brings to its thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum News {
    Something,
    /// The same as the last request, which may be a repeat or be meant again.
    SameWords,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Course {
    Start,
    /// Follow the thread's latest run.
    Rejoin,
    /// Start a run that goes on from where the latest stopped.
    GoOn,
}

impl News {
    /// `ending` is that of the thread's latest run.
    fn course(self, ending: Option<&Ending>) -> Course {
        match (self, ending) {
            (Self::Something, _) | (Self::SameWords, Some(Ending::Finished | Ending::Paused)) => Course::Start,
            (_, Some(Ending::Failed(_) | Ending::Cancelled)) => Course::GoOn,
            (_, None) | (Self::Nothing, Some(Ending::Finished | Ending::Paused)) => Course::Rejoin,
        }
    }
}

impl Service {
    /// The caller's own thread of this name, which is made if need be. A name that is a UUID means the thread of
    /// that id, unless someone else has it.
    pub async fn named_thread(&self, scope: &Scope, text: &str) -> Result<Thread> {
        let (scope, name) = (&scope.only_own(), ThreadName::of(text));
        let mut as_id = text.parse().ok();
        for _ in 0..RACES {
            if let Some(thread) = self.store().named_thread(&scope.owner, name, as_id).await? {
                return Ok(thread);
            }
            let metadata = Object::from_iter([(ThreadName::KEY.to_owned(), text.into())]);
            let id = as_id.take().unwrap_or_else(ThreadId::generate);
            match self.create_thread(scope, NewThread { id, name: Some(name), metadata, ttl: None }, Vec::new()).await {
                Err(taken) if taken.code == ErrorCode::AlreadyExists => as_id = self.own_id(scope, text).await?,
                created => return created,
            }
        }
        Err(ServiceError::new(ErrorCode::ThreadBusy, "the thread is being made and deleted; try again"))
    }

    /// The id that a text is, if the caller has that thread.
    async fn own_id(&self, scope: &Scope, text: &str) -> Result<Option<ThreadId>> {
        let Ok(id) = text.parse() else { return Ok(None) };
        Ok(self.find_thread(scope, id).await?.map(|thread| thread.id))
    }

    /// For a client that says that it is trying again: the run that its request has lately made, however that has ended.
    pub async fn read_first_try(&self, scope: &Scope, digest: &str) -> Result<Option<Reader>> {
        let since = Timestamp::now() - RETRY_WINDOW;
        self.read_if_any(self.store().run_of_request(&scope.owner, digest, since).await?).await
    }

    /// For a client that only wants to know how a thread stands.
    pub async fn read_latest_run(&self, thread: &Thread) -> Result<Option<Reader>> {
        self.read_if_any(self.store().latest_run(thread.key).await?).await
    }

    async fn read_if_any(&self, record: Option<RunRecord>) -> Result<Option<Reader>> {
        let Some(record) = record else { return Ok(None) };
        self.read_run(record, ReadFrom::Start).await.map(Some)
    }

    /// Has a temporary thread stay for this long after each change. Any other is left as it is.
    pub async fn prolong_temporary(&self, scope: &Scope, id: ThreadId, after: Duration) -> Result<()> {
        if self.thread(scope, id).await?.ttl.is_some_and(|ttl| ttl.strategy == Pruning::Temporary) {
            self.patch_thread(scope, id, Object::new(), Some(Ttl { after, strategy: Pruning::Temporary })).await?;
        }
        Ok(())
    }

    /// Starts a run, unless the request is the thread's last one again, or brings nothing new. Then it follows the
    /// thread's latest run, or if that failed or was cancelled, starts one that goes on from where it stopped.
    pub async fn start_or_rejoin(&self, scope: &Scope, mut request: RunRequest, resend: Resend) -> Result<Reader> {
        let Resend { digest, key, may_be_said_twice } = resend;
        let Some(id) = request.thread else {
            let key = key.unwrap_or_else(|| RunId::generate().to_string());
            request.idempotency = Some(Idempotency { key, request: digest });
            return self.start_and_read_run(scope, request).await;
        };
        let thread = self.thread(scope, id).await?;
        let last = self.store().last_request(thread.key).await?;
        let is_repeat = last.as_ref().is_some_and(|last| last.digest == digest && !last.was_withdrawn);
        let news = match &request.work {
            RequestedWork::Continue(update) if *update == StateInput::default() => News::Nothing,
            _ if !is_repeat => News::Something,
            _ if may_be_said_twice => News::SameWords,
            _ => News::Nothing,
        };
        // An edit may have dropped its message, so the thread's conversation cannot tell.
        if let Some(last) = last.as_ref().filter(|_| news == News::Something && !may_be_said_twice)
            && self.store().has_request_before(thread.key, &digest, last.run).await?
        {
            return Err(ServiceError::invalid(
                "the thread has had this message and has gone on since, so it is not run again; send a new one",
            ));
        }
        if let Some(latest) = self.store().latest_run(thread.key).await? {
            match news.course(latest.run.ending.as_ref()) {
                Course::Rejoin => return self.read_run(latest, ReadFrom::Start).await,
                // A run that stopped before it had journaled its input has left nothing to go on from.
                Course::GoOn if self.has_journaled(scope, &latest).await? => {
                    request.work = RequestedWork::Continue(StateInput::default());
                }
                Course::GoOn | Course::Start => {}
            }
        }
        // Copies that come together have seen the same last request, and so make one run. No header can hold a line break.
        let after_last = || format!("{}\n{:?}\n{digest}", thread.id, last.map(|last| last.run.0));
        request.idempotency = Some(Idempotency { key: key.unwrap_or_else(after_last), request: digest });
        self.start_and_read_run(scope, request).await
    }

    /// Whether the thread has a run's input.
    async fn has_journaled(&self, scope: &Scope, record: &RunRecord) -> Result<bool> {
        let state = self.held_state(&self.thread(scope, record.run.thread_id).await?).await?;
        Ok(state.run.as_ref().is_some_and(|header| header.run_id == record.run.id))
    }

    /// Waits for a run to end.
    pub async fn result_of(&self, record: &RunRecord) -> Result<Held<RunResult>> {
        let (ending, state) = self.wait_for_run(record).await?;
        let usage = if_found(self.store().spent_by(record.run.id).await)?.unwrap_or_default().usage;
        Ok(state.map(|state| RunResult { ending, view: state.view(&Namespace::ROOT), usage }))
    }
}
