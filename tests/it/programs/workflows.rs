//! Agents that have a program in place of a model.

use super::*;

const FLOW: &str = "
  flow:
    description: A workflow.
    program: {file: flow.js}
    model: mock:plain
    tools: [record, refund, ask_user]
    interrupt_on: {refund: true}
    subagents: [{name: writer, description: Writes.}]
";

async fn site_with(engine: Engine, settings: &str, source: &str) -> Site {
    let site = Site::new(engine, &format!("{CONFIG}{FLOW}{settings}")).await;
    site.write("config/flow.js", source);
    site
}

async fn workflow(settings: &str, body: &str) -> Rig {
    let source = format!("export default async function ({{ text, messages, context }}) {{\n{body}\n}}");
    Rig::on(site_with(Engine::Sqlite, settings, &source).await).await
}

fn error_of(values: &Value) -> String {
    format!("{}: {}", text(&values["__error__"]["error"]), text(&values["__error__"]["message"]))
}

on_both_databases!(a_waiting_workflow_finishes_on_the_code_that_it_began_with);

async fn a_waiting_workflow_finishes_on_the_code_that_it_began_with(engine: Engine) {
    let source = "export default async ({ text }) => { await tools.record({ key: text }); return 'old ' + await tools.refund({ key: 'b' }) }";
    let mut rig = Rig::on(site_with(engine, "", source).await).await;
    let thread = rig.thread().await;
    rig.ask(&thread, "flow", "a").await;
    rig.post(&format!("/threads/{thread}/state"), json!({ "values": { "files": { "/note": "hello" } } })).await.ok();
    let state = rig.state(&thread).await;
    assert_eq!(state["tasks"][0]["interrupts"][0]["id"], rig.approval(&thread).await["approval_id"]);

    rig.site.write("config/flow.js", "export default ({ messages }) => 'new after ' + messages.map((it) => it.type)");
    rig.restart().await;
    assert_eq!(texts(&rig.approve(&rig.approval(&thread).await).await), ["a", "old recorded b"]);
    assert_eq!(answer(&rig.ask(&thread, "flow", "again").await), "new after human,ai,human");
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 1]);
}

#[tokio::test]
async fn its_calls_are_found_by_the_message_that_it_went_to_work_after() {
    let rig =
        workflow("", "await tools.record({ key: text }); if (text === 'b') await tools.refund({ key: 'c' })").await;
    let thread = rig.thread().await;
    rig.ask(&thread, "flow", "a").await;
    let ids = each(&rig.ask(&thread, "flow", "b").await, "id");
    let after = async |at: usize| rig.get(&format!("/threads/{thread}/messages?workflow_after={}", ids[at])).await;

    assert_eq!(texts(&after(0).await.ok()), ["", "recorded a"]);
    assert_eq!(after(2).await.ok()["messages"][2]["tool_calls"][0]["name"], "refund");
    after(1).await.refused(404);
}

#[tokio::test]
async fn its_subagents_tokens_its_log_and_its_answer_are_streamed() {
    let rig = workflow(
        "",
        "console.log('asking');\nreturn 'It said: ' + await task({ description: text, subagentType: 'writer' })",
    )
    .await;
    let gate = Gate::default();
    let input = user(rig.mock.script([tokens(4).held_after(2, &gate)]));
    let request = json!({ "assistant_id": "flow", "input": input, "stream_mode": ["messages-tuple", "custom"], "stream_subgraphs": true });
    let mut stream = rig.stream(&rig.thread().await, request).await;
    let token = stream.until(|frame| frame.event.starts_with("messages|") && frame.data[0]["content"] == "t1 ").await;
    assert_eq!(token.data[1]["lc_agent_name"], "writer");
    gate.open();
    let frames = stream.all().await;
    assert_eq!(payloads(&frames, "custom"), [&json!({ "type": "program_output", "text": "asking\n" })]);
    assert_eq!(streamed_text(&frames), "It said: t0 t1 t2 t3");
}

#[tokio::test]
async fn it_is_held_to_its_response_format_and_sees_no_secret() {
    let settings = "    response_format: {type: object, properties: {shop: {type: string}}, required: [shop]}
    context_schema: {type: object, properties: {shop: {}, token: {type: string, secret: true}}}";
    let mut site = site_with(Engine::Sqlite, settings, "export default ({ context }) => context").await;
    site.env.push(("HARNESSD_SECRET_KEY".into(), unique()));
    let rig = Rig::on(site).await;
    let ask = async |context| {
        rig.wait(&rig.thread().await, json!({ "assistant_id": "flow", "input": user("go"), "context": context })).await
    };
    assert_eq!(
        ask(json!({ "shop": "north", "token": "hush-hush" })).await["structured_response"],
        json!({ "shop": "north" })
    );
    assert!(error_of(&ask(json!({ "shop": 7 })).await).starts_with("StructuredOutputError"));
}

