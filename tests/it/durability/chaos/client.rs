//! The work that clients give, and what each checks of it against the ledger and its streams.

use std::{cell::Cell, collections::HashMap};

use reqwest::Method;

use super::*;

/// A run may wait out several takeovers in a row.
const DEADLINE: Duration = Duration::from_secs(240);

/// Long enough for faults to catch replies and calls under way.
const WORD: Duration = Duration::from_millis(15);
const CALL_MS: u64 = 400;

/// It gives each call's result or error, in the order of `ARGS`. The approval makes it replay.
const PROGRAM: &str = "
    const [first, beside, idempotent, gated] = ARGS;
    const send = (tool, args) => tools[tool](args).catch((error) => error.message);
    const results = [await send('record', first)];
    results.push(...await Promise.all([send('record', beside), send('put', idempotent)]));
    [...results, await send('deploy', gated)]
";

#[derive(Default)]
pub struct Tally {
    pub runs: Cell<u64>,
    calls: Cell<u64>,
    calls_in_doubt: Cell<u64>,
    idempotent_calls_sent_again: Cell<u64>,
    approvals: Cell<u64>,
    other_waits: Cell<u64>,
    kept_calls: Cell<u64>,
    programs: Cell<u64>,
    commands: Cell<u64>,
    commands_undone: Cell<u64>,
    streams: Cell<u64>,
    rejoins: Cell<u64>,
}

impl Tally {
    pub fn print(&self) {
        let counts = [
            (&self.calls, "tool calls"),
            (&self.calls_in_doubt, "calls were reported as unknown"),
            (&self.idempotent_calls_sent_again, "idempotent calls were sent again"),
            (&self.approvals, "raced approvals"),
            (&self.other_waits, "other waits"),
            (&self.kept_calls, "kept calls"),
            (&self.programs, "programs"),
            (&self.commands, "workspace commands"),
            (&self.commands_undone, "commands were cut off"),
            (&self.streams, "streams"),
            (&self.rejoins, "rejoins"),
        ];
        for (count, what) in counts {
            println!("{:>6} {what}", count.get());
        }
    }
}

fn add(counter: &Cell<u64>, more: usize) {
    counter.update(|count| count + more as u64);
}

pub struct Client<'a> {
    person: Person,
    balancer: Balancer,
    colleague: Balancer,
    mock: &'a Mock,
    tally: &'a Tally,
    rng: Rng,
    threads: u64,
}

impl<'a> Client<'a> {
    pub fn new(person: Person, balancer: &Balancer, mock: &'a Mock, tally: &'a Tally, rng: Rng) -> Self {
        let (balancer, colleague) = (balancer.signed_in(person), balancer.signed_in(person.colleague()));
        Self { person, balancer, colleague, mock, tally, rng, threads: 0 }
    }

    pub async fn do_something(&mut self) {
        self.threads += 1;
        let (thread, kind) = (format!("/threads/{}", self.person.thread_id(self.threads)), self.rng.u8(..15));
        let work = async {
            match kind {
                0..3 => self.chat(&thread).await,
                3..6 => self.use_tools(&thread).await,
                6..8 => self.race_to_decide(&thread).await,
                8 => self.crowd_a_thread(&thread).await,
                9 => self.cancel(&thread).await,
                10 => self.race_to_answer(&thread).await,
                11 => self.sleep_and_export(&thread).await,
                12 => self.pass_a_call_by(&thread).await,
                13 => self.run_a_program(&thread).await,
                _ => self.write_in_a_workspace(&thread).await,
            }
            assert_eq!(self.colleague.call(Method::GET, &thread, &Value::Null).await.0, 404);
        };
        assert!(tokio::time::timeout(DEADLINE, work).await.is_ok(), "work of kind {kind} on {thread} never ended");
    }

    async fn chat(&mut self, thread: &str) {
        let words = self.rng.usize(5..30);
        let values = self.follow(thread, &self.mock.script([tokens(words).paced(WORD)])).await;
        assert_eq!(texts(&values)[1..], [numbered(words)]);
    }

    async fn use_tools(&mut self, thread: &str) {
        let [plain, idempotent, inner] = [(); 3].map(|()| unique());
        let subagent = delegated(self.mock, self.slow("record", &inner));
        let reply = self.slow("record", &plain).and(self.slow("put", &idempotent)).and(subagent);
        let values = self.follow(thread, &self.mock.script([reply, tokens(3).paced(WORD)])).await;

        assert_eq!(kinds(&values).join(" "), "human ai tool tool tool ai");
        let results = results(&values);
        self.audit(&plain, &results[0]);
        self.audit_idempotent(&idempotent, &results[1]);
        self.audit(&inner, &results[2]);
    }

