//! A run with several waits, which is under way while a replica lags and is promoted.
//!
//! It must still come to its end. Only a wait or a call that the replica never saw may come a second time.

use reqwest::Method;

use super::{failover::Losses, *};

/// How many waits an errand has, at the least.
pub const WAITS: usize = 3;

/// It gives each call's result or error, in the order of `ARGS`.
const PROGRAM: &str = "
    const [gated, plain, idempotent, last] = ARGS;
    const send = (tool, args) => tools[tool](args).catch((error) => error.message);
    const results = [await send('deploy', gated)];
    await tools.sleep({seconds: 1});
    results.push(...await Promise.all([send('record', plain), send('put', idempotent)]));
    [...results, await send('deploy', last)]
";

#[derive(Clone, Copy)]
pub enum Driver {
    Model,
    Program,
}

pub struct Errand<'a> {
    pub owner: Person,
    pub thread: String,
    driver: Driver,
    balancer: Balancer,
    mock: &'a Mock,
    /// The waits that it has seen resolved, once for each time.
    resolved: Vec<String>,
    /// The waits and the calls' keys that the replica is sure to have.
    replicated: HashSet<String>,
}

impl<'a> Errand<'a> {
    pub async fn begin(driver: Driver, owner: Person, balancer: &Balancer, mock: &'a Mock) -> Self {
        let (thread, balancer) = (uuid::Uuid::new_v4().to_string(), balancer.signed_in(owner));
        let errand = Self { owner, thread, driver, balancer, mock, resolved: Vec::new(), replicated: HashSet::new() };
        let args = errand.keys().map(|key| json!({ "key": key, "sleep_ms": 100 }));
        let (agent, mut steps) = match driver {
            Driver::Model => {
                let [gated, exported, ..] = args;
                let (question, timer) = (json!({ "question": "Which?" }), json!({ "seconds": 1 }));
                let calls = [("ask_user", question), ("deploy", gated), ("export", exported), ("sleep", timer)];
                ("waiter", Vec::from(calls.map(|(tool, args)| call(tool, args))))
            }
            Driver::Program => {
                let code = PROGRAM.replace("ARGS", &json!(args).to_string());
                ("programmer", vec![call("eval", json!({ "code": code }))])
            }
        };
        steps.push(say(&errand.thread));
        let body = with(request(&mock.script(steps)), json!({ "assistant_id": agent, "if_not_exists": "create" }));
        errand.balancer.succeed(Method::POST, &format!("/threads/{}/runs", errand.thread), &body).await;
        errand
    }

    /// Call this before the replica stops.
    pub fn note_what_is_replicated(&mut self) {
        let arrived = self.keys().into_iter().filter(|key| sent(self.mock, [key]) != [0]);
        self.replicated = arrived.chain(self.resolved.iter().cloned()).collect();
    }

    /// Gives the wait that holds it up next, or `None` at its end.
    pub async fn next_wait(&self) -> Option<Value> {
        eventually("an errand waits or ends", async || {
            let pending = self.balancer.get(&format!("/waits?status=pending&thread_id={}", self.thread)).await;
            if let Some(wait) = pending.get(0) {
                assert!(!self.replicated.contains(&text(&wait["wait_id"])), "{wait} was resolved on the replica");
                return Some(Some(wait.clone()));
            }
            let thread = self.balancer.get(&format!("/threads/{}", self.thread)).await;
            (thread["status"] == "idle" && answer(&thread["values"]) == self.thread).then_some(None)
        })
        .await
    }

    /// Resolves its next wait. False at its end.
    pub async fn advance(&mut self) -> bool {
        let Some(wait) = self.next_wait().await else { return false };
        let id = text(&wait["wait_id"]);
        // A failover may come at any point of this, and take the wait or its resolution away.
        let (status, ended) = eventually(&format!("this is over or lost: {wait}"), async || {
            self.offer_a_resolution(&text(&wait["kind"]), &id).await;
            let (status, wait) = self.balancer.call(Method::GET, &format!("/waits/{id}"), &Value::Null).await;
            (status == 404 || wait["status"] != "pending").then_some((status, wait))
        })
        .await;
        assert!(status == 404 || ended["status"] == "resolved", "{ended}");
        self.resolved.push(id);
        true
    }

    async fn offer_a_resolution(&self, kind: &str, id: &str) {
        let requests = match kind {
            "question" => vec![(format!("/waits/{id}/resolve"), json!({ "result": self.thread }))],
            "approval" => vec![(format!("/approvals/{id}/resume"), json!({ "decisions": [{ "type": "approve" }] }))],
            // A call that was made again has another URL, and only one of them is still good.
            "callback" => self.callback_paths().into_iter().map(|path| (path, json!(self.thread))).collect(),
            "timer" => Vec::new(),
            _ => panic!("no errand has a wait of kind `{kind}`"),
        };
        for (path, body) in requests {
            let (status, told) = self.balancer.call(Method::POST, &path, &body).await;
            assert!(status < 300 || [404, 409].contains(&status), "{path}: {status} {told}");
        }
    }

    /// Holds its final values to the ledger, and adds what came a second time to `losses`.
    pub fn check(&self, values: &Value, losses: &mut Losses) {
        let [gated, second, idempotent, last] = self.keys();
        let once_only = match self.driver {
            Driver::Model => {
                let [answered, deployed, exported, slept] = results(values).try_into().unwrap();
                assert!([&answered, &exported].iter().all(|result| result.contains(&self.thread)), "{values}");
                assert!(slept.starts_with("The wait is over"), "{values}");
                self.check_result(&gated, &deployed);
                vec![gated, second]
            }
            Driver::Program => {
                let [output] = results(values).try_into().unwrap();
                let results: [String; 4] = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{values}"));
                [&gated, &second, &idempotent, &last].iter().zip(&results).for_each(|(k, r)| self.check_result(k, r));
                assert!(!results[2].starts_with(UNKNOWN), "an idempotent call was left in doubt: {values}");
                vec![gated, second, last]
            }
        };
        for key in once_only {
            let ([times], most) = (sent(self.mock, [&key]), if self.replicated.contains(&key) { 1 } else { 2 });
            assert!(times <= most, "`{key}` ran {times} times");
            losses.calls_made_again += times.saturating_sub(1);
        }
        losses.waits_resolved_again += self.resolved.len() - HashSet::<&String>::from_iter(&self.resolved).len();
    }

    fn check_result(&self, key: &str, result: &str) {
        let has_run = result == format!("recorded {key}") && sent(self.mock, [key]) != [0];
        assert!(has_run || result.starts_with(UNKNOWN), "`{key}` gave {result}");
    }

    fn callback_paths(&self) -> Vec<String> {
        let [_, exported, ..] = self.keys();
        self.mock.callback_paths(&exported)
    }

    fn keys(&self) -> [String; 4] {
        [1, 2, 3, 4].map(|number| format!("{} {number}", self.thread))
    }
}
