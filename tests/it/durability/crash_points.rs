//! Runs that are killed at each side of each commit: one with parallel tools, a store write, a subagent and an
//! approval, one with every kind of wait, and one with a program.

use reqwest::Method;

use super::{daemons::Port, *};

on_both_databases!(
    a_run_survives_a_crash_before_and_after_each_commit,
    every_kind_of_wait_survives_each_crash,
    a_program_survives_each_crash,
);

/// It gives each call's key with its result or its error, and the winner of the race.
const PROGRAM: &str = "
    const results = {};
    const note = (key, call) => call.catch((error) => error.message).then((result) => (results[key] = result, key));
    const send = (tool, key) => note(key, tools[tool]({ key: PREFIX + key, at: Date.now(), dice: Math.random() }));
    for (const key of ['loop1', 'loop2']) await send('record', key);
    await Promise.all([send('put', 'put'), note('inner', task({ description: SUBAGENT }))]);
    const winner = await Promise.race([send('record', 'race1'), send('record', 'race2')]);
    await send('record', 'after ' + winner);
    await Promise.all([send('deploy', 'gated'), tools.sleep({ seconds: 0 }).then(() => send('record', 'slept'))]);
    ({ winner, results })
";

async fn a_run_survives_a_crash_before_and_after_each_commit(engine: Engine) {
    let site = Site::new(engine, CONFIG).await;
    let (crashed, whole) = at_each_crash_point(&site, async |client| client.see_a_run_through().await).await;
    assert_eq!(whole, (0, 0), "without a crash, nothing is in doubt or sent again");
    let (in_doubt, resent) = crashed.iter().fold((0, 0), |sum, outcome| (sum.0 + outcome.0, sum.1 + outcome.1));
    println!("{} crash points, {in_doubt} calls in doubt, {resent} sent again", crashed.len());
    assert!(crashed.len() >= 20 && in_doubt >= 6 && resent >= 1, "the crashes missed their marks");
}

async fn every_kind_of_wait_survives_each_crash(engine: Engine) {
    let site = Site::new(engine, &format!("{CONFIG}{SHORT_LEASE}")).await;
    site.write("config/waiter.yaml", WAITER);
    let (crashed, whole) = at_each_crash_point(&site, async |client| client.see_the_waits_through().await).await;
    assert_eq!(whole, 0, "without a crash, nothing is in doubt");
    let in_doubt: usize = crashed.iter().sum();
    println!("{} crash points, {in_doubt} calls in doubt", crashed.len());
    assert!(crashed.len() >= 40 && in_doubt >= 3, "the crashes missed their marks");
}

async fn a_program_survives_each_crash(engine: Engine) {
    let site = Site::new(engine, &format!("{CONFIG}{SHORT_LEASE}")).await;
    site.write("config/programmer.yaml", PROGRAMMER);
    let (crashed, whole) = at_each_crash_point(&site, async |client| client.see_a_program_through().await).await;
    assert_eq!(whole, 0, "without a crash, nothing is in doubt");
    let in_doubt: usize = crashed.iter().sum();
    println!("{} crash points, {in_doubt} calls in doubt", crashed.len());
    assert!(crashed.len() >= 40 && in_doubt >= 8, "the crashes missed their marks");
}

/// Does `work` with a crash at each point in turn. It gives the outcomes of those tries, and of the one that got past them all.
async fn at_each_crash_point<T>(site: &Site, work: impl AsyncFn(&mut Client<'_>) -> T) -> (Vec<T>, T) {
    let (port, mut outcomes) = (Port::reserve(), Vec::new());
    loop {
        let point = outcomes.len() + 1;
        println!("crash point {point}");
        let node = port.node(site.command().env("HARNESSD_CRASH_AT", point.to_string())).await;
        let mut client = Client { site, port: &port, node, crashed: false };
        let outcome = work(&mut client).await;
        client.node.kill().await;
        if !client.crashed {
            assert_one_writer(&site.database).await;
            return (outcomes, outcome);
        }
        outcomes.push(outcome);
    }
}

/// Lets parallel calls finish one by one, so that each try at the run makes the same commits in the same order.
async fn conduct(api: &Api, thread: &str, turns: &[Gate]) {
    for (finished, turn) in (1..).zip(turns) {
        eventually("a result is committed", async || {
            let response = api.request(Method::GET, &format!("/threads/{thread}/state")).send().await.ok()?;
            let values = response.json::<Value>().await.ok()?["values"].take();
            (values["messages"].is_array() && results(&values).len() >= finished).then_some(())
        })
        .await;
        turn.open();
    }
}

/// One that asks a new server again when the first has died.
struct Client<'a> {
    site: &'a Site,
    port: &'a Port,
    node: Node,
    crashed: bool,
}

