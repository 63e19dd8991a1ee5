//! The server's log, on standard error, and the export of its traces.

use std::{fmt, io::IsTerminal, time::Duration};

use anyhow::Context;
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::EnvResourceDetector,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use serde_json::Value;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{JsonFields, Writer},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::{
    base::{Object, Timestamp},
    telemetry::{ACTIVITY, TRACES},
};

/// How long a stopping server waits for its collector.
const LAST_EXPORT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    #[default]
    Text,
    /// One object a line, and a line for each request and each run.
    Json,
}

/// Sends the spans that are still queued when it is dropped.
pub(super) struct Logging(Option<SdkTracerProvider>);

impl Drop for Logging {
    fn drop(&mut self) {
        self.0.take().map(|traces| traces.shutdown_with_timeout(LAST_EXPORT));
    }
}

pub(super) fn start(format: LogFormat) -> anyhow::Result<Logging> {
    let activity = if format == LogFormat::Json { String::new() } else { format!("{ACTIVITY}=off,") };
    let levels = activity + variable("HARNESSD_LOG").as_deref().unwrap_or("warn,harnessd=info");
    // The MCP SDK logs whole URLs, which may hold a credential. Its faults reach our own log without them.
    let filter =
        EnvFilter::try_new(format!("rmcp=off,{TRACES}=off,{levels}")).context("`HARNESSD_LOG` is not valid")?;
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let log = match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => log.fmt_fields(JsonFields::new()).event_format(FlatJson).boxed(),
    };
    let traces = exporter().context("cannot export traces; see the `OTEL_` variables")?;
    let export = traces.as_ref().map(|traces| {
        let layer = tracing_opentelemetry::layer().with_tracer(traces.tracer("harnessd"));
        let bare = layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
        bare.with_filter(Targets::new().with_target(TRACES, Level::TRACE))
    });
    // A program that embeds the server may have set up a log of its own, which then stands.
    tracing_subscriber::registry().with(log.with_filter(filter)).with(export).try_init().ok();
    if format == LogFormat::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    Ok(Logging(traces))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The SDK reads the rest of its settings from the environment itself.
fn exporter() -> anyhow::Result<Option<SdkTracerProvider>> {
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let is_set_to = |name, word| variable(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(word));
    if endpoint.is_none() || is_set_to("OTEL_SDK_DISABLED", "true") || is_set_to("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or_else(|| variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    anyhow::ensure!(protocol.is_none_or(|name| name == "http/protobuf"), "the only protocol is `http/protobuf`");
    let exporter = Logged(opentelemetry_otlp::SpanExporter::builder().with_http().build()?);
    Ok(Some(SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build()))
}

/// What is added later wins: `OTEL_RESOURCE_ATTRIBUTES` over our defaults, and `OTEL_SERVICE_NAME` over both.
fn resource() -> Resource {
    Resource::builder()
        .with_service_name("harnessd")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// The SDK would drop spans without a word.
#[derive(Debug)]
struct Logged<E>(E);

impl<E: SpanExporter> SpanExporter for Logged<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len();
        // The error is left out, because it quotes the URL, which may hold a credential.
        self.0.export(batch).await.inspect_err(|_| tracing::warn!(spans, "the trace collector did not take a batch"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// Puts the fields of an event and of its spans in one object, so that a search for `run_id` needs no path.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (about, now) = (event.metadata(), Timestamp::now().to_string());
        let head = [("time", &*now), ("level", about.level().as_str()), ("target", about.target())];
        let mut line = Object::from_iter(head.map(|(key, value)| (key.to_owned(), value.into())));
        let mut add = |fields: &str| line.extend(serde_json::from_str::<Object>(fields).unwrap_or_default());
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            add(span.extensions().get::<FormattedFields<JsonFields>>().map_or("{}", |fields| fields));
        }
        add(&own);
        writeln!(out, "{}", Value::Object(line))
    }
}
