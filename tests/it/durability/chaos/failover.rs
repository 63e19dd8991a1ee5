//! Promotes a replica that has lagged, while clients keep diaries and run [errands](super::errand) through all the nodes.
//!
//! A failover loses acknowledged work, which the other clients would take for a fault. So these hold each
//! thread to less: it has only its own text, all that had reached the replica, and a workspace that fits its transcript.

use std::cell::RefCell;

use reqwest::Method;

use super::{
    errand::{Driver, Errand, WAITS},
    *,
};

const WRITERS: usize = 8;
const ERRANDS: usize = 12;

/// How many turns are taken before the replica stops, while it lags, and after it is promoted.
const TURNS: usize = 40;

/// What a failover has cost, none of which had reached the replica.
#[derive(Debug, Default)]
pub struct Losses {
    /// Those that a client was told had finished.
    pub turns: usize,
    pub waits_resolved_again: usize,
    pub calls_made_again: usize,
}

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

pub async fn promote_a_lagging_replica(cluster: &mut Cluster<'_>, rng: &mut Rng) -> Losses {
    let (diaries, balancer, mock) = (Diaries::default(), cluster.balancer, &cluster.site.mock);
    let writers: Vec<_> =
        Person::all().take(WRITERS).map(|person| diaries.write(person, balancer, mock, rng.fork())).collect();
    // Past a lease, every node looks dead on the replica.
    let least_lag = LEASE.mul_f64(2.0 * rng.f64());
    let takeovers_before = takeovers(&cluster.nodes);
    let failing = async {
        let (mut errands, ()) = tokio::join!(errands_under_way(balancer, mock, rng), diaries.after_more_turns());
        diaries.all.borrow_mut().iter_mut().for_each(|diary| diary.replicated = diary.turns.len());
        errands.iter_mut().for_each(Errand::note_what_is_replicated);
        // The other half stand still, so that the replica is sure to have their waits as pending.
        tokio::join!(cluster.postgres.replicate(), advance(&mut errands[..ERRANDS / 2]));
        tokio::join!(diaries.after_more_turns(), advance(&mut errands), sleep(least_lag));
        tokio::join!(cluster.postgres.fail_over(), advance(&mut errands));
        diaries.after_more_turns().await;
        diaries.done.set(true);
        join_all(errands.iter_mut().map(async |errand| while errand.advance().await {})).await;
        errands
    };
    let (_, errands) = tokio::join!(join_all(writers), failing);

    let active = async || cluster.site.database.number("SELECT count(*) FROM runs WHERE ending IS NULL").await;
    eventually("all runs have ended", async || (active().await == 0).then_some(())).await;
    assert_eq!(takeovers(&cluster.nodes), takeovers_before, "a node that is alive was taken for dead");
    // It has nothing in memory, so it shows what the database has.
    let (mut fresh, mut losses) = (cluster.site.node().await, Losses::default());
    let state_on_every_node = async |owner: Person, thread: &str| {
        let path = format!("/threads/{thread}/state");
        let read = async |node: &Node| node.with_header("x-api-key", &owner.key()).get(&path).await;
        let stored = read(&fresh).await;
        for node in &cluster.nodes {
            assert_eq!(read(node).await.body, stored.body, "a node's cache differs from the database");
        }
        stored
    };
    for diary in diaries.all.take() {
        let stored = state_on_every_node(diary.owner, &diary.thread).await;
        assert!(stored.status == 200 || stored.status == 404 && diary.replicated == 0, "{stored:?}");
        let kept = diary.check(&stored.body["values"]);
        losses.turns += diary.turns.iter().filter(|turn| !kept.contains(turn)).count();
    }
    for errand in errands {
        errand.check(&state_on_every_node(errand.owner, &errand.thread).await.body["values"], &mut losses);
    }
    fresh.terminate().await;
    losses
}

/// Each has come to one of its waits. The last is a program's first approval, which nothing else can resolve.
async fn errands_under_way<'a>(balancer: &Balancer, mock: &'a Mock, rng: &mut Rng) -> Vec<Errand<'a>> {
    let mut waits_to_pass: Vec<_> = (1..ERRANDS).map(|_| rng.usize(..WAITS)).collect();
    waits_to_pass.push(0);
    let drivers = [Driver::Model, Driver::Program].into_iter().cycle();
    join_all(Person::all().zip(drivers).zip(waits_to_pass).map(async |((owner, driver), to_pass)| {
        let mut errand = Errand::begin(driver, owner, balancer, mock).await;
        for _ in 0..to_pass {
            errand.advance().await;
        }
        errand.next_wait().await;
        errand
    }))
    .await
}

fn takeovers(nodes: &[Node]) -> usize {
    nodes.iter().map(|node| node.log().matches("a node has gone silent").count()).sum()
}

async fn advance(errands: &mut [Errand<'_>]) {
    join_all(errands.iter_mut().map(Errand::advance)).await;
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