impl Client<'_> {
    /// Says how many calls were left in doubt, and how many were sent again.
    async fn see_a_run_through(&mut self) -> (usize, usize) {
        let mock = &self.site.mock;
        let [plain, idempotent, inner, gated] = [(); 4].map(|()| unique());
        let (thread, note) = (self.node.thread().await, format!("/memories/{}", unique()));
        let (api, turns) = (self.node.api.clone(), [Gate::default(), mock.hold(&idempotent)]);
        let subagent = mock.script([record(&inner).held(&turns[0]), echo()]);
        let script = mock.script([
            record(&plain).and(send("put", &idempotent)).and(task("general-purpose", &subagent)),
            send("deploy", &gated),
            // After the calls that can be in doubt, since a quick read lets a store write share the reply's commit.
            write_file(&note, "<>").and(edit_file(&note, ">", "x>")),
            call("read_file", json!({ "file_path": note })),
            say("done"),
        ]);

        let runs = format!("/threads/{thread}/runs");
        let wait = format!("{runs}/wait");
        let (paused, ()) =
            tokio::join!(self.send(Method::POST, &wait, request(&script)), conduct(&api, &thread, &turns));
        assert_eq!(sent(mock, [&gated]), [0]);
        let approval = format!("/approvals/{}", text(&paused["__interrupt__"][0]["id"]));
        self.send(Method::POST, &format!("{approval}/resume"), json!({ "decisions": [{ "type": "approve" }] })).await;
        let resumed = text(&self.send(Method::GET, &approval, Value::Null).await["resumed_run_id"]);
        let values = self.send(Method::GET, &format!("{runs}/{resumed}/join"), Value::Null).await;

        let expected = "human ai tool tool tool ai tool ai tool tool ai tool ai";
        assert_eq!((kinds(&values).join(" "), answer(&values)), (expected.into(), "done".into()), "{values}");
        assert_eq!(values["messages"].as_array().unwrap()[..6], paused["messages"].as_array().unwrap()[..]);
        // The last commit can be read before the server reaches the crash point that follows it.
        assert_eq!(self.send(Method::GET, &runs, Value::Null).await.as_array().unwrap().len(), 2);
        let asked = self.send(Method::GET, &format!("/approvals?status=all&thread_id={thread}"), Value::Null).await;
        assert_eq!((asked.as_array().unwrap().len(), &asked[0]["status"]), (1, &json!("decided")));
        self.assert_timelines_account_for(&runs, &[&plain, &inner, &gated]).await;
        let results = results(&values);
        assert!(results[6].contains("<x>"), "the edit must be made once: {results:?}");
        let unrepeatable = [(plain, &results[0]), (inner, &results[2]), (gated, &results[3])];
        let in_doubt = unrepeatable.iter().filter(|(key, result)| !ran_at_most_once(mock, key, result)).count();
        (in_doubt, ran_under_one_key(mock, &idempotent, &results[1]) - 1)
    }

    /// A question, a client tool in a subagent, a timer, a callback and a kept approval. Says how many calls were
    /// left in doubt.
    async fn see_the_waits_through(&mut self) -> usize {
        let mock = &self.site.mock;
        let (thread, exported, gated) = (self.node.thread().await, unique(), unique());
        let script = mock.script([
            call("ask_user", json!({ "question": "Which?" })),
            delegated(mock, call("look", json!({}))),
            call("sleep", json!({ "seconds": 0 })),
            send("export", &exported),
            send("deploy", &gated),
        ]);
        let (runs, message) =
            (format!("/threads/{thread}/runs"), |text: &str| json!({ "assistant_id": "waiter", "input": user(text) }));

        self.send(Method::POST, &runs, message(&script)).await;
        self.pending(&thread, "question").await;
        self.send(Method::POST, &runs, message("blue")).await;
        let look = self.pending(&thread, "client_tool").await;
        self.send(Method::POST, &format!("/waits/{look}/resolve"), json!({ "result": "a page" })).await;
        let export = self.pending(&thread, "callback").await;
        let was_sent = sent(mock, [&exported]) == [1];
        if was_sent {
            self.send(Method::POST, &mock.callback_path(&exported), json!(7)).await;
        } else {
            self.site
                .database
                .execute(&format!("UPDATE approvals SET expires_at = 1 WHERE approval_id = '{export}'"))
                .await;
        }
        let approval = self.pending(&thread, "approval").await;
        self.send(Method::POST, &runs, message("any news?")).await;
        self.rested(&thread).await;
        assert_eq!(sent(mock, [&gated]), [0]);
        self.send(
            Method::POST,
            &format!("/approvals/{approval}/resume"),
            json!({ "decisions": [{ "type": "approve" }] }),
        )
        .await;

        let values = self.rested(&thread).await["values"].take();
        assert_eq!(kinds(&values).join(" "), format!("human {}human ai human ai", "ai tool ".repeat(5)), "{values}");
        let results = results(&values);
        assert!(results[..2] == ["blue", "a page"] && results[2].starts_with("The wait is over"), "{results:?}");
        assert!(if was_sent { results[3] == "7" } else { results[3].starts_with(UNKNOWN) }, "{results:?}");
        assert_eq!(sent(mock, [&exported]), [usize::from(was_sent)]);
        // Two messages, and one run for each wait.
        assert_eq!(self.send(Method::GET, &runs, Value::Null).await.as_array().unwrap().len(), 7);
        let waits = self.send(Method::GET, &format!("/waits?status=all&thread_id={thread}"), Value::Null).await;
        let statuses: Vec<_> = waits.as_array().unwrap().iter().map(|wait| text(&wait["status"])).collect();
        assert_eq!(
            statuses,
            ["resolved", "resolved", "resolved", if was_sent { "resolved" } else { "expired" }, "resolved"]
        );
        let [notice] = notices(&values).try_into().unwrap();
        usize::from(!ran_at_most_once(mock, &gated, result_in(&notice))) + usize::from(!was_sent)
    }

    /// Says how many calls were left in doubt.
    async fn see_a_program_through(&mut self) -> usize {
        let (mock, thread, prefix) = (&self.site.mock, self.node.thread().await, unique());
        let key = |name: &str| format!("{prefix}{name}");
        let subagent = mock.script([record(&key("inner")), echo()]);
        let code = PROGRAM.replace("PREFIX", &format!("'{prefix}'")).replace("SUBAGENT", &format!("'{subagent}'"));
        let script = mock.script([call("eval", json!({ "code": code })), echo()]);
        let runs = format!("/threads/{thread}/runs");
        self.send(Method::POST, &runs, json!({ "assistant_id": "programmer", "input": user(script) })).await;

        // The timer's run goes on with the other branch while the approval waits.
        let has_two_runs = async || self.send(Method::GET, &runs, Value::Null).await.get(1).map(drop);
        eventually("the timer has fired", has_two_runs).await;
        let approval = self.pending(&thread, "approval").await;
        let slept_before = mock.ledger(&key("slept")).len();
        assert_eq!(sent(mock, [&key("gated")]), [0]);
        let decision = json!({ "decisions": [{ "type": "approve" }] });
        self.send(Method::POST, &format!("/approvals/{approval}/resume"), decision).await;

        let values = self.rested(&thread).await["values"].take();
        assert_eq!(kinds(&values).join(" "), "human ai tool ai", "{values}");
        let outcome: Value = serde_json::from_str(&answer(&values)).unwrap_or_else(|_| panic!("{values}"));
        let (winner, result) = (text(&outcome["winner"]), |name: &str| text(&outcome["results"][name]));
        let loser = if winner == "race1" { "race2" } else { "race1" };
        assert_eq!(sent(mock, [&key(&format!("after {loser}")), &key("slept")]), [0, slept_before]);
        ran_under_one_key(mock, &key("put"), &result("put"));
        let asked = self.send(Method::GET, &format!("/approvals?status=all&thread_id={thread}"), Value::Null).await;
        assert_eq!(asked.as_array().unwrap().len(), 1);
        let unrepeatable = ["loop1", "loop2", "inner", "race1", "race2", &format!("after {winner}"), "gated", "slept"];
        unrepeatable.iter().filter(|name| !ran_at_most_once(mock, &key(name), &result(name))).count()
    }

    /// Nothing is left running, and each of these calls that has reached its tool is there once.
    async fn assert_timelines_account_for(&mut self, runs: &str, keys: &[&str]) {
        let mut shown = Vec::new();
        for run in self.send(Method::GET, runs, Value::Null).await.as_array().unwrap() {
            let run = format!("{runs}/{}", text(&run["run_id"]));
            let usage = self.send(Method::GET, &format!("{run}/usage"), Value::Null).await;
            for item in usage["timeline"].as_array().unwrap() {
                assert_ne!(item["status"], "running", "{usage}");
                if item["kind"] == "tool" && item["status"] != "stopped" {
                    let call = format!("{run}/calls/{}", text(&item["call_id"]));
                    shown.push(self.send(Method::GET, &call, Value::Null).await["args"]["key"].take());
                }
            }
        }
        for key in keys.iter().filter(|key| !self.site.mock.ledger(key).is_empty()) {
            assert_eq!(shown.iter().filter(|shown| shown == key).count(), 1, "{key} in {shown:?}");
        }
    }

    /// The id of the thread's wait of this kind, once its run has ended.
    async fn pending(&mut self, thread: &str, kind: &str) -> String {
        let path = format!("/waits?thread_id={thread}&kind={kind}");
        let wait =
            eventually(kind, async || self.send(Method::GET, &path, Value::Null).await.as_array_mut()?.pop()).await;
        self.rested(thread).await;
        text(&wait["wait_id"])
    }

    async fn rested(&mut self, thread: &str) -> Value {
        let path = format!("/threads/{thread}");
        let look = async || Some(self.send(Method::GET, &path, Value::Null).await).filter(|it| it["status"] != "busy");
        eventually("the thread has no run", look).await
    }

    async fn send(&mut self, method: Method, path: &str, body: Value) -> Value {
        let key = unique();
        loop {
            let request = self.node.request(method.clone(), path).header("idempotency-key", &key).json(&body);
            if let Ok(answer) = async { request.send().await?.json().await }.await {
                return answer;
            }
            assert!(!self.node.exited().await.success() && !self.crashed);
            lapse_leases(&self.site.database).await;
            (self.node, self.crashed) = (self.port.node(&mut self.site.command()).await, true);
        }
    }
}
