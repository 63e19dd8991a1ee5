//! Promotes a replica that has lagged, while clients keep diaries through all the nodes.
//!
//! A failover loses acknowledged work, which the other clients would take for a fault. So these hold each
//! thread to less: it has only its own text, all that had reached the replica, and a workspace that fits its transcript.

use std::cell::RefCell;

use reqwest::Method;

use super::*;

const WRITERS: usize = 8;

/// How many turns are taken before the replica stops, while it lags, and after it is promoted.
const TURNS: usize = 40;

struct Diary {
    owner: Person,
    thread: String,
    /// The turns that a client was told had finished.
    turns: Vec<String>,
    /// How many of those had by the time that the replica stopped.
    replicated: usize,
}

#[derive(Default)]
struct Diaries {
    all: RefCell<Vec<Diary>>,
    turns: Cell<usize>,
    done: Cell<bool>,
}

/// Gives how many acknowledged turns were lost.
pub async fn promote_a_lagging_replica(cluster: &mut Cluster<'_>, rng: &mut Rng) -> usize {
    let (diaries, balancer, mock) = (Diaries::default(), cluster.balancer, &cluster.site.mock);
    let writers: Vec<_> =
        Person::all().take(WRITERS).map(|person| diaries.write(person, balancer, mock, rng.fork())).collect();
    let failing = async {
        diaries.after_more_turns().await;
        diaries.all.borrow_mut().iter_mut().for_each(|diary| diary.replicated = diary.turns.len());
        cluster.postgres.replicate().await;
        diaries.after_more_turns().await;
        cluster.postgres.fail_over().await;
        diaries.after_more_turns().await;
        diaries.done.set(true);
    };
    tokio::join!(join_all(writers), failing);

    let active = async || cluster.site.database.number("SELECT count(*) FROM runs WHERE ending IS NULL").await;
    eventually("all runs have ended", async || (active().await == 0).then_some(())).await;
    // It has nothing in memory, so it shows what the database has.
    let (mut fresh, mut lost) = (cluster.site.node().await, 0);
    for diary in diaries.all.take() {
        let path = format!("/threads/{}/state", diary.thread);
        let read = async |node: &Node| node.with_header("x-api-key", &diary.owner.key()).get(&path).await;
        let stored = read(&fresh).await;
        assert!(stored.status == 200 || stored.status == 404 && diary.replicated == 0, "{stored:?}");
        for node in &cluster.nodes {
            assert_eq!(read(node).await.body, stored.body, "a node's cache differs from the database");
        }
        let kept = diary.check(&stored.body["values"]);
        lost += diary.turns.iter().filter(|turn| !kept.contains(turn)).count();
    }
    fresh.terminate().await;
    lost
}

impl Diaries {
    async fn after_more_turns(&self) {
        let goal = self.turns.get() + TURNS;
        eventually("more turns are taken", async || (self.turns.get() >= goal).then_some(())).await;
    }

    /// Takes turns on old and new threads of its own, until the test is done.
    async fn write(&self, owner: Person, balancer: &Balancer, mock: &Mock, mut rng: Rng) {
        let (balancer, mut own) = (balancer.signed_in(owner), Vec::new());
        while !self.done.get() {
            if own.is_empty() || rng.bool() {
                own.push(self.all.borrow().len());
                let thread = uuid::Uuid::new_v4().to_string();
                self.all.borrow_mut().push(Diary { owner, thread, turns: Vec::new(), replicated: 0 });
            }
            let index = own[rng.usize(..own.len())];
            let thread = self.all.borrow()[index].thread.clone();
            let turn = format!("{thread} {}", unique());
            let step = |name| call("put", json!({ "key": format!("{turn} {name}"), "sleep_ms": 100 }));
            let (agent, script) = if index % 2 == 0 {
                ("worker", mock.script([step("a"), step("b"), say(&turn)]))
            } else {
                ("coder", mock.script([workspace::append(&format!("in {turn}")), say(&turn)]))
            };
            let body = with(request(&script), json!({ "assistant_id": agent, "if_not_exists": "create" }));
            let (status, values) = balancer.call(Method::POST, &format!("/threads/{thread}/runs/wait"), &body).await;
            assert!(status == 200 && [json!(null), json!("NotFoundError")].contains(&values["__error__"]["error"]));
            let diary = &mut self.all.borrow_mut()[index];
            if values["messages"].is_array() && diary.check(&values).contains(&turn) {
                diary.turns.push(turn);
                self.turns.update(|turns| turns + 1);
            }
        }
    }
}

impl Diary {
    /// Gives the turns that some values have.
    fn check(&self, values: &Value) -> Vec<String> {
        let messages = values["messages"].as_array().into_iter().flatten();
        let written = messages.filter(|message| message["type"] != "human").map(|message| text(&message["content"]));
        let written: Vec<_> = written.filter(|text| !text.is_empty() && !text.starts_with(UNKNOWN)).collect();
        workspace::checked_log(values);
        assert!(written.iter().all(|text| text.contains(&self.thread)), "{} has another's text: {values}", self.thread);
        let turns: Vec<_> = written.into_iter().filter(|text| text.starts_with(&self.thread)).collect();
        assert!(turns.starts_with(&self.turns[..self.replicated]), "{} lost what was replicated", self.thread);
        turns
    }
}
