//! Caps on what a tenant or a person may spend over many runs.

use std::num::{NonZeroU32, NonZeroU64};

use jiff::{ToSpan, civil::Time, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Counter};
use crate::{
    base::{Owner, Timestamp},
    thread::{Budget, Positive},
};

/// How much of a cap is used when the webhook is sent.
const WARNING_PERCENT: u8 = 80;

/// What each tenant or each person may use, over all runs and nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Quota {
    /// Who has one each. Those without a tenant count as one tenant.
    pub per: Per,
    /// When the count starts again, by the calendar in UTC, with weeks from Monday. Required with `cost`, `tokens` or
    /// `model_calls`, which add two short transactions to each model call.
    pub period: Option<Period>,
    /// It holds only in these tenants. Default: all.
    pub tenants: Option<Vec<String>>,
    /// It does not hold in these. To give a tenant a higher quota, except it from the lower one. Default: none.
    #[serde(default)]
    pub except_tenants: Vec<String>,
    /// Money, at the config's `prices`. Every model in the config then needs a price.
    pub cost: Option<Positive>,
    /// Input and output tokens, cached ones included.
    pub tokens: Option<NonZeroU64>,
    /// Calls of a model, failed and cancelled ones included. A provider's retries are one call. Each counts as it
    /// begins, so this cap is never exceeded.
    pub model_calls: Option<NonZeroU64>,
    /// Runs at work at once; one that has paused for a wait does not count. Others stay pending, and every run goes
    /// through the queue.
    pub concurrent_runs: Option<NonZeroU32>,
}

/// Who has a quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Per {
    Tenant,
    User,
}

/// A stretch of the calendar. A week begins on Monday.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Period {
    Hour,
    Day,
    Week,
    Month,
}

impl Period {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The end of the one that a moment is in.
    pub fn end_after(self, moment: Timestamp) -> Timestamp {
        let moment = Offset::UTC.to_datetime(moment.into());
        let today = moment.date().to_datetime(Time::midnight());
        let end = match self {
            Self::Hour => today.saturating_add((moment.hour() + 1).hours()),
            Self::Day => today.saturating_add(1.day()),
            Self::Week => today.saturating_add((7 - today.weekday().to_monday_zero_offset()).days()),
            Self::Month => today.first_of_month().saturating_add(1.month()),
        };
        Offset::UTC.to_timestamp(end).unwrap_or(jiff::Timestamp::MAX).into()
    }
}

impl Quota {
    /// Whose quota an owner's runs count against, if it applies to them. A tenant's is its shared owner's.
    pub fn holder(&self, owner: &Owner) -> Option<Owner> {
        let is_among = |tenants: &[String]| tenants.iter().any(|tenant| Some(&**tenant) == owner.tenant_name());
        (self.tenants.as_deref().is_none_or(is_among) && !is_among(&self.except_tenants)).then(|| match self.per {
            Per::Tenant => Owner::shared_within(owner.tenant().as_ref()),
            Per::User => owner.clone(),
        })
    }

    /// It goes by the holder and the period alone, so that a change of the caps keeps the count.
    pub fn counter(&self, owner: &Owner, now: Timestamp) -> Option<Counter> {
        let period = self.period.filter(|_| self.caps_spending())?;
        let end = period.end_after(now);
        Some(Counter { owner: self.holder(owner)?, name: format!("{} until {end}", period.name()), expires_at: end })
    }

    pub fn caps(&self) -> Budget {
        Budget { cost: self.cost, tokens: self.tokens, model_calls: self.model_calls, ..Budget::default() }
    }

    pub fn caps_spending(&self) -> bool {
        self.caps() != Budget::default()
    }

    /// Whether a count has just come near one more of the caps.
    pub fn is_newly_near(&self, before: &Count, after: &Count) -> bool {
        let near = |count: &Count| count.reaching(WARNING_PERCENT, &self.caps());
        near(before) != near(after)
    }
}

/// How one holder stands against one quota.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QuotaStanding {
    pub quota: Quota,
    pub holder: Owner,
    pub count: Count,
    /// The end of the period, if the quota caps spending.
    pub resets_at: Option<Timestamp>,
    /// How many runs are at work, if that was asked for.
    pub running: Option<u64>,
}

impl QuotaStanding {
    pub fn new(quota: &Quota, counter: &Counter, count: Count) -> Self {
        Self {
            quota: quota.clone(),
            holder: counter.owner.clone(),
            count,
            resets_at: Some(counter.expires_at),
            running: None,
        }
    }

    /// Why no model may be called, if that is so.
    pub fn refusal(&self) -> Option<String> {
        let (used_up, period) = (self.count.used_up(&self.quota.caps())?, self.quota.period?.name());
        let holder = match (self.quota.per, self.holder.tenant_name()) {
            (Per::User, _) => format!("the user `{}`", self.holder.name()),
            (Per::Tenant, Some(tenant)) => format!("the tenant `{tenant}`"),
            (Per::Tenant, None) => "all users without a tenant".to_owned(),
        };
        Some(format!("the quota of {holder} for this {period} is used up: {used_up}; it resets at {}", self.resets_at?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const PERIODS: [Period; 4] = [Period::Hour, Period::Day, Period::Week, Period::Month];

    #[test]
    fn periods_follow_the_calendar() {
        let ends = |moment: &str| PERIODS.map(|it| it.end_after(moment.parse().unwrap()).to_string()[..13].to_owned());
        assert_eq!(ends("2026-12-31T23:59:59Z"), ["2027-01-01T00", "2027-01-01T00", "2027-01-04T00", "2027-01-01T00"]);
        assert_eq!(ends("2028-02-28T00:00:00Z"), ["2028-02-28T01", "2028-02-29T00", "2028-03-06T00", "2028-03-01T00"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_moment_is_in_exactly_one_period(micros in 0..4_000_000_000_000_000_i64) {
            for period in PERIODS {
                let end = period.end_after(Timestamp::from_micros(micros));
                prop_assert!(end.micros() > micros);
                prop_assert_eq!(period.end_after(Timestamp::from_micros(end.micros() - 1)), end);
                prop_assert!(period.end_after(end) > end);
            }
        }
    }
}
