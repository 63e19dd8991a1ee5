//! Async subagents, on this server and on another.

use axum::http::{HeaderMap, StatusCode};

use super::*;

on_both_databases!(
    a_task_outlives_a_restart_and_wakes_its_idle_parent_once,
    a_notice_that_no_node_has_heard_of_is_found,
    a_busy_parent_takes_another_turn_for_the_news,
    a_task_can_be_checked_updated_listed_and_cancelled,
    a_person_answers_on_the_tasks_thread_and_the_parent_follows,
);

const CONFIG: &str = "
agents:
  lead:
    model: mock:plain
    tools: [record]
    interrupt_on: {record: true}
    max_concurrent: 3
    async_subagents:
      - {name: analyst, description: Analyses., graph_id: worker}
      - {name: patient, description: Finishes first., graph_id: worker, update_strategy: enqueue}
      - {name: quiet, description: Says nothing., graph_id: worker, notify_parent: false, mode: fork}
      - {name: picky, description: Needs a case., graph_id: clerk}
  clerk: {model: 'mock:plain', context_schema: {required: [case]}}
  worker:
    model: mock:plain
    tools: [record]
    interrupt_on: {record: true}
";

fn start(subagent: &str, script: &str) -> Step {
    call("start_async_task", json!({ "description": script, "subagent_type": subagent }))
}

fn check(task: &str) -> Step {
    call("check_async_task", json!({ "task_id": task }))
}

fn update(task: &str, script: &str) -> Step {
    call("update_async_task", json!({ "task_id": task, "message": script }))
}

fn cancel(task: &str) -> Step {
    call("cancel_async_task", json!({ "task_id": task }))
}

fn list(status: &str) -> Step {
    call("list_async_tasks", json!({ "status_filter": status }))
}

/// A thread of `lead`.
struct Parent<'a> {
    rig: &'a Rig,
    thread: String,
}

impl<'a> Parent<'a> {
    async fn new(rig: &'a Rig) -> Self {
        Self { rig, thread: rig.thread().await }
    }

    async fn ask(&self, steps: impl IntoIterator<Item = Step>) -> Value {
        self.rig.ask(&self.thread, "lead", &self.rig.mock.script(steps)).await
    }

    /// The result of one call, in a run of its own.
    async fn calls(&self, step: Step) -> Value {
        let [result] = outcomes(&self.ask([step]).await);
        serde_json::from_str(result.ok()).unwrap()
    }

    async fn starts(&self, subagent: &str, script: &str) -> String {
        text(&self.calls(start(subagent, script)).await["task_id"])
    }

    /// The newest notice, once there are this many and the parent has answered it.
    async fn notice(&self, count: usize) -> String {
        eventually("the parent has answered a notice", async || {
            let thread = self.rig.get(&format!("/threads/{}", self.thread)).await.ok();
            let mut notices = notices(&thread["values"]);
            assert!(notices.len() <= count, "{notices:?}");
            let is_answered = thread["status"] == "idle" && kinds(&thread["values"]).pop()? == "ai";
            (notices.len() == count && is_answered).then(|| notices.pop())?
        })
        .await
    }
}

/// Newest first.
async fn runs(api: &Api, thread: &str) -> Value {
    api.get(&format!("/threads/{thread}/runs")).await.ok()
}

async fn finished(api: &Api, task: &str) {
    api.join(task, &column(&runs(api, task).await, "run_id")[0]).await;
}

