use std::{collections::VecDeque, sync::Arc};

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;

use super::*;

/// What came of a run whose grader made these calls, one for each request.
struct Graded {
    values: Value,
    events: Vec<Value>,
    requests: Vec<Value>,
}

async fn graded<const N: usize>(rubric: Value, calls: [(&'static str, Value); N]) -> Graded {
    let (calls, requests) = (Arc::new(Mutex::new(VecDeque::from(calls))), Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    let grade = async move |Json(request): Json<Value>| {
        seen.lock().push(request);
        let (name, args) = calls.lock().pop_front().unwrap();
        let delta = json!({ "tool_calls": [{ "function": { "name": name, "arguments": args.to_string() } }] });
        format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [{ "delta": delta }] }))
    };
    let url = serve(Router::new().route("/chat/completions", post(grade))).await;
    let middleware = "{rubric: {model: 'judge:m', tools: [read_file, blob]}}";
    let agent = agent("a", middleware, "interrupt_on: {blob: true}");
    let config = format!("providers:\n  judge: {{api: openai-chat, base_url: '{url}'}}\nagents:\n{agent}");
    let rig = Rig::start(Engine::Sqlite, &config).await;

    let thread = rig.thread().await;
    let input = json!({ "messages": "Write a poem.", "rubric": rubric, "files": { "/poem": "Roses are red" } });
    let frames = rig.stream(&thread, json!({ "assistant_id": "a", "input": input, "stream_mode": "custom" })).await;
    let events = payloads(&frames.all().await, "custom").into_iter().cloned().collect();
    Graded { values: rig.values(&thread).await, events, requests: std::mem::take(&mut requests.lock()) }
}

impl Graded {
    fn results(&self) -> Vec<&str> {
        self.events.iter().filter_map(|event| event["result"].as_str()).collect()
    }
}

fn verdict(result: &str, criteria: &[(&str, bool)]) -> (&'static str, Value) {
    let criteria = criteria.iter().map(|(name, passed)| json!({ "name": name, "passed": passed, "gap": "Add it." }));
    ("give_verdict", json!({ "result": result, "explanation": "So.", "criteria": criteria.collect::<Value>() }))
}

#[tokio::test]
async fn the_agent_is_sent_back_until_the_grader_is_satisfied() {
    let calls = [
        ("read_file", json!({ "file_path": "/poem" })),
        ("blob", json!({ "size": 1 })),
        verdict("needs_revision", &[("rhyme", false), ("title", true)]),
        verdict("satisfied", &[("rhyme", true), ("title", true)]),
    ];
    let run = graded("It rhymes.".into(), calls).await;

    assert_eq!(run.results(), ["needs_revision", "satisfied"]);
    assert_eq!(kinds(&run.values), ["human", "ai", "human", "ai"]);
    assert_eq!(run.values["messages"][2]["name"], "rubric_grader");
    let feedback = &texts(&run.values)[2];
    assert!(feedback.contains("- rhyme: Add it.") && !feedback.contains("title"), "{feedback}");
    let start = |iteration| json!({ "type": "rubric_evaluation_start", "grading_run_id": run.events[1]["grading_run_id"], "iteration": iteration });
    assert_eq!([&run.events[0], &run.events[2]], [&start(0), &start(1)]);
    let seen = run.requests[2].to_string();
    for part in ["It rhymes.", "[user] Write a poem.", "untrusted", "Roses are red", "needs a person's approval"] {
        assert!(seen.contains(part), "{part}: {seen}");
    }
}

#[tokio::test]
async fn a_verdict_that_drops_a_criterion_is_asked_for_once_more_and_never_satisfies() {
    let short = || verdict("satisfied", &[("title", true)]);
    let first = verdict("needs_revision", &[("rhyme", false), ("title", true)]);
    let run = graded("It rhymes.".into(), [first, short(), short(), short(), short()]).await;
    assert_eq!(run.results(), ["needs_revision", "needs_revision", "max_iterations_reached"]);
    assert_eq!(run.requests.len(), 5);
}

#[tokio::test]
async fn without_a_rubric_or_a_usable_verdict_the_run_just_ends() {
    assert!(graded(Value::Null, []).await.events.is_empty());
    let run = graded("It rhymes.".into(), [verdict("great", &[]), verdict("great", &[])]).await;
    assert_eq!((run.results(), texts(&run.values).len()), (vec!["grader_error"], 2));
}
