//! Every route of the table, tried by everyone. The table is read from `/openapi.json`, which is made from it.

use super::*;

on_both_databases!(
    every_route_keeps_to_its_callers,
    every_route_keeps_to_its_callers_within_a_tenant,
    no_route_leads_from_one_tenant_to_another
);

/// A route is closed unless it is listed here, whatever the table says.
const PUBLIC: [&str; 12] = [
    "/sso",
    "/sso/token",
    "/.well-known/oauth-protected-resource/mcp",
    "/",
    "/signed-in",
    "/callbacks/{token}",
    "/console/{folder}/{file}",
    "/ok",
    "/ready",
    "/openapi.json",
    "/docs",
    "/docs/{file}",
];
const FOR_ADMINS: [&str; 3] = ["/metrics", "/audit", "/users/{identity}"];

/// The only routes, apart from a `GET`, that someone who is just an approver may call.
const POSTS_FOR_APPROVERS: [&str; 10] = [
    "/threads/search",
    "/threads/count",
    "/threads/{thread_id}/state/checkpoint",
    "/threads/{thread_id}/history",
    "/threads/{thread_id}/stream/events",
    "/approvals/{approval_id}/resume",
    "/assistants/search",
    "/assistants/count",
    "/assistants/{assistant_id}/versions",
    "/stream-tokens",
];

/// These answer 200 for a thread that does not exist, so they do for someone else's.
const NEVER_404: [&str; 2] = ["/threads/{thread_id}/commands", "/threads/{thread_id}/stream/events"];

const PRIVATE: &str = "what-only-alice-knows";

/// One of everything, owned by alice.
struct Belongings {
    thread: String,
    run: String,
    call: String,
    checkpoint: String,
    approval: String,
    assistant: String,
    cron: String,
}

impl Belongings {
    async fn new(rig: &Rig) -> Self {
        let (alice, marked) = (rig.by("alice"), json!({ "note": PRIVATE }));
        let thread = text(&alice.post("/threads", json!({ "metadata": marked })).await.ok()["thread_id"]);
        let mut input = user(rig.mock.script([record(PRIVATE), say("done")]));
        input["files"] = json!({ "/note": PRIVATE });
        alice.wait(&thread, json!({ "assistant_id": "payer", "input": input })).await;
        let approval = alice.approval(&thread).await;
        let assistant = alice.post("/assistants", json!({ "graph_id": "basic", "metadata": marked })).await.ok();
        let cron = json!({ "assistant_id": "basic", "schedule": "0 0 1 1 *", "enabled": false, "metadata": marked });
        let item = json!({ "namespace": ["notes"], "key": "k", "value": marked });
        alice.send(Method::PUT, "/store/items", item).await.ok();
        let run = text(&approval["run_id"]);
        Self {
            call: text(&alice.usage(&thread, &run).await["timeline"][0]["call_id"]),
            run,
            checkpoint: text(&alice.state(&thread).await["checkpoint"]["checkpoint_id"]),
            approval: text(&approval["approval_id"]),
            assistant: text(&assistant["assistant_id"]),
            cron: text(&alice.post("/runs/crons", cron).await.ok()["cron_id"]),
            thread,
        }
    }

    /// Gives someone of another tenant a thread and an assistant with the same ids, unless they have them.
    async fn make_twins(&self, other: &Api) {
        other.post("/threads", json!({ "thread_id": self.thread, "if_exists": "do_nothing" })).await.ok();
        let assistant = json!({ "assistant_id": self.assistant, "graph_id": "basic", "if_exists": "do_nothing" });
        other.post("/assistants", assistant).await.ok();
    }

    /// All of it, as alice sees it.
    async fn snapshot(&self, rig: &Rig) -> Vec<Value> {
        let mut seen = Vec::new();
        for template in [
            "/threads/{thread_id}",
            "/threads/{thread_id}/runs",
            "/threads/{thread_id}/history",
            "/approvals/{approval_id}",
            "/assistants/{assistant_id}",
            "/runs/crons/{cron_id}",
            "/store/items",
        ] {
            seen.push(rig.by("alice").get(&self.path(template)).await.ok());
        }
        seen
    }

    fn path(&self, template: &str) -> String {
        let parts = template.split('/').map(|part| match part {
            "{thread_id}" => &self.thread,
            "{run_id}" => &self.run,
            "{call_id}" => &self.call,
            "{checkpoint_id}" => &self.checkpoint,
            "{approval_id}" | "{wait_id}" | "{token}" => &self.approval,
            "{assistant_id}" => &self.assistant,
            "{cron_id}" => &self.cron,
            "{identity}" => "alice",
            "{path}" => "note",
            "{name}" => "private",
            "{folder}" => "api",
            "{namespace}" => "tools",
            "{file}" if template.starts_with("/console") => "client.js",
            "{file}" => "index.html",
            unknown if unknown.starts_with('{') => panic!("give `Belongings` something for {unknown} in {template}"),
            literal => literal,
        });
        parts.collect::<Vec<&str>>().join("/") + if template == "/store/items" { "?namespace=notes&key=k" } else { "" }
    }

