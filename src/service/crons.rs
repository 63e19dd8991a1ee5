//! Runs on a schedule.

use uuid::Uuid;

use super::{Listing, Result, Service, ServiceError, error::if_found};
use crate::{
    base::{AssistantId, CronId, Object, ThreadId, Timestamp, contains},
    domain::{Cron, CronQuery, CronSort, ErrorCode, MetadataLimit, RequestedWork, Scope, Sealed},
    fairness::Held,
    store::Firing,
};

/// What to set in a new cron, or to change in one. `metadata` and `payload` merge.
pub(crate) struct CronChanges {
    pub schedule: Option<String>,
    pub timezone: Option<String>,
    pub end_time: Option<Timestamp>,
    pub enabled: Option<bool>,
    pub keep_threads: Option<bool>,
    pub metadata: Object,
    /// The request for each run, as the client wrote it.
    pub payload: Object,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Time(Option<Timestamp>),
    Id(Option<Uuid>),
}

impl Service {
    /// Without a thread, each firing gets a new one.
    pub async fn create_cron(&self, scope: &Scope, thread_id: Option<ThreadId>, mut new: CronChanges) -> Result<Cron> {
        self.secrets().seal_request(&mut new.payload)?;
        let now = Timestamp::now();
        let mut cron = Cron {
            id: CronId::generate(),
            declared_as: None,
            owner: scope.owner.clone(),
            claims: self.catalog.owners_claims(scope, thread_id).await?,
            made_with: Some(self.registry().key_holders.credential_of(&scope.who)),
            changed_by: None,
            assistant_id: self.check_payload(scope, new.payload.clone()).await?,
            thread_id,
            schedule: new.schedule.clone().ok_or_else(|| ServiceError::invalid("`schedule` is missing"))?,
            timezone: None,
            end_time: None,
            enabled: true,
            keep_threads: false,
            metadata: Object::new(),
            payload: Object::new(),
            next_run: None,
            created_at: now,
            updated_at: now,
        };
        new.apply(&mut cron, self.metadata_limit()).map_err(ServiceError::invalid)?;
        self.store().create_cron(scope, &cron, self.limits().crons).await?;
        Ok(cron)
    }

    pub async fn cron(&self, scope: &Scope, id: CronId) -> Result<Held<Cron>> {
        Ok(self.store().cron(scope, id).await?)
    }

    /// A cron keeps its assistant. A change by its owner gives it the claims that they have now.
    pub async fn change_cron(&self, scope: &Scope, id: CronId, mut changes: CronChanges) -> Result<Cron> {
        self.check_changeable(scope, id).await?;
        changes.payload.shift_remove("assistant_id");
        let Cron { payload: old, thread_id, .. } = self.cron(scope, id).await?.release();
        // A cron whose agent has gone can still be paused.
        if !changes.payload.is_empty() {
            self.secrets().seal_request(&mut changes.payload)?;
            Sealed::carry_over(&old, &mut changes.payload);
            self.check_payload(scope, old.into_iter().chain(changes.payload.clone()).collect()).await?;
        }
        let claims = self.catalog.owners_claims(scope, thread_id).await?;
        let change = |cron: &mut Cron| {
            if cron.owner == scope.owner {
                cron.claims = claims;
                cron.made_with = Some(self.registry().key_holders.credential_of(&scope.who));
            }
            // For good: payloads merge, so no later change by the owner is sure to undo this one.
            if cron.owner != scope.owner && !changes.payload.is_empty() {
                cron.changed_by = Some(scope.owner.clone());
            }
            changes.apply(cron, self.metadata_limit())
        };
        Ok(self.store().change_cron(scope, id, change).await?)
    }

    pub async fn delete_cron(&self, scope: &Scope, id: CronId) -> Result<()> {
        self.check_changeable(scope, id).await?;
        Ok(self.store().delete_cron(scope, id).await?)
    }

    /// Makes the stored crons agree with the config's.
    pub async fn declare_crons(&self) -> Result<()> {
        let mut crons = self.registry().crons.clone();
        crons.iter_mut().try_for_each(|cron| self.secrets().seal_request(&mut cron.payload))?;
        Ok(self.store().declare_crons(&crons).await?)
    }

