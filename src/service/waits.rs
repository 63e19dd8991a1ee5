//! Listing waits, and each way of resolving one.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Listing, Result, Service, ServiceError, error::if_found, planner::Planned};
use crate::{
    base::{Owner, RunId, ThreadId, WaitId, redact},
    domain::{ErrorCode, InputKind, NewRun, Page, RunOptions, RunSpec, Scope, Strategy, WaitQuery, WaitRecord},
    fairness::{Held, offload_if_large},
    store::{ReaderInterest, Resolutions, Resolver, StoreError},
    thread::{Decision, Resolution, Update, Wait, WaitOutcome},
};

/// The same as a tool's reply may have by default.
const MAX_CALLBACK_BYTES: usize = 10 << 20;

const MAX_NOTE_BYTES: usize = 4096;

/// A callback whose URL has been shown, and that is still open.
pub(crate) struct OpenCallback {
    record: WaitRecord,
    spec: RunSpec,
}

impl OpenCallback {
    pub fn owner(&self) -> &Owner {
        &self.record.owner
    }
}

impl Service {
    pub async fn list_waits(&self, scope: &Scope, query: &WaitQuery, page: Page) -> Result<Listing<WaitRecord>> {
        // This refuses an id that several tenants have.
        if let Some(thread) = query.thread_id.filter(|_| scope.within.is_none() && (scope.everyone || scope.reviews)) {
            self.find_thread(scope, thread).await?;
        }
        Ok(self.store().waits(scope, query, page).await?)
    }

    /// It is counted against the owner of the request at hand.
    pub async fn wait(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        Ok(self.store().held_wait(scope, id).await?)
    }

    /// The same, for a wait that must be an approval.
    pub async fn approval(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        Ok(self.store().held_approval(scope, id).await?)
    }

    pub async fn pending_waits(&self, scope: &Scope, thread: ThreadId) -> Result<Vec<WaitRecord>> {
        Ok(self.store().pending_waits(scope, thread).await?.into_iter().map(|(record, _)| record).collect())
    }

    /// Decides an approval as the caller, and gives it as it then is.
    pub async fn decide(
        &self,
        scope: &Scope,
        id: &WaitId,
        decisions: Vec<Decision>,
        note: Option<String>,
    ) -> Result<WaitRecord> {
        if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(ServiceError::invalid(format!("a `note` is at most {MAX_NOTE_BYTES} bytes")));
        }
        let approval = self.store().approval(scope, id).await?;
        approval.check_open().map_err(StoreError::NotPending)?;
        let spec = self.store().spec_of_wait(id).await?;
        let decisions = self.catalog.checked_decisions(&approval, &spec, decisions)?;
        let resolutions =
            Resolutions::of_one(id, Resolution::Decisions(decisions), Resolver::Person(scope.who.clone()));
        self.resolve(&approval, spec, Resolutions { note, ..resolutions }).await
    }

    /// Answers a question or a client tool's call or finishes a sign-in, as the caller, and gives its wait as it then is.
    pub async fn answer(&self, scope: &Scope, id: &WaitId, outcome: WaitOutcome) -> Result<WaitRecord> {
        let record = self.wait(scope, id).await?.release();
        if !record.wait.kind().is_for_owner() {
            return Err(ServiceError::forbidden(record.how_it_is_resolved()));
        }
        let resolutions = Resolutions::of_one(id, Resolution::Outcome(outcome), Resolver::Person(scope.who.clone()));
        match record.wait.sign_in() {
            Some(_) => self.answer_sign_in(scope, record, resolutions).await,
            None => self.resolve_as_asked(&record, resolutions).await,
        }
    }

    /// With a run that has all that the one which began the wait was given.
    pub(super) async fn resolve_as_asked(&self, record: &WaitRecord, resolutions: Resolutions) -> Result<WaitRecord> {
        let spec = self.store().spec_of_wait(&record.wait.id).await?;
        self.resolve(record, spec, resolutions).await
    }

    /// The callback that the last part of a URL is for. The token is its only credential.
    pub async fn open_callback(&self, token: &str) -> Result<OpenCallback> {
        let unknown = || ServiceError::new(ErrorCode::NotFound, "there is no such callback");
        let id = Wait::id_in_token(token).ok_or_else(unknown)?;
        let (record, spec) = if_found(self.store().wait_with_spec(&id).await)?.ok_or_else(unknown)?;
        // Digests are compared, so that the time this takes says nothing about the token.
        if record.wait.callback_token().map(Sha256::digest) != Some(Sha256::digest(token)) {
            return Err(unknown());
        }
        record.check_open().map_err(StoreError::NotPending)?;
        Ok(OpenCallback { record, spec })
    }

    pub async fn call_back(&self, OpenCallback { record, spec }: OpenCallback, body: &[u8]) -> Result<WaitRecord> {
        if body.len() > MAX_CALLBACK_BYTES {
            return Err(ServiceError::too_large(format!(
                "a callback's body is at most {} MiB",
                MAX_CALLBACK_BYTES >> 20
            )));
        }
        let token = record.wait.callback_token();
        let text =
            offload_if_large(body.len(), || redact(String::from_utf8_lossy(body).into(), token.as_deref())).await;
        let result = Resolution::Outcome(WaitOutcome::Result(text.into()));
        self.resolve(&record, spec, Resolutions::of_one(&record.wait.id, result, Resolver::Callback)).await
    }

    /// Resolves a wait as its deadline does.
    pub async fn reach_deadline(&self, id: &WaitId) -> Result<WaitRecord> {
        let (record, spec) = self.store().wait_with_spec(id).await?;
        self.resolve(&record, spec, Resolutions::of_one(id, record.wait.resolution_at_deadline(), Resolver::Clock))
            .await
    }

    /// Queues another run for a resolution whose run ended before it had journaled it.
    pub async fn resume_again(&self, id: &WaitId) -> Result<WaitRecord> {
        let (record, spec) = self.store().wait_with_spec(id).await?;
        let verdict = record.verdict.as_ref().ok_or_else(|| ServiceError::not_found("resolved wait", id))?;
        self.resolve(&record, spec, Resolutions::of_one(id, verdict.resolution.clone(), Resolver::Again)).await
    }

    /// Records a resolution and queues the run that acts on it, in one transaction.
    async fn resolve(&self, record: &WaitRecord, mut spec: RunSpec, resolutions: Resolutions) -> Result<WaitRecord> {
        spec.options = RunOptions {
            strategy: Strategy::Enqueue,
            resumable: true,
            interrupt_before: Vec::new(),
            interrupt_after: Vec::new(),
            ..spec.options
        };
        let mut run = NewRun::new(record.thread_id, spec, InputKind::Resume(Update::default()));
        if let (Resolver::Again, Some(earlier)) = (&resolutions.by, &record.verdict) {
            // Nodes that replace the same run choose the same id, so there is one.
            run.id = RunId(Uuid::new_v5(&earlier.resumed_run.0, record.wait.id.as_bytes()));
        }
        let (id, scope) = (&record.wait.id, Scope::of(record.owner.clone()));
        let planned = Planned { run, resolutions: Some(resolutions) };
        let resolved = self.accept(&scope, planned, ReaderInterest::Nothing).await?.resolved;
        match resolved.into_iter().find(|resolved| resolved.wait.id == *id) {
            Some(resolved) => Ok(resolved),
            // The commit's answer was lost, and the run was found afterwards.
            None => Ok(self.wait(&scope, id).await?.release()),
        }
    }
}
