//! The record of decisions and of acting for people.

use super::*;

on_both_databases!(
    a_decision_is_recorded_once_whichever_way_it_comes_and_outlives_its_thread,
    the_record_is_paged_exported_and_dropped_by_age
);

async fn entries(who: &Api, query: &str) -> Vec<Value> {
    who.get(&format!("/audit?{query}")).await.ok().as_array().unwrap().clone()
}

fn part(entry: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| entry[field].clone()).collect()
}

async fn a_decision_is_recorded_once_whichever_way_it_comes_and_outlives_its_thread(engine: Engine) {
    let rig = Rig::on(site_with_tenants(engine, OFFICE).await).await;
    let (alice, root) = (rig.by("alice"), rig.by("root"));
    let (thread, approval) = paused(&rig, &alice, "payer", "k").await;
    let resume = format!("/approvals/{}/resume", text(&approval["approval_id"]));
    let edit = json!({ "name": "record", "args": { "key": "less" } });
    let answer = |note: &str| json!({ "decisions": [{ "type": "edit", "edited_action": edit }], "note": note });

    alice.post(&resume, answer("Mine.")).await.refused(403);
    rig.by("bob").post(&resume, answer(&"x".repeat(4097))).await.refused(422);
    let decided = rig.by("staff-bob").post(&resume, answer("Ticket 7.")).await.ok();
    rig.by("bob").post(&resume, answer("Too late.")).await.refused(409);
    assert!(!alice.join(&thread, &text(&decided["resumed_run_id"])).await.to_string().contains("Ticket"));
    alice.delete(&format!("/threads/{thread}")).await.ok();

    let acting = rig.by("backend").with_header("x-act-as", "alice");
    let (other, _) = paused(&rig, &alice, "guarded", &"k".repeat(40_000)).await;
    let command = json!({ "resume": { "decisions": [{ "type": "reject", "message": "No." }] } });
    acting.wait(&other, json!({ "assistant_id": "guarded", "command": command })).await;
    alice.ask(&alice.thread().await, "hasty", &rig.mock.script([record("late"), say("done")])).await;

    let all = async || <[Value; 3]>::try_from(entries(&root, "kind=decision").await).ok();
    let [edited, rejected, lapsed] = eventually("the last approval expires", all).await;
    let fields = ["user", "tenant", "by", "by_tenant", "through", "agent", "note"];
    assert_eq!(part(&edited, &fields), json!(["alice", "acme", "bob", null, null, "payer", "Ticket 7."]));
    assert_eq!(part(&rejected, &fields), json!(["alice", "acme", "alice", "acme", "backend", "guarded", null]));
    assert_eq!(part(&lapsed, &fields), json!(["alice", "acme", null, null, null, "hasty", null]));
    assert_eq!(part(&edited, &["approval_id", "thread_id"]), json!([approval["approval_id"], thread]));
    let fields = ["name", "args", "decision", "edited_action"];
    assert_eq!(part(&edited["actions"][0], &fields), json!(["record", { "key": "k" }, "edit", edit]));
    assert_eq!(rejected["actions"][0]["args"]["omitted"]["bytes"], 40_010);
    assert_eq!(
        (&rejected["actions"][0]["message"], &lapsed["actions"][0]["decision"]),
        (&json!("No."), &json!("reject"))
    );

    assert_eq!(entries(&rig.by("globex-root"), "").await, [Value::Null; 0]);
    assert_eq!(entries(&rig.by("staff-root"), "kind=decision&tenant=acme&user=alice").await.len(), 3);
    assert_eq!(entries(&root, "user=mallory").await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_request_that_the_limits_refuse_leaves_no_entry() {
    let rig = Rig::on(site_with_tenants(Engine::Sqlite, &format!("{OFFICE}limits: {{body_mb: 1}}")).await).await;
    let acting = rig.by("backend").with_header("x-act-as", "alice");
    acting.post("/threads", json!({ "metadata": { "long": "x".repeat(1 << 20) } })).await.refused(413);
    acting.get("/me").await.ok();
    assert_eq!(entries(&rig.by("root"), "").await.iter().map(|entry| &entry["path"]).collect::<Vec<_>>(), ["/me"]);
}

async fn the_record_is_paged_exported_and_dropped_by_age(engine: Engine) {
    let yaml = format!("{OFFICE}audit: {{keep_days: 2}}\nruns: {{keep_events: 1}}");
    let rig = Rig::on(site_with_tenants(engine, &yaml).await).await;
    let (root, people) = (rig.by("root"), Vec::from_iter((0..520).map(|number| format!("person {number}"))));
    let backend = rig.by("backend");
    for name in people.iter().chain(&people[..5]) {
        Reply::of(backend.request(Method::GET, "/me?token=never-kept").header("x-act-as", name)).await.ok();
    }

    let mut paged = entries(&root, "limit=200").await;
    while let page @ [_, ..] =
        &*entries(&root, &format!("limit=200&after={}", text(&paged.last().unwrap()["audit_id"]))).await
    {
        paged.extend_from_slice(page);
    }
    assert_eq!(paged.iter().map(|entry| text(&entry["user"])).collect::<Vec<_>>(), people);
    assert_eq!(part(&paged[0], &["kind", "by", "method", "path"]), json!(["acting_for", "backend", "GET", "/me"]));
    let export = root.request(Method::GET, "/audit?format=jsonl").send().await.unwrap();
    assert_eq!(export.headers()["content-type"], "application/x-ndjson");
    assert_eq!(export.text().await.unwrap().lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>(), paged);
    assert_eq!((entries(&root, "to=2020-01-01").await.len(), entries(&root, "from=2020-01-01").await.len()), (0, 100));

    // An entry's age is in its id.
    for (name, days) in [("person 0", 3), ("person 1", 1)] {
        let id = format!("{:016x}{:016x}", jiff::Timestamp::now().as_microsecond() - days * 86_400_000_000, 0);
        let id = if rig.site.database.url.starts_with("sqlite") { format!("x'{id}'") } else { format!("'{id}'") };
        rig.site.database.execute(&format!("UPDATE audit SET audit_id = {id} WHERE owner LIKE '%{name}'")).await;
    }
    let oldest = async || Some(text(&entries(&root, "limit=1").await[0]["user"])).filter(|name| name != "person 0");
    assert_eq!(eventually("the old entry goes", oldest).await, "person 1");
}
