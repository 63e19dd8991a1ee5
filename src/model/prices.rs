//! What models cost. None is built in, since such a table would go stale unnoticed.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::thread::{Cost, Usage};

/// What a million tokens cost, in any one currency.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// Of input.
    input: Rate,
    /// Of output, reasoning included.
    output: Rate,
    /// Of input that is read from the prompt cache. Default: as `input`.
    cache_read: Option<Rate>,
    /// Of input that is written to it. Default: as `input`.
    cache_write: Option<Rate>,
    /// Other prices for long requests. A request with more input tokens than a tier's `above` is charged whole at it.
    #[serde(default)]
    tiers: Vec<Tier>,
}

/// What a million tokens cost in a request that has more input than `above`. They hold for the whole request.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PriceTier")]
struct Tier {
    /// In tokens, cached ones included.
    above: u64,
    /// Of input.
    input: Rate,
    /// Of output, reasoning included.
    output: Rate,
    /// Of input that is read from the prompt cache. Default: as this tier's `input`.
    cache_read: Option<Rate>,
    /// Of input that is written to it. Default: as this tier's `input`.
    cache_write: Option<Rate>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, extend("minimum" = 0))]
struct Rate(f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        (rate >= 0.0 && rate.is_finite()).then_some(Self(rate)).ok_or("expected a price of zero or more")
    }
}

impl Price {
    /// What some requests cost together.
    pub fn of(&self, requests: &[Usage]) -> Cost {
        Cost::of_units(requests.iter().map(|usage| self.tier_of(usage).millionths(usage)).sum::<f64>() / 1e6)
    }

    fn tier_of(&self, usage: &Usage) -> Tier {
        let Self { input, output, cache_read, cache_write, .. } = *self;
        let reached = self.tiers.iter().filter(|tier| usage.input > tier.above).max_by_key(|tier| tier.above);
        reached.copied().unwrap_or(Tier { above: 0, input, output, cache_read, cache_write })
    }
}

impl Tier {
    fn millionths(&self, usage: &Usage) -> f64 {
        let uncached = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let parts = [
            (uncached, self.input),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        parts.iter().map(|(tokens, rate)| *tokens as f64 * rate.0).sum()
    }
}

#[cfg(test)]
#[test]
fn cached_tokens_are_charged_once_at_their_own_rate() {
    let price: Price = serde_json::from_str(r#"{"input": 3, "output": 15, "cache_read": 0.3}"#).unwrap();
    let usage = Usage { input: 1_000, output: 100, cache_read: 600, cache_write: 300, reasoning: 40 };
    assert_eq!(price.of(&[usage]), Cost(400 * 3_000 + 600 * 300 + 100 * 15_000));
}

#[cfg(test)]
#[test]
fn each_request_is_charged_whole_at_the_highest_tier_that_it_passes() {
    let tiers = r#"[{"above": 200, "input": 5, "output": 50}, {"above": 100, "input": 2, "output": 20}]"#;
    let price: Price = serde_json::from_str(&format!(r#"{{"input": 1, "output": 10, "tiers": {tiers}}}"#)).unwrap();
    let request = |input| Usage { input, output: 1, ..Usage::default() };
    assert_eq!([100, 101, 201].map(|input| price.of(&[request(input)]).0 / 1_000), [110, 222, 1_055]);
    assert_eq!(price.of(&[request(100), request(100)]), Cost(220_000));
}