#[tokio::test]
async fn its_budget_and_permissions_hold() {
    let settings = "    budget: {tool_calls: 3}
    permissions: [{operations: [write], paths: [/locked/**], mode: deny}]";
    let body = "const refusal = await tools.write_file({ file_path: '/locked/a', content: '' }).catch((error) => error.message);
                for (const key of 'abc') await tools.record({ key, refusal }).catch(() => {});";
    let rig = workflow(settings, body).await;
    assert!(error_of(&rig.ask(&rig.thread().await, "flow", "go").await).starts_with("BudgetExceededError"));
    assert_eq!(sent(&rig.mock, ["a", "b", "c"]), [1, 1, 0]);
    assert!(text(&rig.mock.ledger("a")[0].args["refusal"]).contains("denied"));
}

#[tokio::test]
async fn a_failure_withdraws_its_waits_and_continuing_repeats_nothing() {
    let body =
        "tools.ask_user({ question: 'Well?' });\nawait tools.record({ key: 'a' });\nthrow new RangeError('too far')";
    let rig = workflow("", body).await;
    let thread = rig.thread().await;
    let error = error_of(&rig.ask(&thread, "flow", "go").await);
    assert!(error.starts_with("ProgramError: The workflow failed. RangeError: too far\n  at line 4\n"), "{error}");
    assert_eq!(rig.waits(&thread).await.len(), 0);
    assert_eq!(error_of(&rig.wait(&thread, json!({ "assistant_id": "flow" })).await), error);
    assert_eq!(sent(&rig.mock, ["a"]), [1]);
}

#[tokio::test]
async fn one_that_lost_its_interpreter_or_its_server_goes_on_where_it_was() {
    let mut rig =
        workflow("", "const all = [];\nfor (const key of 'abc') all.push(await tools.record({ key }));\nreturn all")
            .await;
    let (thread, first, second) = (rig.thread().await, rig.mock.hold("a"), rig.mock.hold("b"));
    let run = rig.begin(&thread, "flow", "go").await;
    first.reached().await;
    kill(interpreters(&rig.node)[0]);
    first.open();
    assert!(error_of(&rig.join(&thread, &run).await).contains("The interpreter stopped"));

    let run =
        text(&rig.post(&format!("/threads/{thread}/runs"), json!({ "assistant_id": "flow" })).await.ok()["run_id"]);
    second.reached().await;
    rig.node.signal(rustix::process::Signal::TERM);
    eventually("the server is stopping", async || rig.node.log().contains("shutting down").then_some(())).await;
    second.open();
    rig.node.exited().await;
    rig.node = rig.site.node().await;
    assert_eq!(answer(&rig.join(&thread, &run).await), r#"["recorded a","recorded b","recorded c"]"#);
    assert_eq!(sent(&rig.mock, ["a", "b", "c"]), [1; 3]);
}

#[tokio::test]
async fn it_can_be_a_subagent() {
    let lead = "  lead: {model: 'mock:plain', max_depth: 2, subagents: [{agent: flow}]}";
    let rig = workflow(
        lead,
        "return `${await task({ description: text, subagentType: 'writer' })}, ${await tools.refund({ key: 'a' })}`",
    )
    .await;
    let (thread, draft) = (rig.thread().await, rig.mock.script([say("drafted")]));
    rig.ask(&thread, "lead", &rig.mock.script([task("flow", &draft), echo()])).await;
    let approval = rig.approval(&thread).await;
    assert_eq!(approval["subagent"], "flow");
    assert_eq!(answer(&rig.approve(&approval).await), "drafted, recorded a");
    assert_eq!(rig.mock.requests(&draft).len(), 1);
}

#[tokio::test]
async fn a_message_that_steers_it_gets_an_answer_of_its_own() {
    let rig = workflow("", "return tools.record({ key: text })").await;
    let (thread, held) = (rig.thread().await, rig.mock.hold("a"));
    let run = rig.begin(&thread, "flow", "a").await;
    held.reached().await;
    rig.post(&format!("/threads/{thread}/runs/{run}/steer"), json!({ "input": user("b") })).await.ok();
    held.open();
    assert_eq!(texts(&rig.join(&thread, &run).await), ["a", "recorded a", "b", "recorded b"]);
}

#[tokio::test]
async fn check_explain_and_the_graph_know_it() {
    // As Notepad saves it.
    let site = site_with(Engine::Sqlite, "", "\u{feff}// A report.\r\nexport default () => `a\r\nb`\r\n").await;
    let cli = async |args: &[&str]| {
        printed(harnessd(site.folder.path()).envs(site.env.clone()).args(args).args(["--config", "config"])).await
    };
    let explained = cli(&["explain", "flow"]).await.unwrap();
    assert!(explained.contains("\nProgram\n  // A report.\n") && !explained.contains("Summarization"), "{explained}");
    let node = site.node().await;
    assert_eq!(answer(&node.ask(&node.thread().await, "flow", "go").await), "a\nb");
    let graph = node.get("/assistants/flow/graph").await.ok();
    let nodes: Vec<_> = graph["nodes"].as_array().unwrap().iter().map(|node| text(&node["id"])).collect();
    assert!(nodes.contains(&"program".into()) && nodes.contains(&"tools".into()) && !nodes.contains(&"model".into()));

    site.write("config/flow.js", "export default () => {\n  const a = ;\n}");
    let mistakes = "    system_prompt: Hello.
    middleware: [summarization]
  shallow: {model: 'mock:plain', subagents: [{agent: flow}], middleware: [{interpreter: {tools: [record, recrod]}}]}
  inline: {program: 'export default 1'}";
    site.configure(&format!("{CONFIG}{FLOW}{mistakes}"));
    let faults = cli(&["check"]).await.unwrap_err();
    for fault in [
        "flow.js:2:13: SyntaxError",
        "`system_prompt`: a workflow has no model",
        "`SummarizationMiddleware` needs a model",
        "raise the main agent's `max_depth`",
        "a program cannot call `record`, which its agent lacks",
        "no tool named `recrod`",
        "a workflow is kept in a file",
    ] {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
}

#[tokio::test]
async fn a_budget_that_a_subagent_uses_up_cannot_be_caught() {
    let body = "for (const key of 'ab') {
                  await task({ description: text, subagentType: 'writer' }).catch(() => {});
                  await tools.record({ key });
                }";
    let rig = workflow("    budget: {model_calls: 1}", body).await;
    let values = rig.ask(&rig.thread().await, "flow", &rig.mock.script([say("drafted")])).await;
    assert!(error_of(&values).starts_with("BudgetExceededError"));
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 0]);
}

#[tokio::test]
async fn a_decision_that_it_has_not_acted_on_does_not_pass_to_a_copy() {
    let rig =
        workflow("    tool_execution: serial", "await Promise.all([...'ab'].map((key) => tools.refund({ key })))")
            .await;
    let (thread, first) = (rig.thread().await, rig.mock.hold("a"));
    rig.ask(&thread, "flow", "go").await;
    let decided =
        rig.try_decide(&rig.approval(&thread).await, json!([{ "type": "approve" }, { "type": "approve" }])).await.ok();
    first.reached().await;
    rig.cancel(&thread, &text(&decided["resumed_run_id"]), "interrupt").await;
    first.open();

    let copy = text(&rig.post(&format!("/threads/{thread}/copy"), json!({})).await.ok()["thread_id"]);
    assert!(rig.wait(&copy, json!({ "assistant_id": "flow" })).await["__interrupt__"].is_array());
    assert_eq!(sent(&rig.mock, ["a", "b"]), [1, 0]);
}

#[tokio::test]
async fn its_question_and_the_answer_stay_in_the_conversation_and_pii_holds() {
    let settings = "    middleware: [{pii: {pii_type: email}}]";
    let rig = workflow(settings, "return `${text} and ${await tools.ask_user({ question: 'Who else?' })}`").await;
    let thread = rig.thread().await;
    rig.ask(&thread, "flow", "a@example.com").await;
    let values = rig.ask(&thread, "flow", "b@example.com").await;
    assert_eq!(
        texts(&values),
        ["[REDACTED_EMAIL]", "Who else?", "[REDACTED_EMAIL]", "[REDACTED_EMAIL] and [REDACTED_EMAIL]"]
    );
    assert_eq!(kinds(&values), ["human", "ai", "human", "ai"]);
}

#[tokio::test]
async fn an_answer_by_message_is_streamed_once() {
    let rig = workflow("", "await tools.ask_user({ question: 'Which?' })").await;
    let thread = rig.thread().await;
    rig.ask(&thread, "flow", "go").await;
    let request =
        json!({ "assistant_id": "flow", "input": user("blue"), "stream_mode": "updates", "stream_subgraphs": true });
    let update = rig.stream(&thread, request).await.until(|frame| frame.data.get("tools").is_some()).await;
    assert_eq!(texts(&update.data["tools"]), ["blue"]);
}

#[tokio::test]
async fn the_check_of_a_new_config_sees_the_call_that_it_waits_on() {
    let rig = workflow("", "await tools.refund({ key: 'a' })").await;
    rig.ask(&rig.thread().await, "flow", "go").await;
    rig.site.configure(&format!("{CONFIG}{}", FLOW.replace("record, refund,", "record,")));
    let checked = rig.site.command().args(["check", "--database-url", &rig.site.database.url]).output().await.unwrap();
    let said = String::from_utf8(checked.stdout).unwrap();
    assert!(!checked.status.success() && said.contains("breaks: `flow` has no tool `refund`"), "{said}");
}

#[tokio::test]
async fn it_does_not_begin_if_none_of_its_subagents_can_run() {
    let site = site_with(Engine::Sqlite, "", "export default () => tools.record({ key: 'a' })").await;
    site.configure(&format!("{CONFIG}{}", FLOW.replace("mock:plain", "anthropic:claude-sonnet-4-6")));
    let rig = Rig::on(site).await;
    let refusal = rig.post("/runs/wait", json!({ "assistant_id": "flow", "input": user("go") })).await.refused(422);
    assert!(refusal.contains("ANTHROPIC_API_KEY"), "{refusal}");
    assert_eq!(sent(&rig.mock, ["a"]), [0]);
}