    /// One that the route accepts. Unknown fields are ignored, so most routes can share one.
    fn body(&self, template: &str) -> Value {
        let run = json!({ "assistant_id": "basic", "input": user("hi") });
        match template {
            "/runs/batch" => json!([run]),
            "/runs/cancel" => json!({ "thread_id": self.thread, "run_ids": [self.run] }),
            "/mcp" => json!({ "id": 1, "method": "tools/call", "params": {
                "name": "basic", "arguments": { "thread_id": self.thread },
            } }),
            "/agui/{assistant_id}" => json!({ "threadId": self.thread, "runId": "r", "messages": [] }),
            "/v1/chat/completions" => json!({ "model": "basic", "messages": [
                { "role": "assistant", "content": format!("(wait {})", self.approval) }, { "role": "user", "content": "hi" },
            ] }),
            "/a2a/{assistant_id}" => json!({ "id": 1, "method": "SendMessage", "params": {
                "message": { "messageId": unique(), "contextId": self.thread, "parts": [{ "text": "hi" }] },
            } }),
            "/assistants" | "/assistants/{assistant_id}" => json!({ "graph_id": "basic" }),
            _ if template.starts_with("/store") => json!({ "namespace": ["notes"], "key": "k", "value": {} }),
            _ if template.ends_with("/search") || template.ends_with("/count") => json!({}),
            _ => json!({
                "assistant_id": "basic", "input": run["input"], "metadata": {}, "schedule": "0 0 1 1 *", "enabled": false,
                "thread_ids": [self.thread], "checkpoint": {}, "values": {}, "version": 1, "result": 1, "decisions": approve(),
                "id": 1, "method": "run.start", "params": run, "channels": ["values"], "path": "/approvals/stream", "score": 1,
            }),
        }
    }

    /// The status, and the body unless it is a stream.
    async fn try_as(&self, who: &Api, (method, template): &(Method, String)) -> (u16, String) {
        let request = who.request(method.clone(), &self.path(template));
        let request = if method == Method::GET { request } else { request.json(&self.body(template)) };
        let reply = request.send().await.unwrap();
        let streams = reply.headers().get("content-type").is_some_and(|kind| kind == "text/event-stream");
        (reply.status().as_u16(), if streams { String::new() } else { reply.text().await.unwrap() })
    }
}

async fn all_routes(rig: &Rig) -> Vec<(Method, String)> {
    let mut routes = Vec::new();
    for (template, operations) in rig.get("/openapi.json").await.ok()["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        routes.extend(methods.map(|method| (method.to_uppercase().parse::<Method>().unwrap(), template.clone())));
    }
    assert!(routes.len() > 60, "{routes:?}");
    // It erases alice.
    routes.sort_by_key(|(_, template)| template == "/users/{identity}");
    routes
}

async fn every_route_keeps_to_its_callers(engine: Engine) {
    walk(office(engine).await).await;
}

async fn every_route_keeps_to_its_callers_within_a_tenant(engine: Engine) {
    walk(Rig::on(site_with_tenants(engine, OFFICE).await).await).await;
}

/// Globex has the same identities, roles and groups as acme. At first it lacks alice's ids, and then it has them too.
async fn no_route_leads_from_one_tenant_to_another(engine: Engine) {
    let rig = Rig::on(site_with_tenants(engine, OFFICE).await).await;
    let hers = Belongings::new(&rig).await;
    let before = hers.snapshot(&rig).await;
    // So that the audit record has something of hers.
    let (_, refused) = paused(&rig, &rig.by("alice"), "payer", PRIVATE).await;
    rig.by("bob").try_decide(&refused, json!([{ "type": "reject" }])).await.ok();
    let mut strangers = Vec::from(PEOPLE.map(|(name, ..)| (name, rig.by(&format!("globex-{name}")))));
    strangers.push(("backend", rig.by("globex-backend").with_header("x-act-as", "alice")));
    let closed: Vec<_> = all_routes(&rig).await.into_iter().filter(|(_, path)| !PUBLIC.contains(&&**path)).collect();

    for has_twins in [false, true] {
        for route in &closed {
            if has_twins {
                hers.make_twins(&rig.by("globex-alice")).await;
            } else {
                // Some routes make the thread that they are given, in the caller's tenant.
                rig.by("globex-root").delete(&hers.path("/threads/{thread_id}")).await;
            }
            let names_hers = route.1.contains("_id}") && !NEVER_404.contains(&&*route.1);
            for (name, stranger) in &strangers {
                let (status, body) = hers.try_as(stranger, route).await;
                let context = format!("{name} at {route:?} got {status}: {body}");
                let has_leaked = [PRIVATE, "acme"].iter().any(|mark| body.contains(mark));
                assert!(!has_leaked && status < 500, "{context}");
                assert!(has_twins || !names_hers || [403, 404].contains(&status), "{context}");
            }
        }
        assert_eq!(hers.snapshot(&rig).await, before);
    }
    assert!(rig.mock.ledger(PRIVATE).is_empty());
}