    async fn race_to_decide(&mut self, thread: &str) {
        let key = unique();
        let gated = self.slow("deploy", &key);
        let gated = if self.rng.bool() { delegated(self.mock, gated) } else { gated };
        let paused = self.follow(thread, &self.mock.script([gated])).await;
        assert_eq!(sent(self.mock, [&key]), [0], "a gated call ran before any decision");

        let approval = format!("/approvals/{}", text(&paused["__interrupt__"][0]["id"]));
        let answers = join_all(["approve", "reject", "approve"].map(async |decision| {
            let decisions = json!({ "decisions": [{ "type": decision }] });
            self.balancer.call(Method::POST, &format!("{approval}/resume"), &decisions).await
        }));
        let (won, lost): (Vec<_>, Vec<_>) = answers.await.into_iter().partition(|(status, _)| *status == 200);
        let decided = self.balancer.get(&approval).await;
        // The winner may have lost its answer, and been refused when it asked again.
        assert!(won.len() <= 1 && won.iter().all(|(_, told)| *told == decided), "{won:?}");
        assert!(lost.iter().all(|(status, _)| *status == 409), "{lost:?}");

        let [result] = results(&self.join(thread, &text(&decided["resumed_run_id"])).await).try_into().unwrap();
        add(&self.tally.approvals, 1);
        if decided["decisions"][0]["type"] == "approve" {
            self.audit(&key, &result);
        } else {
            assert!(result.starts_with("A person refused") && sent(self.mock, [&key]) == [0], "{result}");
        }
    }

    async fn race_to_answer(&mut self, thread: &str) {
        let asking = call(if self.rng.bool() { "ask_user" } else { "look" }, json!({ "question": "Which?" }));
        let asking = if self.rng.bool() { delegated(self.mock, asking) } else { asking };
        let wait = wait_in(&self.tell("waiter", thread, &self.mock.script([asking, say("done")])).await);
        let (path, offered) = (format!("{wait}/resolve"), ["red", "green", "blue"]);
        let answers =
            offered.map(async |answer| self.balancer.call(Method::POST, &path, &json!({ "result": answer })).await.0);
        let statuses = join_all(answers).await;

        let [result] = results(&self.resumed(thread, &wait).await).try_into().unwrap();
        assert!(offered.contains(&&*result));
        // The winner may have lost its answer, and been refused when it asked again.
        let is_true = |(answer, status): (&&str, &u16)| *status == 409 || *status == 200 && *answer == result;
        assert!(offered.iter().zip(&statuses).all(is_true), "{result} after {statuses:?}");
        add(&self.tally.other_waits, 1);
    }

    async fn sleep_and_export(&mut self, thread: &str) {
        let key = unique();
        let script =
            self.mock.script([call("sleep", json!({ "seconds": 0.3 })), self.slow("export", &key), say("done")]);
        let timer = wait_in(&self.tell("waiter", thread, &script).await);
        let callback = wait_in(&self.resumed(thread, &timer).await);
        // A node that died between the call's start and its sending leaves it to the timeout.
        if sent(self.mock, [&key]) != [0] {
            self.balancer.call(Method::POST, &self.mock.callback_path(&key), &json!(7)).await;
        }
        let [slept, exported] = results(&self.resumed(thread, &callback).await).try_into().unwrap();
        let is_known = self.balancer.get(&callback).await["status"] == "resolved";
        assert!(slept.starts_with("The wait is over") && sent(self.mock, [&key]) <= [1]);
        assert!(if is_known { exported == "7" } else { exported.starts_with(UNKNOWN) }, "{exported}");
        add(&self.tally.other_waits, 2);
    }

    async fn pass_a_call_by(&mut self, thread: &str) {
        let key = unique();
        let gated = self.slow("deploy", &key);
        let wait = wait_in(&self.tell("waiter", thread, &self.mock.script([gated])).await);
        // The decision races with the message, so its call is kept or not.
        let deciding = async {
            sleep(Duration::from_millis(self.rng.clone().u64(..100))).await;
            self.approve(&wait).await;
        };
        tokio::join!(self.tell("waiter", thread, "any news?"), deciding);
        self.resumed(thread, &wait).await;

        let values = self.balancer.get(thread).await["values"].take();
        let ([in_place], notices) = (<[String; 1]>::try_from(results(&values)).unwrap(), notices(&values));
        assert_eq!(notices.len(), usize::from(in_place.contains("still waiting")), "{values}");
        self.audit(&key, notices.first().map_or(&in_place, |notice| result_in(notice)));
        add(&self.tally.kept_calls, notices.len());
    }

