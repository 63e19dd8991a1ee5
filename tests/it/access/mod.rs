//! Credentials, roles, secrets and limits, with requests made by named people.

mod agents;
mod announcing;
mod audit;
mod connections;
mod credentials;
mod crons;
mod doors;
mod erasure;
mod inbox;
mod jwt;
mod limits;
mod parent_graphs;
mod quotas;
mod roles;
mod routes;
mod secrets;
mod sign_ins;
mod tenants;
mod waits;

use reqwest::Method;

use crate::support::*;

/// Each one's roles and groups.
const PEOPLE: [(&str, &str, &str); 7] = [
    ("alice", "user", "staff"),
    ("mallory", "user", ""),
    ("bob", "approver", "finance"),
    ("carol", "approver", ""),
    ("dana", "user, approver", "finance"),
    ("root", "admin", ""),
    ("cfo", "admin", "finance"),
];

/// `payer` needs someone else from finance for `record`, and `private` is for staff.
const OFFICE: &str = "
tools:
  wire:
    description: Like `record`, but a person decides whether it is sent again.
    parameters: {type: object, properties: {key: {type: string}}}
    http: {url: '${MOCK_URL}/tools/record'}
    on_unknown: ask
agents:
  basic: {model: 'mock:plain', tools: [record]}
  guarded: {model: 'mock:plain', tools: [record], interrupt_on: {record: true}}
  private: {model: 'mock:plain'}
  payer:
    model: 'mock:plain'
    tools: [record, blob]
    interrupt_on:
      record: {approvers: ['group:finance'], self_approval: false}
      blob: {approvers: [carol]}
  lenient: {model: 'mock:plain', tools: [record], interrupt_on: {record: {allow_for_thread: true}}}
  trusting: {model: 'mock:plain', tools: [record], interrupt_on: {record: {approvers: [bob], allow_for_thread: true}}}
  hasty: {model: 'mock:plain', tools: [record], interrupt_on: {record: {approvers: [bob], timeout: 0.1}}}
  careful: {model: 'mock:plain', tools: [wire], interrupt_on: {wire: {approvers: [bob]}}}
  boss:
    model: 'mock:plain'
    async_subagents: [{name: clerk, description: Pays., graph_id: payer, notify_parent: false}]
";

const SECRET_KEY: &str = "0123456789abcdef0123456789abcdef";

fn key_of(name: &str) -> String {
    format!("the-key-of-{name}")
}

/// A site on which each of [`PEOPLE`] has a key.
pub async fn site_with_keys(engine: Engine, yaml: &str) -> Site {
    site_with(engine, yaml, &keys_of_people("", "null")).await
}

/// The same in `acme`, and again as `globex-NAME` in `globex` and as `staff-NAME` with no tenant.
/// Each of the three also has a service, `backend`.
pub async fn site_with_tenants(engine: Engine, yaml: &str) -> Site {
    let keys = [("", "acme"), ("globex-", "globex"), ("staff-", "null")].map(|(prefix, tenant)| {
        [keys_of_people(prefix, tenant), key_entry(prefix, tenant, ("backend", "service", "finance"))].concat()
    });
    site_with(engine, yaml, &keys.concat()).await
}

fn keys_of_people(prefix: &str, tenant: &str) -> String {
    PEOPLE.map(|person| key_entry(prefix, tenant, person)).concat()
}

fn key_entry(prefix: &str, tenant: &str, (name, roles, groups): (&str, &str, &str)) -> String {
    let digest = key_digest(&key_of(&format!("{prefix}{name}")));
    format!("    - {{identity: {name}, tenant: {tenant}, digest: '{digest}', roles: [{roles}], groups: [{groups}]}}\n")
}

async fn site_with(engine: Engine, yaml: &str, keys: &str) -> Site {
    let agents = if yaml.contains("private:") { "  agents: {private: ['group:staff']}\n" } else { "" };
    let mut site = Site::new(engine, yaml).await;
    site.write("config/auth.yaml", &format!("auth:\n{agents}  keys:\n{keys}"));
    site.env.push(("HARNESSD_SECRET_KEY".into(), SECRET_KEY.into()));
    site
}

async fn office(engine: Engine) -> Rig {
    Rig::on(site_with_keys(engine, OFFICE).await).await
}

impl Api {
    pub fn by(&self, name: &str) -> Self {
        self.with_header("x-api-key", &key_of(name))
    }
}

/// What a server says as it refuses to start.
async fn refusal_to_start(site: &Site) -> String {
    let ran =
        with_timeout("an exit", site.command().args(["serve", "--listen", "127.0.0.1:0"]).output()).await.unwrap();
    assert!(!ran.status.success());
    String::from_utf8(ran.stderr).unwrap()
}

fn approve() -> Value {
    json!([{ "type": "approve" }])
}

/// A thread on which an agent has asked about `record` with this key, and the approval.
async fn paused(rig: &Rig, who: &Api, agent: &str, key: &str) -> (String, Value) {
    let thread = who.thread().await;
    who.ask(&thread, agent, &rig.mock.script([record(key), say("done")])).await;
    let approval = who.approval(&thread).await;
    (thread, approval)
}
