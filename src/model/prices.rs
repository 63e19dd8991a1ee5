//! What models cost. None is built in, since such a table would go stale unnoticed.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::thread::{Cost, Usage};

/// What a million tokens cost, in any one currency.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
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
    pub fn of(&self, usage: &Usage) -> Cost {
        let uncached = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let parts = [
            (uncached, self.input),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        Cost::of_units(parts.iter().map(|(tokens, rate)| *tokens as f64 * rate.0).sum::<f64>() / 1e6)
    }
}

#[cfg(test)]
#[test]
fn cached_tokens_are_charged_once_at_their_own_rate() {
    let price: Price = serde_json::from_str(r#"{"input": 3, "output": 15, "cache_read": 0.3}"#).unwrap();
    let usage = Usage { input: 1_000, output: 100, cache_read: 600, cache_write: 300, reasoning: 40 };
    assert_eq!(price.of(&usage), Cost(400 * 3_000 + 600 * 300 + 100 * 15_000));
}
