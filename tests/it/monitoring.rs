//! Probes, the JSON log, metrics and traces.

use std::{collections::HashMap, sync::Arc};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value::Value as Attribute, trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use reqwest::Method;
use rustix::process::Signal;

use crate::support::*;

on_both_databases!(metrics_count_what_happened_and_show_what_waits);

async fn metrics(api: &Api) -> HashMap<String, f64> {
    let page = text(&api.get("/metrics").await.ok());
    let samples = page.lines().filter_map(|line| line.strip_prefix("harnessd_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

async fn metrics_count_what_happened_and_show_what_waits(engine: Engine) {
    let rig = Rig::start(engine, &format!("{AGENTS}runs: {{max_concurrent: 1}}")).await;
    let script = rig.mock.script([call("fail", json!({})).and(record("k")), say("done")]);
    let values = rig.ask(&rig.thread().await, "basic", &script).await;
    rig.ask(&rig.thread().await, "guarded", &rig.mock.script([record("held")])).await;
    rig.ask(&rig.thread().await, "claude", &rig.mock.script([say("never").failing(400, 9)])).await;
    let (busy, gate) = (rig.thread().await, Gate::default());
    let slow = rig.mock.script([say("slow").held(&gate)]);
    rig.begin(&busy, "basic", &slow).await;
    gate.reached().await;
    for thread in [busy, rig.thread().await, rig.thread().await] {
        rig.begin(&thread, "basic", &slow).await;
    }

    let all = metrics(&rig).await;
    for (series, expected) in [
        ("active_runs", 1),
        ("queue_depth", 2),
        ("deferred_runs", 1),
        ("pending_approvals", 1),
        ("database_up", 1),
        (r#"runs_total{agent="basic",outcome="finished"}"#, 1),
        (r#"runs_total{agent="guarded",outcome="paused"}"#, 1),
        (r#"runs_total{agent="claude",outcome="failed"}"#, 1),
        (r#"model_calls_total{provider="mock",model="plain",outcome="ok"}"#, 3),
        (r#"model_calls_total{provider="mock-anthropic",model="claude-sonnet-4-6",outcome="refused"}"#, 1),
        (r#"time_to_first_token_seconds_count{provider="mock",model="plain"}"#, 3),
        (r#"tool_calls_total{tool="fail",outcome="error"}"#, 1),
        (r#"tool_calls_total{tool="record",outcome="ok"}"#, 1),
    ] {
        assert_eq!(all.get(series), Some(&f64::from(expected)), "{series} in {all:#?}");
    }
    for series in ["queue_age_seconds", "pending_approval_age_seconds", "database_connections_open"] {
        assert!(all[series] > 0.0 && all[series] < 600.0, "{series} is {}", all[series]);
    }
    let first_reply = values["messages"][1]["usage_metadata"]["input_tokens"].as_f64().unwrap();
    assert!(all[r#"tokens_total{provider="mock",model="plain",type="input"}"#] > first_reply);

    let page = text(&rig.get("/metrics").await.ok());
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(include_str!("../../docs/monitoring.md").contains(&format!("`{name}")), "{name} is not in the docs");
    }
}

#[tokio::test]
async fn without_its_database_a_node_is_alive_but_not_ready() {
    let Some(engine) = Engine::postgres() else { return };
    let rig = Rig::start(engine.clone(), AGENTS).await;
    rig.get("/ready").await.ok();

    let (name, beside) = (&rig.site.database.name, Database::new(engine).await);
    beside.execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false")).await;
    beside
        .execute(&format!("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'"))
        .await;
    assert!(rig.get("/ready").await.refused(503).contains("database"));
    rig.get("/ok").await.ok();
    let all = metrics(&rig).await;
    assert_eq!((all["database_up"], all.get("queue_depth")), (0.0, None));

    beside.execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true")).await;
    eventually("it is ready again", async || (rig.get("/ready").await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn on_a_read_only_database_a_node_is_not_ready_and_says_why() {
    let Some(engine) = Engine::postgres() else { return };
    let rig = Rig::start(engine.clone(), AGENTS).await;
    let (name, beside) = (&rig.site.database.name, Database::new(engine).await);

    beside.execute(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await;
    beside
        .execute(&format!("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'"))
        .await;

    assert!(rig.get("/ready").await.refused(503).contains("read-only"));
}

#[tokio::test]
async fn a_draining_node_is_not_ready() {
    let mut rig = Rig::start(Engine::Sqlite, &format!("{AGENTS}runs: {{shutdown_grace: 600}}")).await;
    let gate = rig.mock.hold("k");
    rig.begin(&rig.thread().await, "basic", &rig.mock.script([record("k"), say("done")])).await;
    gate.reached().await;

    rig.node.signal(Signal::TERM);
    eventually("the probe fails while the call is still in flight", async || {
        let answer = rig.request(Method::GET, "/ready").send().await;
        (!answer.is_ok_and(|answer| answer.status().is_success())).then_some(())
    })
    .await;
    gate.open();
    assert!(rig.node.exited().await.success());
}

#[tokio::test]
async fn the_text_log_has_a_line_for_each_request_only_if_asked() {
    for (levels, has_line) in [("harnessd=debug", false), ("harnessd=info,harnessd::activity=info", true)] {
        let mut site = Site::new(Engine::Sqlite, AGENTS).await;
        site.env.push(("HARNESSD_LOG".into(), levels.into()));
        let mut rig = Rig::on(site).await;
        rig.get("/nowhere").await.refused(404);
        rig.node.terminate().await;
        assert_eq!(rig.node.log().contains("/nowhere"), has_line, "{levels}");
    }
}

#[tokio::test]
async fn the_json_log_ties_a_request_to_its_thread_and_run() {
    let mut site = Site::new(Engine::Sqlite, AGENTS).await;
    site.env.push(("HARNESSD_LOG_FORMAT".into(), "json".into()));
    let mut rig = Rig::on(site).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([say("never").failing(400, 9)]));
    let request = json!({ "assistant_id": "basic", "input": user(&script) });
    let path = format!("/threads/{thread}/runs");
    let reply = rig.with_header("x-request-id", "a\"b").post(&format!("{path}?secret=hunter2"), request).await;
    assert_eq!(reply.headers["x-request-id"], "a\"b");
    let run = text(&reply.ok()["run_id"]);
    rig.join(&thread, &run).await;
    let made_up =
        rig.with_header("x-request-id", &"x".repeat(999)).get("/nowhere").await.headers["x-request-id"].clone();
    rig.node.terminate().await;

    let log = rig.node.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = |key: &str, value: &str| lines.iter().find(|line| line[key] == value).unwrap_or_else(|| panic!("{log}"));
    for about in [line("request_id", "a\"b"), line("error", "ModelError"), line("outcome", "failed")] {
        assert_eq!((&about["thread_id"], &about["run_id"]), (&json!(thread), &json!(run)), "{about}");
    }
    assert_eq!(line("request_id", "a\"b")["path"], path);
    assert_eq!((made_up.len(), &line("request_id", made_up.to_str().unwrap())["status"]), (36, &json!(404)));
    assert!(!log.contains("hunter2") && !log.contains(&script));
}

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

/// What a collector is sent of a run with a failing tool and a subagent that calls another.
async fn spans_of_a_run(env: &[(&str, &str)]) -> Vec<Span> {
    let spans = Arc::new(Mutex::new(Vec::new()));
    let collected = spans.clone();
    let collect = async move |body: Bytes| {
        let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        collected.lock().extend(resources.into_iter().flat_map(|of| of.scope_spans).flat_map(|of| of.spans));
    };
    let mut site = Site::new(Engine::Sqlite, AGENTS).await;
    site.env
        .push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), serve(Router::new().route("/v1/traces", post(collect))).await));
    site.env.push(("OTEL_BSP_SCHEDULE_DELAY".into(), "50".into()));
    site.env.extend(env.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    let rig = Rig::on(site).await;

    let delegated = rig.mock.script([record("private-key"), say("private-report")]);
    let script =
        rig.mock.script([task("general-purpose", &delegated).and(call("fail", json!({}))), say("private-reply")]);
    let traced = rig.with_header("traceparent", &format!("00-{TRACE}-{CALLER}-01"));
    assert_eq!(answer(&traced.ask(&rig.thread().await, "basic", &script).await), "private-reply");
    eventually("the run's span is exported", async || {
        Some(spans.lock().clone())
            .filter(|spans: &Vec<Span>| spans.iter().any(|span| span.name == "invoke_agent basic"))
    })
    .await
}

fn attribute(spans: &[Span], name: &str, key: &str) -> Option<Attribute> {
    let span = spans.iter().rfind(|span| span.name == name).unwrap();
    span.attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_run_is_a_tree_of_spans_in_its_callers_trace_without_content() {
    let spans = spans_of_a_run(&[]).await;

    let parent = |span: &Span| {
        let parent = spans.iter().find(|parent| parent.span_id == span.parent_span_id);
        parent.map_or_else(|| hex(&span.parent_span_id), |parent| parent.name.clone())
    };
    let mut tree: Vec<_> = spans.iter().map(|span| format!("{} > {}", parent(span), span.name)).collect();
    tree.sort();
    assert_eq!(
        tree,
        [
            &format!("{CALLER} > invoke_agent basic"),
            "execute_tool task > invoke_agent general-purpose",
            "invoke_agent basic > chat plain",
            "invoke_agent basic > chat plain",
            "invoke_agent basic > execute_tool fail",
            "invoke_agent basic > execute_tool task",
            "invoke_agent general-purpose > chat plain",
            "invoke_agent general-purpose > chat plain",
            "invoke_agent general-purpose > execute_tool record",
        ]
    );
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    for (name, key, value) in [
        ("chat plain", "gen_ai.operation.name", "chat"),
        ("chat plain", "gen_ai.provider.name", "mock"),
        ("execute_tool fail", "error.type", "tool_error"),
        ("invoke_agent basic", "harnessd.run.outcome", "finished"),
    ] {
        assert_eq!(attribute(&spans, name, key), Some(Attribute::StringValue(value.into())), "{key}");
    }
    assert!(matches!(attribute(&spans, "chat plain", "gen_ai.usage.input_tokens"), Some(Attribute::IntValue(1..))));
    assert!(!format!("{spans:?}").contains("private-"));
}

#[tokio::test]
async fn spans_hold_content_when_asked_to() {
    let spans = spans_of_a_run(&[("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")]).await;
    let content = |name, key| match attribute(&spans, name, key) {
        Some(Attribute::StringValue(json)) => serde_json::from_str::<Value>(&json).unwrap(),
        other => panic!("{key} is {other:?}"),
    };

    assert_eq!(content("execute_tool record", "gen_ai.tool.call.arguments"), json!({ "key": "private-key" }));
    assert_eq!(content("chat plain", "gen_ai.input.messages")[2]["parts"][0]["response"], "private-report");
    let parts = json!([{ "type": "text", "content": "private-reply" }]);
    assert_eq!(
        content("chat plain", "gen_ai.output.messages"),
        json!([{ "role": "assistant", "parts": parts, "finish_reason": "stop" }])
    );
}

/// All that a collector has been sent of one run on `xai`, once the server has stopped.
async fn exported_with(env: &[(&str, &str)]) -> String {
    let exported = Arc::new(Mutex::new(String::new()));
    let collected = exported.clone();
    let collect = async move |body: Bytes| {
        collected.lock().push_str(&format!("{:?}", ExportTraceServiceRequest::decode(body).unwrap()));
    };
    let config = "providers: {xai: {base_url: '${MOCK_URL}/v1', api_key: test}}\nagents: {a: {model: 'xai:plain'}}";
    let mut site = Site::new(Engine::Sqlite, config).await;
    let collector = serve(Router::new().route("/v1/traces", post(collect))).await;
    site.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), collector));
    site.env.extend(env.iter().map(|(name, value)| ((*name).into(), (*value).into())));
    let mut rig = Rig::on(site).await;
    assert_eq!(answer(&rig.ask(&rig.thread().await, "a", "hi").await), "ok");
    rig.node.terminate().await;
    exported.lock().clone()
}

#[tokio::test]
async fn a_provider_has_the_conventions_name() {
    assert!(exported_with(&[]).await.contains(r#"StringValue("x_ai")"#));
}

#[tokio::test]
async fn the_standard_variables_name_the_service_and_turn_the_export_off() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=from-attributes");
    assert!(exported_with(&[attributes]).await.contains("from-attributes"));
    let both = exported_with(&[attributes, ("OTEL_SERVICE_NAME", "from-its-variable")]).await;
    assert!(both.contains("from-its-variable") && !both.contains("from-attributes"), "{both}");
    assert_eq!(exported_with(&[("OTEL_TRACES_EXPORTER", "none")]).await, "");
}