async fn walk(rig: Rig) {
    let is_in_tenant = rig.by("root").get("/me").await.ok().get("tenant").is_some();
    let routes = all_routes(&rig).await;
    let hers = Belongings::new(&rig).await;
    let before = hers.snapshot(&rig).await;

    let mut faults = Vec::new();
    let mut expect = |who: &str, route: &(Method, String), refusal: Option<u16>, (status, body): (u16, String)| {
        if !refusal.map_or(status < 300, |refusal| refusal == status) {
            faults.push(format!("{who} at {route:?} got {status}, not {refusal:?}: {body}"));
        }
    };
    let (public, closed): (Vec<_>, Vec<_>) = routes.into_iter().partition(|(_, path)| PUBLIC.contains(&path.as_str()));
    for route in &public {
        // An approval's id is no callback's token, and a server that has only keys has nowhere to sign in.
        let status =
            if ["/callbacks", "/.well-known", "/sso"].iter().any(|it| route.1.starts_with(it)) { 404 } else { 200 };
        assert_eq!(hers.try_as(&rig, route).await.0, status, "{route:?}");
    }
    for route in &closed {
        for nobody in [rig.node.api.clone(), rig.by("nobody"), rig.with_header("authorization", "Bearer a.b.c")] {
            assert_eq!(hers.try_as(&nobody, route).await.0, 401, "{route:?}");
        }
        for stranger in ["mallory", "carol"] {
            let (status, body) = hers.try_as(&rig.by(stranger), route).await;
            assert!(!body.contains(PRIVATE), "{stranger} at {route:?}: {body}");
            let expected = expected_for(stranger, route);
            expect(stranger, route, expected, (status, body));
        }
        if route.1 != "/approvals/{approval_id}/resume" {
            // Dana may write, and the approval is addressed to her: together that must still change nothing.
            for addressee in ["bob", "dana"] {
                let (status, body) = hers.try_as(&rig.by(addressee), route).await;
                let is_shown =
                    reads(route) && ["/threads/{", "/approvals/{", "/waits/{"].iter().any(|it| route.1.starts_with(it));
                let expected = if is_shown && !is_for_owners(route) { None } else { expected_for(addressee, route) };
                expect(addressee, route, expected, (status, body));
            }
        }
    }
    assert_eq!(hers.snapshot(&rig).await, before);
    assert!(rig.mock.ledger(PRIVATE).is_empty());

    // The same requests work for those who may make them, so the refusals above were about who asked.
    for route in &closed {
        for who in ["alice", "root"] {
            let fresh = if reads(route) { None } else { Some(Belongings::new(&rig).await) };
            let (status, body) = fresh.as_ref().unwrap_or(&hers).try_as(&rig.by(who), route).await;
            let expected = match route.1.as_str() {
                path if who == "alice" && FOR_ADMINS.contains(&path) => Some(403),
                "/metrics" if is_in_tenant => Some(403),
                // `auth.agents` does not name root.
                "/agents/{name}" | "/agents/{name}/mcp_tools" | "/v1/models/{name}"
                    if who == "root" && is_in_tenant =>
                {
                    Some(404)
                }
                // These act only as the caller, and the assistant is alice's.
                "/agui/{assistant_id}" if who == "root" => Some(404),
                "/approvals/{approval_id}/resume" | "/waits/{wait_id}/resolve" => Some(403),
                "/threads/{thread_id}/runs/{run_id}/cancel" if body.contains("active run") => Some(404),
                // Nobody here has signed in. `sign_ins` tries it with someone who has.
                "/connections/{name}" => Some(404),
                "/threads/{thread_id}/runs/{run_id}/steer" => Some(409),
                // The thread waits for an approval.
                _ if is_for_files(route) && route.0 != Method::GET => Some(409),
                _ => None,
            };
            expect(who, route, expected, (status, body));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn reads((method, template): &(Method, String)) -> bool {
    method == Method::GET || method == Method::POST && POSTS_FOR_APPROVERS.contains(&template.as_str())
}

/// The refusal that someone gets who has no claim to what the path names. `None` for a success.
fn expected_for(who: &str, route: &(Method, String)) -> Option<u16> {
    let (template, is_user) = (route.1.as_str(), ["mallory", "dana"].contains(&who));
    let is_for_users = !reads(route)
        || is_for_owners(route)
        || ["/runs", "/agents/{name}/mcp_tools"].contains(&template)
        || ["/store", "/runs/crons", "/usage", "/quotas", "/connections"].iter().any(|it| template.starts_with(it));
    if FOR_ADMINS.contains(&template) || is_for_users && !is_user {
        return Some(403);
    }
    (template.contains('{') && !NEVER_404.contains(&template) || template == "/runs/cancel").then_some(404)
}

/// These are for a thread's owner and for admins, even to read.
fn is_for_owners(route: &(Method, String)) -> bool {
    is_for_files(route) || ["/turns", "/queue", "/calls/{call_id}"].iter().any(|end| route.1.ends_with(end))
}

fn is_for_files((_, path): &(Method, String)) -> bool {
    path.starts_with("/threads/{thread_id}/files")
}