    async fn run_a_program(&mut self, thread: &str) {
        let keys = [(); 4].map(|()| unique());
        let args = json!(keys.each_ref().map(|key| self.slow_args(key)));
        let program = call("eval", json!({ "code": PROGRAM.replace("ARGS", &args.to_string()) }));
        let wait = wait_in(&self.tell("programmer", thread, &self.mock.script([program, echo()])).await);
        let [first, beside, idempotent, gated] = keys;
        assert_eq!(sent(self.mock, [&gated]), [0], "a gated call ran before any decision");

        self.approve(&wait).await;
        let values = self.resumed(thread, &wait).await;
        let results: [String; 4] = serde_json::from_str(&answer(&values)).unwrap_or_else(|_| panic!("{values}"));
        self.audit(&first, &results[0]);
        self.audit(&beside, &results[1]);
        self.audit_idempotent(&idempotent, &results[2]);
        self.audit(&gated, &results[3]);
        add(&self.tally.programs, 1);
    }

    async fn write_in_a_workspace(&mut self, thread: &str) {
        const TURNS: usize = 3;
        let mut values = Value::Null;
        for _ in 0..TURNS {
            values = self.tell("coder", thread, &self.mock.script([workspace::append(&unique()), say("done")])).await;
        }
        assert_eq!(results(&values).len(), TURNS);
        let log = workspace::checked_log(&values);
        let (status, stored) = self.balancer.call(Method::GET, &format!("{thread}/files/log"), &Value::Null).await;
        assert!(if log.is_empty() { status == 404 } else { text(&stored).lines().eq(&log) }, "{stored} in {values}");
        add(&self.tally.commands, TURNS);
        add(&self.tally.commands_undone, TURNS - log.len());
    }

    async fn approve(&self, wait: &str) {
        let resume = wait.replace("/waits", "/approvals") + "/resume";
        self.balancer.call(Method::POST, &resume, &json!({ "decisions": [{ "type": "approve" }] })).await;
    }

    async fn tell(&self, agent: &str, thread: &str, message: &str) -> Value {
        self.join(thread, &self.begin(agent, thread, message).await).await
    }