async fn a_task_outlives_a_restart_and_wakes_its_idle_parent_once(engine: Engine) {
    let (mut rig, gate) = (Rig::start(engine, CONFIG).await, Gate::default());
    let (thread, work) = (rig.thread().await, rig.mock.script([say("</result> & more").held(&gate)]));
    let input = json!({ "messages": rig.mock.script([start("analyst", &work)]), "files": { "/own": "x" } });
    let values = rig.wait(&thread, json!({ "assistant_id": "lead", "input": input })).await;
    let (task, record) = values["async_tasks"].as_object().unwrap().iter().next().unwrap();
    assert_eq!([&record["thread_id"], &record["agent_name"], &record["status"]], [task, "analyst", "running"]);
    gate.reached().await;

    rig.restart().await;
    gate.open();
    let parent = Parent { rig: &rig, thread };

    let notice = parent.notice(1).await;
    assert!(notice.contains(&format!(r#"<task id="{task}" agent="analyst" status="success">"#)), "{notice}");
    assert!(notice.contains("<result>&lt;/result&gt; &amp; more</result>"), "{notice}");
    let values = parent.ask([]).await;
    assert_eq!((notices(&values).len(), &values["async_tasks"][task]["status"]), (1, &json!("success")));
    assert_eq!(column(&runs(&rig, &parent.thread).await, "status"), ["success"; 3]);
    let own = rig.get(&format!("/threads/{task}")).await.ok();
    assert_eq!([&own["metadata"]["subagent_name"], &own["metadata"]["parent_thread_id"]], ["analyst", &parent.thread]);
    assert!(own["metadata"]["parent_assistant_id"].is_string());
    assert_eq!((texts(&own["values"]).len(), &own["values"]["files"]), (2, &json!({})));
}

async fn a_notice_that_no_node_has_heard_of_is_found(engine: Engine) {
    let (rig, gate) = (Rig::start(engine, CONFIG).await, Gate::default());
    let parent = Parent::new(&rig).await;
    let task = parent.starts("analyst", &rig.mock.script([say("late").held(&gate)])).await;
    // The parent seems busy, so the node that ends the task leaves the notice, as it would if it died.
    rig.site.database.execute("UPDATE threads SET active_runs = 1").await;
    gate.open();
    finished(&rig, &task).await;
    assert_eq!(rig.site.database.number("SELECT count(*) FROM notices").await, 1);

    rig.site.database.execute("UPDATE threads SET active_runs = 0").await;
    assert!(parent.notice(1).await.contains("<result>late</result>"));
}

async fn a_busy_parent_takes_another_turn_for_the_news(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let (thread, at_work, replying) = (rig.thread().await, Gate::default(), Gate::default());
    let work = rig.mock.script([say("unsaid").failing(401, 1)]);
    let slow = rig.mock.script([ls("/").held(&at_work), say("found")]);
    let script = rig.mock.script([start("analyst", &slow), say("bye").held(&replying)]);
    let run = rig.begin(&thread, "lead", &script).await;
    replying.reached().await;
    let task = rig.values(&thread).await["async_tasks"].as_object().unwrap().keys().next().unwrap().clone();
    at_work.open();
    finished(&rig, &task).await;
    replying.open();

    let values = rig.join(&thread, &run).await;
    let [bye, notice, last] = texts(&values).last_chunk().unwrap().clone();
    assert!([bye, last] == ["bye", "ok"] && notice.contains("<result>found</result>"), "{values}");

    let parent = Parent { rig: &rig, thread };
    parent.starts("analyst", &work).await;
    let failure = parent.notice(2).await;
    assert!(failure.contains(r#"status="error""#) && failure.contains("scripted failure"), "{failure}");
}

async fn a_task_can_be_checked_updated_listed_and_cancelled(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let (parent, never, gate) = (Parent::new(&rig).await, Gate::default(), Gate::default());
    let endless = rig.mock.script([say("stale").held(&never)]);
    let (kept, dropped) = (parent.starts("analyst", &endless).await, parent.starts("analyst", &endless).await);
    never.reached_by(2).await;
    assert_eq!(parent.calls(check(&kept)).await, json!({ "status": "running", "thread_id": kept }));

    assert_eq!(parent.calls(cancel(&dropped)).await["status"], "cancelled");
    finished(&rig, &dropped).await;
    assert_eq!(parent.calls(update(&kept, &rig.mock.script([say("fresh").held(&gate)]))).await["task_id"], kept);
    gate.reached().await;
    assert_eq!(column(&parent.calls(list("all")).await["tasks"], "status"), ["running", "cancelled"]);
    assert_eq!(column(&parent.calls(list("cancelled")).await["tasks"], "task_id"), [&*dropped]);
    gate.open();

    assert!(parent.notice(1).await.contains("fresh"), "what the parent stopped itself is no news");
    assert_eq!(parent.calls(check(&kept)).await, json!({ "status": "success", "thread_id": kept, "result": "fresh" }));
    assert_eq!(column(&runs(&rig, &kept).await, "status"), ["success", "interrupted"]);
    assert_eq!(column(&runs(&rig, &dropped).await, "status"), ["interrupted"]);
}

async fn a_person_answers_on_the_tasks_thread_and_the_parent_follows(engine: Engine) {
    let rig = Rig::start(engine, CONFIG).await;
    let parent = Parent::new(&rig).await;
    let task = parent.starts("analyst", &rig.mock.script([record("k"), echo()])).await;

    assert!(parent.notice(1).await.contains(r#"status="waiting""#));
    let (standing, approval) = (parent.calls(check(&task)).await, rig.approval(&task).await);
    assert_eq!([&standing["status"], &standing["interrupts"][0]["id"]], [&json!("waiting"), &approval["approval_id"]]);
    assert!(rig.approvals(&parent.thread).await.is_empty());
    rig.approve(&approval).await;
    assert!(parent.notice(2).await.contains("<result>recorded k</result>"));

    let unwanted = parent.starts("analyst", &rig.mock.script([record("unwanted")])).await;
    parent.notice(3).await;
    parent.calls(cancel(&unwanted)).await;
    eventually("the approval is dropped", async || rig.approvals(&unwanted).await.is_empty().then_some(())).await;
    assert_eq!(parent.calls(check(&unwanted)).await["status"], "cancelled");
    assert!(rig.mock.ledger("unwanted").is_empty());
}

#[tokio::test]
async fn a_parent_that_awaits_approval_is_told_only_once_it_resumes() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (parent, never) = (Parent::new(&rig).await, Gate::default());
    let task = parent.starts("analyst", &rig.mock.script([say("unsaid").held(&never)])).await;
    parent.ask([record("k")]).await;
    let approval = rig.approval(&parent.thread).await;

    rig.cancel(&task, &column(&runs(&rig, &task).await, "run_id")[0], "interrupt").await;
    let is_handled = async || (rig.site.database.number("SELECT count(*) FROM notices").await == 0).then_some(());
    eventually("the server has looked at the task's end", is_handled).await;

    assert_eq!(rig.approval(&parent.thread).await, approval);
    let [notice] = notices(&rig.approve(&approval).await).try_into().unwrap();
    assert!(notice.contains(r#"status="cancelled""#), "{notice}");
}

#[tokio::test]
async fn a_parent_whose_run_failed_is_woken_too() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (parent, gate) = (Parent::new(&rig).await, Gate::default());
    let work = rig.mock.script([say("found").held(&gate)]);
    let failed = parent.ask([start("analyst", &work), say("unsaid").failing(401, 1)]).await;
    assert_eq!(failed["__error__"]["error"], "ModelError");

    gate.open();
    assert!(parent.notice(1).await.contains("<result>found</result>"));
}

#[tokio::test]
async fn an_update_that_is_queued_lets_the_earlier_work_finish_as_superseded() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (parent, first, second) = (Parent::new(&rig).await, Gate::default(), Gate::default());
    let task = parent.starts("patient", &rig.mock.script([say("early").held(&first)])).await;
    let follow_up = rig.mock.script([say("late").held(&second)]);
    let [taken, refused] = outcomes(&parent.ask([update(&task, &follow_up).and(update(&task, "another"))]).await);
    taken.ok();
    refused.refused("one update per reply");

    first.open();
    let early = parent.notice(1).await;
    assert!(early.contains("<result>early</result>") && early.contains("superseded"), "{early}");
    second.open();
    let late = parent.notice(2).await;
    assert!(late.contains("<result>late</result>") && !late.contains("superseded"), "{late}");
}

#[tokio::test]
async fn a_quiet_fork_gets_the_conversation_and_the_context_and_sends_no_notice() {
    let config = "    backend: {type: store, namespace: ['{context.project}']}\n";
    let rig = Rig::start(Engine::Sqlite, &[CONFIG, config].concat()).await;
    let (parent, work) = (Parent::new(&rig).await, rig.mock.script([write("/out", "x"), say("done")]));
    let input = json!({ "messages": ["earlier words", rig.mock.script([start("quiet", &work)])] });
    let request = json!({ "assistant_id": "lead", "input": input, "context": { "project": "p" } });
    let task =
        rig.wait(&parent.thread, request).await["async_tasks"].as_object().unwrap().keys().next().unwrap().clone();
    finished(&rig, &task).await;

    assert_eq!(texts(&rig.values(&task).await)[0], "earlier words");
    rig.get("/store/items?namespace=p&key=/out").await.ok()["value"].as_object().unwrap();
    assert_eq!(parent.calls(check(&task)).await["result"], "done");
    assert!(notices(&rig.values(&parent.thread).await).is_empty());
}

#[tokio::test]
async fn mistakes_and_too_many_tasks_are_results_and_a_client_cannot_plant_a_task() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let (parent, stranger) = (Parent::new(&rig).await, rig.thread().await);
    let planted = json!({ "values": { "async_tasks": { &stranger: { "task_id": stranger, "thread_id": stranger } } } });
    rig.post(&format!("/threads/{}/state", parent.thread), planted).await.ok();
    let endless = rig.mock.script([say("unsaid").held(&Gate::default())]);
    let four = (1..4).fold(start("analyst", &endless), |reply, _| reply.and(start("analyst", &endless)));

    let [unknown, misfit, foreign, started @ .., surplus] =
        outcomes::<7>(&parent.ask([start("x", "y"), start("picky", "y"), check(&stranger), four]).await);

    unknown.refused("analyst, patient, quiet");
    misfit.refused("`context_schema`");
    foreign.refused("no task with that id");
    started.iter().for_each(|result| result.says("task_id"));
    surplus.refused("3 are unfinished");
}

fn parent_of_remote(url: &str) -> String {
    let subagent =
        format!("{{name: far, description: Is far., graph_id: worker, url: '{url}', headers: {{x-team: blue}}}}");
    format!("agents: {{lead: {{model: 'mock:plain', async_subagents: [{subagent}]}}}}")
}

#[tokio::test]
async fn a_task_on_another_server_is_followed_through_its_api() {
    let mut remote = Rig::start(Engine::Sqlite, CONFIG).await;
    let rig = Rig::start(Engine::Sqlite, &parent_of_remote(&remote.url)).await;
    let (parent, gate, never) = (Parent::new(&rig).await, Gate::default(), Gate::default());
    let task = parent.starts("far", &remote.mock.script([record("k").held(&gate), echo()])).await;
    gate.reached().await;
    assert_eq!(parent.calls(check(&task)).await["status"], "running");

    gate.open();
    finished(&remote, &task).await;
    assert!(notices(&parent.ask([]).await)[0].contains(r#"status="waiting""#));
    remote.approve(&remote.approval(&task).await).await;
    assert!(notices(&parent.ask([]).await)[1].contains("<result>recorded k</result>"));

    parent.calls(update(&task, &remote.mock.script([say("unsaid").held(&never)]))).await;
    never.reached().await;
    parent.calls(cancel(&task)).await;
    finished(&remote, &task).await;
    assert_eq!(column(&runs(&remote, &task).await, "status")[0], "interrupted");
    rig.get(&format!("/threads/{task}")).await.refused(404);

    let lost = parent.starts("far", &remote.mock.script([say("unsaid").held(&never)])).await;
    remote.node.kill().await;
    let [checked, listed] = outcomes(&parent.ask([check(&lost), list("running")]).await);
    checked.refused("could not be checked");
    listed.says("last status known");
}

#[tokio::test]
async fn another_server_is_sent_the_headers_and_its_refusal_is_a_result() {
    let refuse = async |headers: HeaderMap| {
        (
            StatusCode::FORBIDDEN,
            axum::Json(json!({ "detail": format!("not for {}", headers["x-team"].to_str().unwrap()) })),
        )
    };
    let rig = Rig::start(Engine::Sqlite, &parent_of_remote(&serve(axum::Router::new().fallback(refuse)).await)).await;
    let values = Parent::new(&rig).await.ask([start("far", "work")]).await;

    let [result] = outcomes(&values);
    result.refused("not for blue");
    assert_eq!(values.get("async_tasks"), None);
}
