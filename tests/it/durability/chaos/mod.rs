//! Three nodes under mixed runs, while nodes are killed, frozen and stopped and Postgres restarts.
//! Then replicas that have lagged are promoted under the same nodes.
//!
//! `CHAOS_RUNS`, `CHAOS_FAULTS` and `CHAOS_FAILOVERS` set the least that is done. `CHAOS_SEED` chooses the
//! faults and each client's work, though not how they interleave.

mod balancer;
mod client;
mod errand;
mod failover;
mod people;
mod workspace;

use std::{cell::Cell, time::Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use self::{
    balancer::Balancer,
    client::{Client, Tally},
    people::Person,
};
use super::{
    daemons::{Port, Postgres},
    *,
};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    /// Until the moment that it loses its runs.
    Freeze,
    /// Frozen for up to about a lease, so that it may or may not.
    Stall,
    Terminate,
    RestartPostgres,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_while_nodes_and_the_database_fail() {
    let (runs, faults, seed) = (setting("CHAOS_RUNS", 100), setting("CHAOS_FAULTS", 5), setting("CHAOS_SEED", 1));
    let Some(_sandbox) = needs("bwrap") else { return };
    let Some(mut postgres) = Postgres::create().await else { return };
    let site = Site::new(postgres.start().await, CONFIG).await;
    site.write("config/waiter.yaml", WAITER);
    site.write("config/programmer.yaml", PROGRAMMER);
    site.write("config/coder.yaml", workspace::CODER);
    site.write("config/auth.yaml", &people::auth());
    let ports = [(); 3].map(|()| Port::reserve());
    let nodes = join_all(ports.iter().enumerate().map(|(number, port)| start_node(&site, port, number))).await;
    let balancer = Balancer::new(nodes.iter().map(|node| node.api.clone()));
    let mut cluster = Cluster { site: &site, postgres: &mut postgres, balancer: &balancer, ports, nodes };
    let (mut rng, tally, calm, began) = (Rng::with_seed(seed), Tally::default(), Cell::new(false), Instant::now());

    let clients: Vec<_> =
        Person::all().map(|person| Client::new(person, &balancer, &site.mock, &tally, rng.fork())).collect();
    let working = join_all(clients.into_iter().map(async |mut client| {
        while !calm.get() || tally.runs.get() < runs {
            client.do_something().await;
        }
    }));
    let failing = async {
        let mut round = Vec::new();
        for number in 1..=faults {
            // Spread over the runs, so that a slow machine does as much between two faults as a fast one.
            while tally.runs.get() < number * runs / (faults + 1) {
                sleep(Duration::from_millis(20)).await;
            }
            if round.is_empty() {
                round = vec![Fault::Kill, Fault::Freeze, Fault::Stall, Fault::Terminate, Fault::RestartPostgres];
                rng.shuffle(&mut round);
            }
            let fault = round.pop().unwrap();
            println!("{:>6.0?}, {} runs: fault {number} is {fault:?}", began.elapsed(), tally.runs.get());
            cluster.suffer(fault, &mut rng).await;
            site.mock.forget_requests();
        }
        calm.set(true);
    };
    tokio::join!(working, failing);

    let count = async |which: &str| site.database.number(&format!("SELECT count(*) FROM runs WHERE {which}")).await;
    let (all, succeeded, moved) = (count("true").await, count("status = 'success'").await, count("attempt > 1").await);
    let interrupted = count("status = 'interrupted'").await;
    println!("seed {seed}, {faults} faults, {:.0?}", began.elapsed());
    println!("{all} runs: {succeeded} succeeded, {interrupted} were interrupted, {moved} had more than one attempt");
    tally.print();
    assert_eq!(all.cast_unsigned(), tally.runs.get(), "a request that is repeated must make one run");
    assert_eq!(count("ending IS NULL OR status = 'error'").await, 0);
    assert!(succeeded * 10 >= all * 7 && moved > 0, "too few runs succeeded, or no fault hit one");
    assert_one_writer(&site.database).await;

    for number in 1..=setting("CHAOS_FAILOVERS", 1) {
        let lost = failover::promote_a_lagging_replica(&mut cluster, &mut rng).await;
        println!("{:>6.0?}: failover {number} cost {lost:?}", began.elapsed());
        assert!(lost.turns > 0 && lost.waits_resolved_again > 0, "the replica did not lag");
    }
    assert_eq!(count("ending IS NULL OR status = 'error'").await, 0);
    assert_one_writer(&site.database).await;
}

async fn start_node(site: &Site, port: &Port, number: usize) -> Node {
    port.node(site.command().env("DISK", number.to_string())).await
}

async fn a_takeover(database: &Database) {
    let repeats =
        async || database.number("SELECT coalesce(sum(attempt - 1), 0)::bigint FROM runs WHERE attempt > 1").await;
    let before = repeats().await;
    while repeats().await == before {
        sleep(Duration::from_millis(50)).await;
    }
}

struct Cluster<'a> {
    site: &'a Site,
    postgres: &'a mut Postgres,
    balancer: &'a Balancer,
    ports: [Port; 3],
    nodes: Vec<Node>,
}

impl Cluster<'_> {
    async fn suffer(&mut self, fault: Fault, rng: &mut Rng) {
        let (victim, a_while) = (rng.usize(..self.nodes.len()), LEASE.mul_f64(rng.f64()));
        let node = &mut self.nodes[victim];
        match fault {
            Fault::Kill => {
                node.kill().await;
                *node = start_node(self.site, &self.ports[victim], victim).await;
            }
            Fault::Terminate => {
                assert!(node.terminate().await.success());
                *node = start_node(self.site, &self.ports[victim], victim).await;
            }
            Fault::Freeze | Fault::Stall => {
                node.signal(Signal::STOP);
                self.balancer.avoid(Some(victim));
                if matches!(fault, Fault::Freeze) {
                    // The fence matters most while the successor is still at work on the same runs.
                    sleep(LEASE * 2 / 3).await;
                    tokio::time::timeout(LEASE, a_takeover(&self.site.database)).await.ok();
                } else {
                    sleep(a_while + LEASE / 6).await;
                }
                node.signal(Signal::CONT);
                self.balancer.avoid(None);
            }
            Fault::RestartPostgres => {
                self.postgres.stop(if rng.bool() { Signal::INT } else { Signal::QUIT }).await;
                sleep(a_while / 2).await;
                self.postgres.start().await;
            }
        }
    }
}
