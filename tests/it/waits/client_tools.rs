use super::*;

fn get_cart() -> Step {
    call("get_cart", json!({ "full": true }))
}

#[tokio::test]
async fn a_result_is_taken_in_each_shape_that_clients_send() {
    let rig = start(Engine::Sqlite).await;
    let (cart, failed) = (success(r#"{"items":2}"#), ("error".to_owned(), "no cart".to_owned()));
    type Shape = fn(String, String) -> Value;
    let shapes: [(Shape, _); 5] = [
        (|_, _| json!({ "items": 2 }), &cart),
        (|id, _| json!({ id: { "items": 2 } }), &cart),
        (|_, call| json!({ call: { "items": 2 } }), &cart),
        (|id, call| json!({ id: { call: { "items": 2 } } }), &cart),
        (|id, call| json!({ id: { call: { "error": "no cart" } } }), &failed),
    ];
    for (shape, result) in shapes {
        let (thread, paused) = waiting(&rig, [get_cart(), say("done")]).await;
        let (interrupt, call) = (&paused["__interrupt__"][0], &paused["messages"][1]["tool_calls"][0]["id"]);
        let tool_call = json!({ "id": call, "name": "get_cart", "args": { "full": true } });
        assert_eq!(interrupt["value"], json!({ "type": "tool", "tool_call": tool_call }));
        let values = resume(&rig, &thread, shape(text(&interrupt["id"]), text(call))).await.ok();
        assert_eq!((&results(&values)[0], &*answer(&values)), (result, "done"));
    }
}

#[tokio::test]
async fn calls_side_by_side_are_resolved_one_by_one_and_null_is_a_result() {
    let rig = start(Engine::Sqlite).await;
    let (thread, _) = waiting(&rig, [get_cart().and(get_cart()), say("done")]).await;
    let [first, second] = rig.waits(&thread).await.try_into().unwrap();
    let paused = rig.resolve(&second, json!({ "result": null })).await;
    assert_eq!(paused["__interrupt__"][0]["id"], first["wait_id"]);
    let values = rig.resolve(&first, json!({ "error": "closed" })).await;
    assert_eq!(results(&values), [("error".into(), "closed".into()), success("null")]);
}

#[tokio::test]
async fn a_run_brings_tools_that_its_resumes_inherit() {
    let rig = start(Engine::Sqlite).await;
    let parameters = json!({ "type": "object", "properties": { "to": { "type": "string" } }, "required": ["to"] });
    let tools = json!([
        { "name": "go", "description": "Navigate.", "parameters": parameters },
        { "type": "function", "function": { "name": "look" } },
    ]);
    let script =
        rig.mock.script([call("go", json!({})), call("go", json!({ "to": "/" })), call("look", json!({})), echo()]);
    let thread = rig.thread().await;
    let paused = rig.wait(&thread, json!({ "assistant_id": "support", "input": user(&script), "tools": tools })).await;
    assert!(results(&paused)[0].1.contains("Bad arguments"));
    rig.resolve(&rig.only_wait(&thread).await, json!({ "result": "there" })).await;
    assert_eq!(answer(&resume(&rig, &thread, json!("a page")).await.ok()), "a page");

    rig.ask(&thread, "support", "again").await;
    let offers_go =
        |request: &Value| request["tools"].as_array().unwrap().iter().any(|it| it["function"]["name"] == "go");
    assert!(rig.mock.requests(&script).iter().all(offers_go) && !rig.mock.requests("").iter().any(offers_go));
}

#[tokio::test]
async fn a_runs_tools_shadow_nothing_and_only_some_agents_take_them() {
    let rig = start(Engine::Sqlite).await;
    let many: Vec<_> = (0..129).map(|number| json!({ "name": format!("t{number}") })).collect();
    for (tools, fault) in [
        (json!([{ "name": "refund" }]), "has a tool named `refund`"),
        (json!([{ "name": "read_file" }]), "has a tool named `read_file`"),
        (json!([{ "name": "a" }, { "name": "a" }]), "listed twice"),
        (json!([{ "name": "a b" }]), "a tool's name"),
        (json!([{ "name": "a", "parameters": { "type": "array" } }]), "must be `object`"),
        (json!([{}]), "`tools[0]`"),
        (json!(many), "at most 128 tools"),
    ] {
        let run = |agent| rig.post("/runs/wait", json!({ "assistant_id": agent, "input": user("hi"), "tools": tools }));
        let refusal = run("support").await.refused(422);
        assert!(refusal.contains(fault), "{refusal}");
        run("other").await.ok();
    }
    let offered: Vec<_> = rig.mock.requests("").iter().map(|request| request["tools"].clone()).collect();
    assert!(offered.len() == 7 && offered.iter().all(|tools| *tools == offered[0]));
}

#[tokio::test]
async fn a_result_that_is_sent_again_is_not_the_next_calls() {
    let rig = start(Engine::Sqlite).await;
    let (thread, paused) = waiting(&rig, [get_cart(), get_cart()]).await;
    let first = json!({ text(&paused["__interrupt__"][0]["value"]["tool_call"]["id"]): "first" });
    resume(&rig, &thread, first.clone()).await.ok();
    assert_eq!(results(&resume(&rig, &thread, first).await.ok()), [success("first")]);
}

#[tokio::test]
async fn only_so_many_calls_wait_and_fewer_with_a_large_context() {
    let rig = start(Engine::Sqlite).await;
    for (context_bytes, calls, waiting) in [(0, 260, 256), (20 << 20, 6, 4)] {
        let reply = (1..calls).fold(get_cart(), |reply, _| reply.and(get_cart()));
        let (input, context) = (user(rig.mock.script([reply])), json!({ "note": "x".repeat(context_bytes) }));
        let paused = rig
            .wait(&rig.thread().await, json!({ "assistant_id": "support", "input": input, "context": context }))
            .await;
        assert_eq!(
            (paused["__interrupt__"].as_array().unwrap().len(), results(&paused).len()),
            (waiting, calls - waiting)
        );
        assert!(results(&paused)[0].1.contains("others are waiting"));
    }
}
