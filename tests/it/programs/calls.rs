//! A program's calls are ordinary calls.

use super::*;

#[tokio::test]
async fn a_loop_over_tools_costs_two_model_calls_and_keeps_its_data_out_of_them() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const orders = await Promise.all([1, 2, 3].map((id) => tools.getOrder({ id })));
                const big = await tools.blob({ size: 200000 });
                console.log('read', big.length);
                orders.map((order) => order.id * order.total)";
    let (thread, script) = (rig.thread().await, rig.mock.script([eval(code), echo()]));
    let values = rig.ask(&thread, "analyst", &script).await;
    assert_eq!(answer(&values), "read 200000\n\nValue: [5,10,15]");
    assert_eq!((kinds(&values).join(" "), &values["files"]), ("human ai tool ai".into(), &json!({})));

    let [first, second] = rig.mock.requests(&script).try_into().unwrap();
    assert!(second["messages"].to_string().len() < 5_000);
    let tools = first["tools"].as_array().unwrap();
    let told = text(&tools.iter().find(|tool| tool["function"]["name"] == "eval").unwrap()["function"]["description"]);
    assert!(told.contains("\ntools[\"get-order\"]({ id: number, fields?: (\"a\" | \"b\")[] })\n"), "{told}");
    assert!(
        told.contains("await task({") && !told.contains("tools.edit_file") && !told.contains("tools.eval"),
        "{told}"
    );
}

#[tokio::test]
async fn a_failure_has_its_line_and_the_calls_that_ran() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "await tools.record({ key: 'a' });\nconsole.log('so far');\nawait tools.fail({});\nawait tools.record({ key: 'b' })";
    let (_, values) = run(&rig, code).await;
    let error = answer(&values);
    assert!(error.contains("so far\n\nThe program failed. ToolError in `fail`: "), "{error}");
    assert!(error.contains("at line 3: await tools.fail({});"), "{error}");
    assert!(error.contains("\n- record {\"key\":\"a\"} succeeded\n- fail {} ended in an error: "), "{error}");
    assert_eq!((&values["messages"][2]["status"], sent(&rig.mock, ["a", "b"])), (&json!("error"), [1, 0]));
}

#[tokio::test]
async fn arguments_permissions_and_the_list_of_tools_hold() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const attempts = [
                  () => tools.record({ key: 7 }),
                  () => tools.write_file({ file_path: '/locked/a', content: '' }),
                  () => tools.delete({ file_path: '/a' }),
                  () => tools.eval({ code: '1' }),
                ];
                for (const attempt of attempts) { try { await attempt(); console.log('ran') } catch (error) { console.log(error.message) } }";
    let result = result_of(&rig, code).await;
    let expected = ["Bad arguments", "denied", "not a function", "not a function"];
    assert!(
        result.lines().count() == 4 && result.lines().zip(expected).all(|(line, part)| line.contains(part)),
        "{result}"
    );
}

#[tokio::test]
async fn files_are_the_agents_and_are_read_whole_as_text() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "await tools.write_file({ file_path: '/rows.json', content: JSON.stringify(Array(30000).fill(1), null, 1) });
                const [whole, part] = await Promise.all([{}, { offset: 1, limit: 2 }].map((range) => tools.readFile({ file_path: '/rows.json', ...range })));
                [JSON.parse(whole).length, part]";
    let (_, values) = run(&rig, code).await;
    assert_eq!(answer(&values), r#"[30000," 1,\n 1,\n"]"#);
    assert!(text(&values["files"]["/rows.json"]["content"]).starts_with("[\n 1,"));
}