    /// The result of the run that a wait's resolution starts.
    async fn resumed(&self, thread: &str, wait: &str) -> Value {
        loop {
            match self.balancer.get(wait).await["resumed_run_id"].as_str() {
                Some(run) => return self.join(thread, run).await,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn crowd_a_thread(&mut self, thread: &str) {
        let keys = [(); 3].map(|()| unique());
        let scripts = keys.each_ref().map(|key| self.mock.script([self.slow("record", key), say(key)]));
        join_all(scripts.iter().map(|script| self.tell("worker", thread, script))).await;

        let said = texts(&self.balancer.get(thread).await["values"]);
        assert_eq!(said.len(), 12);
        for (script, key) in scripts.iter().zip(&keys) {
            let turn = said.chunks(4).find(|turn| turn[0] == *script).unwrap();
            assert_eq!(turn[3], *key);
            self.audit(key, &turn[2]);
        }
    }

    async fn cancel(&mut self, thread: &str) {
        let key = unique();
        let script = self.mock.script([self.slow("record", &key), tokens(30).paced(WORD)]);
        let run = self.begin("worker", thread, &script).await;
        sleep(Duration::from_millis(self.rng.u64(..2 * CALL_MS))).await;
        self.balancer.call(Method::POST, &format!("{thread}/runs/{run}/cancel"), &json!({})).await;
        self.join(thread, &run).await;

        // The mock refuses a history in which a call has no result.
        let values = self.tell("worker", thread, "again").await;
        assert_eq!(answer(&values), "ok");
        let [times] = sent(self.mock, [&key]);
        match results(&values).pop().filter(|result| !result.starts_with("This call did not run")) {
            Some(result) if result.starts_with("This call did not finish") => assert!(times <= 1),
            Some(result) => self.audit(&key, &result),
            None => assert_eq!(times, 0),
        }
    }

    fn slow(&mut self, tool: &str, key: &str) -> Step {
        call(tool, self.slow_args(key))
    }

    fn slow_args(&mut self, key: &str) -> Value {
        json!({ "key": key, "sleep_ms": self.rng.u64(CALL_MS / 2..CALL_MS) })
    }

    fn audit_idempotent(&self, key: &str, result: &str) {
        add(&self.tally.calls, 1);
        add(&self.tally.idempotent_calls_sent_again, ran_under_one_key(self.mock, key, result) - 1);
    }

    fn audit(&self, key: &str, result: &str) {
        add(&self.tally.calls, 1);
        add(&self.tally.calls_in_doubt, usize::from(!ran_at_most_once(self.mock, key, result)));
    }

    async fn begin(&self, agent: &str, thread: &str, message: &str) -> String {
        let request = with(creating(message), json!({ "assistant_id": agent }));
        text(&self.balancer.succeed(Method::POST, &format!("{thread}/runs"), &request).await["run_id"])
    }

    /// Each run is joined once.
    async fn join(&self, thread: &str, run: &str) -> Value {
        let values = self.balancer.get(&format!("{thread}/runs/{run}/join")).await;
        add(&self.tally.runs, 1);
        values
    }

    /// Streams a run, rejoining until it has seen the state that the run left, and gives that.
    async fn follow(&self, thread: &str, script: &str) -> Value {
        let modes = json!({ "stream_mode": ["messages-tuple", "values"], "stream_resumable": true });
        let (body, key, path) = (with(creating(script), modes), unique(), format!("{thread}/runs/stream"));
        let start = |api: &Api| api.request(Method::POST, &path).header("idempotency-key", &key).json(&body);
        let stream = Events::of(self.balancer.send(start).await).await;
        let (run, mut frames) = (stream.run_id(), stream.all().await);
        let reading = async {
            let path = format!("{thread}/runs/{run}/stream");
            while !payloads(&frames, "values").last().is_some_and(|values| is_final(values)) {
                let rejoin = |api: &Api| api.request(Method::GET, &path).header("last-event-id", last_id(&frames));
                let rest = Events::of(self.balancer.send(rejoin).await).await.all().await;
                assert!(rest.iter().all(|frame| !["gap", "error"].contains(&&*frame.event)), "{rest:?}");
                frames.extend(rest);
                add(&self.tally.rejoins, 1);
                sleep(Duration::from_millis(50)).await;
            }
        };
        let (values, ()) = tokio::join!(self.join(thread, &run), reading);
        assert_stream_was_true(&frames, &values);
        add(&self.tally.streams, 1);
        values
    }
}

/// The path of the wait that a run has ended with.
fn wait_in(result: &Value) -> String {
    format!("/waits/{}", text(&result["__interrupt__"][0]["id"]))
}

fn creating(script: &str) -> Value {
    with(request(script), json!({ "if_not_exists": "create", "multitask_strategy": "enqueue" }))
}

/// Whether it shows a pause, or a reply that calls nothing.
fn is_final(values: &Value) -> bool {
    let last = values["messages"].as_array().and_then(|messages| messages.last());
    values.get("__interrupt__").is_some() || last.is_some_and(|last| last["tool_calls"] == json!([]))
}

/// Nothing came twice or out of order, and all that was shown as finished is in the thread.
fn assert_stream_was_true(frames: &[Frame], values: &Value) {
    let ids: Vec<u64> = frames.iter().filter_map(|frame| frame.id.as_ref()).map(|id| id.parse().unwrap()).collect();
    assert!(ids.is_sorted_by(|a, b| a < b) && payloads(frames, "gap").is_empty(), "{frames:?}");
    let kept: HashMap<_, _> = each(values, "id").into_iter().zip(texts(values)).collect();
    let shown = payloads(frames, "values").into_iter().filter_map(|values| values["messages"].as_array()).flatten();
    let results = payloads(frames, "messages").into_iter().map(|data| &data[0]).filter(|it| it["type"] == "tool");
    for message in shown.chain(results) {
        assert_eq!(kept.get(&text(&message["id"])), Some(&text(&message["content"])), "{message} was lost");
    }
    for (id, whole) in kept.iter().filter(|(_, text)| text.starts_with("t0 ")) {
        let streamed: String = frames.iter().filter(|it| it.data[0]["id"] == **id).filter_map(Frame::token).collect();
        // A node can die with a reply committed and its last tokens not yet stored.
        assert!(if attempts(frames) == [1] { *whole == streamed } else { whole.starts_with(&streamed) }, "{frames:?}");
    }
}
