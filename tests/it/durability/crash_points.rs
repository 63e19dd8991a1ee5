//! A run with parallel tools, a store write, a subagent and an approval, killed at each side of each commit.

use reqwest::Method;

use super::{daemons::Port, *};

on_both_databases!(a_run_survives_a_crash_before_and_after_each_commit);

async fn a_run_survives_a_crash_before_and_after_each_commit(engine: Engine) {
    let (site, port) = (Site::new(engine, CONFIG).await, Port::reserve());
    let (mut points, mut in_doubt, mut resent) = (0, 0, 0);
    loop {
        println!("crash point {}", points + 1);
        let node = port.node(site.command().env("HARNESSD_CRASH_AT", (points + 1).to_string())).await;
        let mut client = Client { site: &site, port: &port, node, crashed: false };
        let outcome = client.see_a_run_through().await;
        client.node.kill().await;
        if !client.crashed {
            assert_eq!(outcome, (0, 0), "without a crash, nothing is in doubt or sent again");
            break;
        }
        (points, in_doubt, resent) = (points + 1, in_doubt + outcome.0, resent + outcome.1);
    }
    println!("{points} crash points, {in_doubt} calls in doubt, {resent} sent again");
    assert!(points >= 20 && in_doubt >= 6 && resent >= 1, "the crashes missed their marks");
    assert_one_writer(&site.database).await;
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
        let results = results(&values);
        assert!(results[6].contains("<x>"), "the edit must be made once: {results:?}");
        let unrepeatable = [(plain, &results[0]), (inner, &results[2]), (gated, &results[3])];
        let in_doubt = unrepeatable.iter().filter(|(key, result)| !ran_at_most_once(mock, key, result)).count();
        (in_doubt, ran_under_one_key(mock, &idempotent, &results[1]) - 1)
    }

    async fn send(&mut self, method: Method, path: &str, body: Value) -> Value {
        loop {
            let request = self.node.request(method.clone(), path).header("idempotency-key", path).json(&body);
            if let Ok(answer) = async { request.send().await?.json().await }.await {
                return answer;
            }
            assert!(!self.node.exited().await.success() && !self.crashed);
            lapse_leases(&self.site.database).await;
            (self.node, self.crashed) = (self.port.node(&mut self.site.command()).await, true);
        }
    }
}