#[tokio::test]
async fn a_subagent_gives_text_or_a_value_that_fits_the_schema() {
    let rig = start(Engine::Sqlite, "").await;
    let plain = rig.mock.script([say("42")]);
    let typed = rig.mock.script([
        call("structured_response", json!({ "score": "high" })),
        call("structured_response", json!({ "score": 9 })),
    ]);
    let code = format!(
        "const responseSchema = {{ title: 'record', type: 'object', properties: {{ score: {{ type: 'integer' }} }}, required: ['score'] }};
         await Promise.all([
           task({{ description: '{plain}', subagentType: 'general-purpose' }}),
           task({{ description: '{typed}', subagentType: 'general-purpose', responseSchema }}),
           task({{ description: 'x', subagentType: 'general-purpose', responseSchema: {{ type: 7 }} }}).catch((error) => error.name),
           task({{ description: 'x', responseSchema: {{ allOf: [{{ $ref: '#' }}] }} }}).catch((error) => /[$]ref/.test(error)),
         ])"
    );
    assert_eq!(result_of(&rig, &code).await, r#"["42",{"score":9},"ToolError",true]"#);
}

#[tokio::test]
async fn hooks_and_call_limits_apply_to_each_call() {
    let agent = r#"
  limited:
    model: mock:plain
    tools: [record]
    middleware:
      - interpreter: {tools: [record]}
      - tool_call_limit: {tool_name: record, run_limit: 4}
      - pii: {pii_type: email, apply_to_tool_results: true}
      - script:
          name: guard
          tools: [record]
          source: 'fn before_tool(event) { if event.tool_call.args.key == "bad" { #{refuse: "after " + event.state.messages.len() + " messages"} } }'
"#;
    let rig = start(Engine::Sqlite, agent).await;
    let code = "const show = (key) => tools.record({ key }).then(console.log, (error) => console.log(error.message));
                await show('bad'); await show('a@example.com'); await Promise.all(['b', 'c', 'd'].map(show));";
    let script = rig.mock.script([eval(code), record("e"), echo()]);
    let values = rig.ask(&rig.thread().await, "limited", &script).await;
    let result = &texts(&values)[2];
    assert!(result.contains("after 3 messages\nrecorded [REDACTED_EMAIL]\n"), "{result}");
    assert!(result.contains("the run limit on calls of `record`, which is 4"), "{result}");
    assert_eq!(sent(&rig.mock, ["bad", "b", "c", "d", "e"]), [0, 1, 1, 0, 0]);
}

#[tokio::test]
async fn a_budget_counts_each_call_once_and_can_be_raised_in_mid_program() {
    let agent = "
  thrifty:
    model: mock:plain
    tools: [record]
    budget: {tool_calls: 3, on_exceeded: ask}
    middleware: [{interpreter: {tools: [record]}}]
";
    let rig = start(Engine::Sqlite, agent).await;
    let (thread, _) = run_as(&rig, "thrifty", "for (const key of 'abcd') await tools.record({ key }); 'done'").await;
    assert_eq!(sent(&rig.mock, ["a", "b", "c", "d"]), [1, 1, 0, 0], "`eval` is the third");
    assert_eq!(answer(&rig.approve(&rig.approval(&thread).await).await), "done");
    assert_eq!(sent(&rig.mock, ["a", "b", "c", "d"]), [1; 4]);
}

#[tokio::test]
async fn calls_that_were_sent_finish_and_those_that_were_not_are_dropped() {
    let agent = "  serial: {model: 'mock:plain', tools: [record], tool_execution: serial, middleware: [{interpreter: {tools: ['*']}}]}";
    let rig = start(Engine::Sqlite, agent).await;
    let (thread, slow) = (rig.thread().await, rig.mock.hold("slow"));
    let code = "const won = await Promise.race(['slow', 'quick'].map((key) => tools.record({ key }))); tools.record({ key: 'late' }); won";
    let run = rig.begin(&thread, "analyst", &rig.mock.script([eval(code), echo()])).await;
    slow.reached().await;
    eventually("the program has ended", async || interpreters(&rig.node).is_empty().then_some(())).await;
    assert_eq!(rig.run(&thread, &run).await["status"], "running");
    slow.open();
    let dropped = "[It ended without waiting for 1 of its calls, which were dropped.]";
    assert_eq!(answer(&rig.join(&thread, &run).await), format!("recorded quick\n\n{dropped}"));
    assert_eq!(sent(&rig.mock, ["slow", "quick", "late"]), [1, 1, 0]);

    let (_, values) = run_as(&rig, "serial", "await Promise.race([...'12'].map((key) => tools.record({ key })))").await;
    assert_eq!(answer(&values), format!("recorded 1\n\n{dropped}"));
    assert_eq!(sent(&rig.mock, ["1", "2"]), [1, 0]);
}

#[tokio::test]
async fn inner_calls_show_in_streams_timelines_and_history() {
    let rig = start(Engine::Sqlite, "").await;
    let (thread, script) =
        (rig.thread().await, rig.mock.script([eval("await tools.record({ key: 'a' })"), say("done")]));
    let request = json!({
        "assistant_id": "analyst", "input": user(script), "stream_mode": "updates", "stream_subgraphs": true, "stream_resumable": true,
    });
    let stream = rig.stream(&thread, request).await;
    let (run, frames) = (stream.run_id(), stream.all().await);
    let inner = |frames: &[Frame]| Vec::from_iter(frames.iter().filter(|it| it.event.starts_with("updates|")).cloned());
    let [made, answered] = inner(&frames).try_into().unwrap();
    assert_eq!(made.data["model"]["messages"][0]["tool_calls"][0]["args"], json!({ "key": "a" }));
    assert_eq!(answered.data["tools"]["messages"][0]["content"], "recorded a");
    assert_eq!(inner(&rig.rejoin(&thread, &run, "-1").await.all().await), inner(&frames));

    let usage = rig.get(&format!("/threads/{thread}/runs/{run}/usage")).await.ok();
    let timeline = usage["timeline"].as_array().unwrap().iter();
    let items: Vec<_> =
        timeline.map(|it| format!("{} {} by {}", text(&it["kind"]), text(&it["name"]), text(&it["agent"]))).collect();
    assert_eq!(items[1..4], ["tool eval by analyst", "program eval by analyst", "tool record by analyst"]);
    assert_eq!((&usage["total"]["tool_calls"], &usage["subagents"]), (&json!(2), &json!({})));

    let call = text(&rig.values(&thread).await["messages"][1]["tool_calls"][0]["id"]);
    let program = rig.get(&format!("/threads/{thread}/messages?tool_call_id={call}")).await.ok();
    assert_eq!(texts(&program), ["", "recorded a"]);
}

#[tokio::test]
async fn mcp_and_python_results_arrive_as_values() {
    let (Some(_), Some(_)) = (needs("mcp-server-everything"), needs("python3")) else { return };
    let config = "
mcp_servers: {demo: {command: mcp-server-everything}}
tools: {rows: {python: 'rows:rows'}, version: {python: 'rows:version'}}
agents:
  analyst: {model: 'mock:plain', tools: [demo, rows, version], middleware: [{interpreter: {tools: ['demo_*', rows, version]}}]}
";
    let site = Site::new(Engine::Sqlite, config).await;
    site.write(
        "config/rows.py",
        "def rows(count: int) -> list:\n    'Make rows.'\n    return [{'n': n} for n in range(count)]\n\
         def version() -> str:\n    'Give it.'\n    return '1.10'\n",
    );
    let rig = Rig::on(site).await;
    let code = "const weather = await tools.demoGetStructuredContent({ location: 'Chicago' });
                [typeof weather.temperature, (await tools.rows({ count: 3 })).at(-1).n, await tools.version(), await tools.demoEcho({ message: 'hi' })]";
    let script = rig.mock.script([eval(code), echo()]);
    assert_eq!(answer(&rig.ask(&rig.thread().await, "analyst", &script).await), r#"["number",2,"1.10","Echo: hi"]"#);
    assert!(rig.mock.requests(&script)[0]["tools"].to_string().contains("tools.demo_echo({ message: string })"));
}

#[tokio::test]
async fn a_failure_that_comes_after_the_end_is_reported() {
    let slow = "tools: {slow_failure: {description: Fail., command: {argv: [sh, -c, 'sleep 1; exit 3']}}}
agents: {late: {model: 'mock:plain', tools: [record, slow_failure], middleware: [{interpreter: {tools: ['*']}}]}}";
    let rig = Rig::start(Engine::Sqlite, slow).await;
    let code = "tools.slow_failure(); await tools.record({ key: 'a' }); return 'done'";
    let result = answer(&run_as(&rig, "late", code).await.1);
    // On a slow machine the failure may come first, and is then one that nothing awaited.
    assert!(result.contains("done") && result.contains("slow_failure"), "{result}");
}

#[tokio::test]
async fn an_integer_that_would_be_rounded_is_not_sent() {
    let rig = start(Engine::Sqlite, "").await;
    let result = result_of(
        &rig,
        "await tools.record({ key: 'a', id: 2n ** 64n - 1n }); return tools.record({ key: 'b', ids: [2n ** 64n] })",
    )
    .await;
    assert!(result.contains("18446744073709551616 has more than 64 bits") && !result.contains("line 2"), "{result}");
    assert_eq!((&rig.mock.ledger("a")[0].args["id"], sent(&rig.mock, ["b"])), (&json!(u64::MAX), [0]));
}
