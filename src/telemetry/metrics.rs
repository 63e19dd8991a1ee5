//! What one node counts. Every label comes from the config, so no client can add series.

use std::{fmt, time::Duration};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::{model::ModelInfo, thread::Usage};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    responses: Family<[(&'static str, u16); 1], Counter>,
    runs: Family<Labels<2>, Counter>,
    run_time: Timer<1>,
    model_calls: Family<Labels<3>, Counter>,
    model_time: Timer<2>,
    first_token_time: Timer<2>,
    tokens: Family<Labels<3>, Counter>,
    tool_calls: Family<Labels<2>, Counter>,
    tool_time: Timer<1>,
    reloads: Family<Labels<1>, Counter>,
}

type Timer<const N: usize> = Family<Labels<N>, Histogram>;

fn timer<const N: usize>() -> Timer<N> {
    const SECONDS: [f64; 14] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0, 3600.0];
    Family::new_with_constructor(|| Histogram::new(SECONDS))
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels<N> {
    pairs.map(|(name, value)| (name, value.to_owned()))
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            responses: Family::default(),
            runs: Family::default(),
            run_time: timer(),
            model_calls: Family::default(),
            model_time: timer(),
            first_token_time: timer(),
            tokens: Family::default(),
            tool_calls: Family::default(),
            tool_time: timer(),
            reloads: Family::default(),
        }
    }
}

impl Metrics {
    pub fn count_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status)]).inc();
    }

    pub fn count_reload(&self, has_worked: bool) {
        self.reloads.get_or_create(&labels([("outcome", if has_worked { "ok" } else { "error" })])).inc();
    }

    pub(super) fn count_run(&self, agent: &str, outcome: &str, took: Duration) {
        self.runs.get_or_create(&labels([("agent", agent), ("outcome", outcome)])).inc();
        self.run_time.get_or_create(&labels([("agent", agent)])).observe(took.as_secs_f64());
    }

    pub(super) fn count_model_call(
        &self,
        info: &ModelInfo,
        outcome: &str,
        took: Duration,
        first_token: Option<Duration>,
        usage: Option<Usage>,
    ) {
        let (provider, model) = (("provider", &*info.provider), ("model", &*info.name));
        self.model_calls.get_or_create(&labels([provider, model, ("outcome", outcome)])).inc();
        let of_model = labels([provider, model]);
        self.model_time.get_or_create(&of_model).observe(took.as_secs_f64());
        if let Some(waited) = first_token {
            self.first_token_time.get_or_create(&of_model).observe(waited.as_secs_f64());
        }
        let Usage { input, output, cache_read, cache_write, reasoning } = usage.unwrap_or_default();
        let counts = [
            ("input", input),
            ("output", output),
            ("cache_read", cache_read),
            ("cache_write", cache_write),
            ("reasoning", reasoning),
        ];
        for (kind, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            self.tokens.get_or_create(&labels([provider, model, ("type", kind)])).inc_by(count);
        }
    }

    pub(super) fn count_tool_call(&self, tool: &str, outcome: &str, took: Duration) {
        self.tool_calls.get_or_create(&labels([("tool", tool), ("outcome", outcome)])).inc();
        self.tool_time.get_or_create(&labels([("tool", tool)])).observe(took.as_secs_f64());
    }

    /// The OpenMetrics text of the counts so far, and of some gauges: each a name, its meaning and its value.
    pub fn render(&self, gauges: &[(&str, &str, f64)]) -> Result<String, fmt::Error> {
        fn add(registry: &mut Registry, name: &str, help: &str, metric: &(impl Metric + Clone)) {
            registry.register(name, help, metric.clone());
        }

        let all = &mut Registry::with_prefix("harnessd");
        add(all, "http_responses", "Responses that this node has begun to send", &self.responses);
        add(all, "runs", "Runs that have ended on this node", &self.runs);
        add(all, "run_duration_seconds", "From this node's claim of a run to its end", &self.run_time);
        add(all, "model_calls", "Model calls, each with the provider's retries", &self.model_calls);
        add(all, "model_call_duration_seconds", "From the start of a model call to its end", &self.model_time);
        add(all, "time_to_first_token_seconds", "From the start of a model call", &self.first_token_time);
        add(all, "tokens", "Input includes the cached tokens, and output the reasoning", &self.tokens);
        add(all, "tool_calls", "Calls that reached their tool and got a result", &self.tool_calls);
        add(all, "tool_call_duration_seconds", "From the start of a tool call to its result", &self.tool_time);
        add(all, "config_reloads", "Tries at taking a new config", &self.reloads);
        for (name, help, value) in gauges {
            all.register(*name, *help, prometheus_client::metrics::gauge::ConstGauge::new(*value));
        }
        let mut page = String::new();
        text::encode(&mut page, all).map(|()| page)
    }
}