    /// The next start would undo a change to a declared cron.
    async fn check_changeable(&self, scope: &Scope, id: CronId) -> Result<()> {
        let registry = self.registry();
        let Some(name) = registry.crons.iter().find(|cron| cron.id == id).and_then(|it| it.declared_as.as_ref()) else {
            return Ok(());
        };
        // To anyone out of its reach it does not exist.
        self.cron(scope, id).await?;
        Err(ServiceError::new(ErrorCode::ReadOnly, format!("this is `crons.{name}` of the config; change it there")))
    }

    /// All the crons within reach, and the places among them of those that a search finds, in its order.
    pub async fn search_crons(&self, scope: &Scope, query: &CronQuery) -> Result<(Listing<Cron>, Vec<usize>)> {
        self.check_metadata(&query.metadata)?;
        let assistant =
            query.assistant.as_ref().map(|name| name.parse().unwrap_or_else(|_| AssistantId::built_in(name)));
        let matches = |cron: &Cron| {
            assistant.is_none_or(|assistant| assistant == cron.assistant_id)
                && query.thread.is_none_or(|thread| Some(thread) == cron.thread_id)
                && query.enabled.is_none_or(|enabled| enabled == cron.enabled)
                && contains(&cron.metadata, &query.metadata)
        };
        let crons = self.store().crons(scope).await?;
        let mut found = crons.pick(usize::MAX, |cron| matches(cron).then(|| SortKey::of(cron, query.sort_by))).await?;
        found.sort_by(|(_, a), (_, b)| query.order.apply(a.cmp(b)));
        Ok((crons, found.into_iter().map(|(place, _)| place).collect()))
    }

    /// Queues a due cron's run, unless another node has, and sets its next time. `now` is the database's.
    pub async fn fire_cron(&self, cron: &Cron, now: Timestamp) -> Result<Firing> {
        if self.registry().key_holders.stops(cron) {
            return self.disable_cron(cron).await.map(|()| Firing::Done);
        }
        let run = match self.catalog.plan_firing(cron).await {
            Ok(run) => Some(run),
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => {
                tracing::warn!(cron_id = %cron.id, error = %error.cause(), "a cron's run is skipped");
                None
            }
        };
        // Counted from now, so that the times missed while no node was up make one run, not many.
        let next_run = cron.next_after(now).ok().flatten();
        Ok(self.store().fire_cron(cron, next_run, run.as_ref(), self.limits().queued_runs.get()).await?)
    }

    async fn disable_cron(&self, cron: &Cron) -> Result<()> {
        tracing::warn!(cron_id = %cron.id, owner = %cron.owner, "a cron is disabled, since the key that made it is gone");
        let disable = |cron: &mut Cron| {
            cron.enabled = false;
            Ok(())
        };
        if_found(self.store().change_cron(&Scope::of(cron.owner.clone()), cron.id, disable).await).map(drop)
    }

    /// Refuses now what every firing would fail on. Gives the assistant that is to run.
    async fn check_payload(&self, scope: &Scope, payload: Object) -> Result<AssistantId> {
        let request = self.catalog.cron_request(payload, None)?;
        if matches!(request.work, RequestedWork::Resume(..)) {
            return Err(ServiceError::invalid("a cron cannot answer an interrupt"));
        }
        Ok(self.catalog.plan(scope, request).await?.run.spec.assistant_id)
    }
}

impl CronChanges {
    fn apply(self, cron: &mut Cron, limit: MetadataLimit) -> Result<(), String> {
        if let Some(schedule) = self.schedule {
            cron.schedule = schedule;
        }
        cron.timezone = self.timezone.or(cron.timezone.take());
        cron.end_time = self.end_time.or(cron.end_time);
        cron.enabled = self.enabled.unwrap_or(cron.enabled);
        cron.keep_threads = self.keep_threads.unwrap_or(cron.keep_threads);
        limit.merge(&mut cron.metadata, self.metadata)?;
        cron.payload.extend(self.payload);
        cron.next_run = cron.next_after(Timestamp::now())?;
        Ok(())
    }
}

impl SortKey {
    fn of(cron: &Cron, field: CronSort) -> Self {
        match field {
            CronSort::CreatedAt => Self::Time(Some(cron.created_at)),
            CronSort::UpdatedAt => Self::Time(Some(cron.updated_at)),
            CronSort::NextRunDate => Self::Time(cron.next_run),
            CronSort::EndTime => Self::Time(cron.end_time),
            CronSort::CronId => Self::Id(Some(cron.id.0)),
            CronSort::AssistantId => Self::Id(Some(cron.assistant_id.0)),
            CronSort::ThreadId => Self::Id(cron.thread_id.map(|thread| thread.0)),
        }
    }
}
