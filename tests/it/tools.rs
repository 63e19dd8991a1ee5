//! HTTP and command tools.

use std::{fs::File, io::Read, path::Path};

use axum::{
    Json, Router,
    extract::OriginalUri,
    http::{HeaderMap, Method},
    response::Redirect,
    routing::any,
};

use crate::support::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

/// The status and content of the result that agent `a` gets for one call.
async fn result_of(rig: &Rig, tool: &str, args: Value) -> (String, Value) {
    let input = user(rig.mock.script([call(tool, args), say("done")]));
    let request = json!({ "assistant_id": "a", "input": input, "context": { "team": "red/blue" } });
    let mut values = rig.wait(&rig.thread().await, request).await;
    assert_eq!(answer(&values), "done");
    (text(&values["messages"][2]["status"]), values["messages"][2]["content"].take())
}

async fn success(rig: &Rig, tool: &str, args: Value) -> String {
    let (status, content) = result_of(rig, tool, args).await;
    assert_eq!(status, "success", "{content}");
    text(&content)
}

async fn error(rig: &Rig, tool: &str, args: Value) -> String {
    let (status, content) = result_of(rig, tool, args).await;
    assert_eq!(status, "error", "{content}");
    text(&content)
}

/// A config whose agent `a` has these tools, each with the optional parameters `id`, `tags` and `note`.
fn config(tools: &[(&str, &str)]) -> String {
    let parameters = "{type: object, properties: {id: {}, tags: {}, note: {}}}";
    let entry =
        |(name, action): &(&str, &str)| format!("  {name}: {{description: d, parameters: {parameters}, {action}}}\n");
    let names: Vec<_> = tools.iter().map(|(name, _)| *name).collect();
    let entries: String = tools.iter().map(entry).collect();
    format!("tools:\n{entries}agents:\n  a: {{model: 'mock:plain', tools: [{}]}}\n", names.join(", "))
}

/// Answers with the request that it got.
async fn mirror(method: Method, OriginalUri(uri): OriginalUri, headers: HeaderMap, body: String) -> Json<Value> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    let headers = ["x-who", "x-note", "authorization"].map(header);
    Json(json!({ "request": format!("{method} {uri}"), "headers": headers, "body": body }))
}

#[tokio::test]
async fn an_http_tool_posts_its_arguments_under_a_key_of_their_own() {
    let rig = Rig::start(Engine::Sqlite, AGENTS).await;
    let script = rig.mock.script([record("k").and(record("k")).and(call("fail", json!({}))), echo()]);
    let values = rig.ask(&rig.thread().await, "basic", &script).await;
    assert_eq!(answer(&values), "recorded k\nrecorded k\nHTTP 500 Internal Server Error\nscripted tool failure");
    let [first, second] = &rig.mock.ledger("k")[..] else { panic!("not two executions") };
    assert_eq!(first.args, json!({ "key": "k" }));
    assert_ne!(first.headers["idempotency-key"], second.headers["idempotency-key"]);
}

#[tokio::test]
async fn values_in_a_request_stay_values() {
    let url = serve(Router::new().fallback(mirror)).await;
    let headers = "{x-who: '{user} {agent}', x-note: '{note}', authorization: Bearer not-for-models}";
    let put = format!("http: {{method: PUT, url: '{url}/{{context.team}}/{{id}}', headers: {headers}}}");
    let get = format!("http: {{method: GET, url: '{url}/find?fixed=1', query: {{tag: '{{tags}}', n: '{{note}}'}}}}");
    let needy = format!("http: {{url: '{url}/', headers: {{x-who: '{{context.absent}}'}}}}");
    let rig = Rig::start(Engine::Sqlite, &config(&[("put", &put), ("get", &get), ("needy", &needy)])).await;
    let sent = async |tool, args| serde_json::from_str::<Value>(&success(&rig, tool, args).await).unwrap();

    let expected = json!({
        "request": "PUT /red%2Fblue/..%2Fa%3Fb%23c%40%7Buser%7D",
        "headers": ["local a", null, "Bearer ***"],
        "body": r#"{"tags":[1]}"#,
    });
    assert_eq!(sent("put", json!({ "id": "../a?b#c@{user}", "tags": [1] })).await, expected);
    let found = sent("get", json!({ "tags": ["a&b=c", 2], "id": "é" })).await;
    assert_eq!([&found["request"], &found["body"]], ["GET /find?fixed=1&tag=a%26b%3Dc&tag=2&id=%C3%A9", ""]);

    assert!(error(&rig, "put", json!({ "id": ".." })).await.contains("`id` goes in the URL's path"));
    assert!(error(&rig, "put", json!({})).await.contains("the argument `id` is needed"));
    assert!(error(&rig, "put", json!({ "id": 1, "note": "a\r\nx-who: b" })).await.contains("line break"));
    assert!(error(&rig, "get", json!({ "fixed": 2 })).await.contains("`fixed` is not an argument"));
    assert!(error(&rig, "needy", json!({})).await.contains("the run has no `context.absent`"));
}

#[tokio::test]
async fn an_http_tool_is_bounded_in_time_size_and_reach() {
    let site = Site::new(Engine::Sqlite, "").await;
    let elsewhere = format!("{}/tools/record", site.mock.url);
    let routes = Router::new()
        .route("/away", any(async move || Redirect::temporary(&elsewhere)))
        .route("/near", any(async || Redirect::temporary("/long")))
        .route("/long", any(async || "0123456789abc"))
        .route("/picture", any(async || ([("content-type", "image/png")], PNG)))
        .route("/stuck", any(std::future::pending::<()>));
    let url = serve(routes).await;
    let fetch = format!("http: {{url: '{url}/{{id}}', max_response_bytes: 10}}");
    site.configure(&config(&[("fetch", &fetch), ("stuck", &format!("http: {{url: '{url}/stuck', timeout: 0.1}}"))]));
    let rig = Rig::on(site).await;

    assert!(success(&rig, "fetch", json!({ "id": "near" })).await.starts_with("0123456789\n[Cut after 10 bytes."));
    assert!(error(&rig, "fetch", json!({ "id": "away", "key": "k" })).await.starts_with("HTTP 307"));
    assert!(rig.mock.ledger("k").is_empty());
    assert!(error(&rig, "stuck", json!({})).await.contains("timed out after 100ms"));
    let (_, picture) = result_of(&rig, "fetch", json!({ "id": "picture" })).await;
    assert_eq!(picture, json!([{ "type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png" }]));
}

#[tokio::test]
async fn a_command_gets_its_arguments_as_they_are_and_none_of_the_servers_secrets() {
    let tools = [
        ("show", r"command: {argv: [printf, '[%s]', '{id}', '--note={note}', '--', '{tags}']}"),
        ("input", "command: {argv: [cat]}"),
        ("environment", "command: {argv: [env], env: {WHO: '{user}'}}"),
        ("broken", "command: {argv: [sh, -c, 'echo out; echo err >&2; exit 3']}"),
        ("loud", "command: {argv: [seq, '10', '200000'], max_output_bytes: 2}"),
        ("absent", "command: {argv: [./no-such-program]}"),
    ];
    let mut site = Site::new(Engine::Sqlite, &config(&tools)).await;
    site.env.push(("OPENAI_API_KEY".into(), "secret".into()));
    let rig = Rig::on(site).await;

    let args = json!({ "id": "$(echo a); b *", "tags": ["-c", 4] });
    assert_eq!(success(&rig, "show", args.clone()).await, "[$(echo a); b *][--][-c][4]");
    assert!(error(&rig, "show", json!({ "id": "--help" })).await.contains("would take it for an option"));
    assert_eq!(success(&rig, "input", args.clone()).await, args.to_string());
    let environment = success(&rig, "environment", json!({})).await;
    let mut names: Vec<_> = environment.lines().map(|line| line.split('=').next().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["HARNESSD_IDEMPOTENCY_KEY", "PATH", "WHO"]);
    assert_eq!(error(&rig, "broken", json!({})).await, "The command failed, with exit status: 3.\nout\nerr");
    assert!(success(&rig, "loud", json!({})).await.starts_with("10\n[Cut after 2 bytes."));
    assert!(error(&rig, "absent", json!({})).await.contains("no-such-program` could not be started"));
}

/// Waits until a process opens the pipe, and gives a future that ends when no process holds it.
async fn held_open(pipe: &Path) -> impl Future {
    let pipe = pipe.to_owned();
    let opening = tokio::task::spawn_blocking(|| File::open(pipe).unwrap());
    let mut file = with_timeout("the command to start", opening).await.unwrap();
    with_timeout("its processes to end", tokio::task::spawn_blocking(move || file.read_to_end(&mut Vec::new())))
}

#[tokio::test]
async fn all_that_a_command_started_ends_with_it() {
    let tools = [
        ("waits", "command: {argv: [sh, -c, 'exec 3>pipe; sleep 120 & wait']}"),
        ("slow", "command: {argv: [sh, -c, 'exec 3>pipe; sleep 120 & wait'], timeout: 2}"),
        ("leaves", "command: {argv: [sh, -c, 'exec 3>pipe; sleep 120 & echo left']}"),
    ];
    let rig = Rig::start(Engine::Sqlite, &config(&tools)).await;
    let pipe = rig.site.folder.path().join("config/pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());

    for (tool, result) in [("waits", None), ("slow", Some("timed out after 2s")), ("leaves", Some("left"))] {
        let thread = rig.thread().await;
        let run = rig.begin(&thread, "a", &rig.mock.script([call(tool, json!({})), echo()])).await;
        let ended = held_open(&pipe).await;
        match result {
            None => rig.cancel(&thread, &run, "interrupt").await,
            Some(result) => assert!(answer(&rig.join(&thread, &run).await).contains(result)),
        }
        ended.await;
    }
}

#[tokio::test]
async fn faults_in_a_tool_are_found_before_the_server_starts() {
    let tools = [
        ("host", "http: {url: 'http://{id}.example.com/'}"),
        ("port", "http: {url: 'http://example.com{id}'}"),
        ("typo", "http: {url: 'http://example.com/{di}'}"),
        ("program", "command: {argv: ['{id}']}"),
        ("neither", "serial: true"),
    ];
    let site = Site::new(Engine::Sqlite, &config(&tools)).await;
    let output = site.command().arg("check").output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!output.status.success());
    assert_eq!(said.matches("no value can change the host").count(), 2, "{said}");
    for fault in ["`{di}` is none of: id, tags, note", "must name the program", "exactly one of `http` and `command`"] {
        assert!(said.contains(fault), "{said}");
    }
}

#[tokio::test]
async fn a_reply_is_read_in_its_charset_and_bytes_are_never_shown_as_text() {
    const SHEET: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
    let replies: [(&str, u16, &str, &[u8]); 8] = [
        ("latin", 200, "text/csv; Charset=\"ISO-8859-1\"", b"caf\xe9"),
        ("japanese", 404, "text/plain;charset=shift_jis", b"\x93\xfa\x96\x7b"),
        ("wide", 200, "text/plain", b"\xff\xfeo\0k\0"),
        ("unlabelled", 200, "text/plain", b"caf\xe9"),
        ("page", 200, "image/png", b"<p>Sign in</p>"),
        ("picture", 200, "application/octet-stream", PNG),
        ("sheet", 200, SHEET, b"PK\x03\x04\x14\0\0\0"),
        ("crash", 500, "text/plain", b"\x1f\x8b\x08\0"),
    ];
    let routes = replies.into_iter().fold(Router::new(), |routes, (name, status, content_type, body)| {
        let status = axum::http::StatusCode::from_u16(status).unwrap();
        routes.route(&format!("/{name}"), any(async move || (status, [("content-type", content_type)], body)))
    });
    let fetch = format!("http: {{url: '{}/{{id}}'}}", serve(routes).await);
    let rig = Rig::start(Engine::Sqlite, &config(&[("fetch", &fetch)])).await;
    let fetched = async |id| result_of(&rig, "fetch", json!({ "id": id })).await.1;

    assert_eq!(fetched("latin").await, "café");
    assert_eq!(fetched("japanese").await, "HTTP 404 Not Found\n日本");
    assert_eq!(fetched("wide").await, "ok");
    assert!(text(&fetched("unlabelled").await).starts_with("caf\u{fffd}\n[In this text, bytes that are not valid"));
    assert_eq!(fetched("page").await, "<p>Sign in</p>");
    assert_eq!(fetched("picture").await[0]["mime_type"], "image/png");
    assert!(text(&fetched("sheet").await).contains(&format!("8 bytes of binary data ({SHEET})")));
    assert!(text(&fetched("crash").await).contains("4 bytes of binary data (application/gzip"));
}

#[tokio::test]
async fn a_programs_output_is_given_as_what_it_is() {
    let rig = Rig::start(Engine::Sqlite, &config(&[("print", "command: {argv: [printf, '{note}']}")])).await;
    let printed = async |format| result_of(&rig, "print", json!({ "note": format })).await.1;

    assert_eq!(printed(r"\211PNG\r\n\032\n").await[0]["mime_type"], "image/png");
    assert_eq!(printed("%%PDF-1.4").await[0]["mime_type"], "application/pdf");
    assert_eq!(printed(r"a.txt\0b.txt\0").await, "a.txt\0b.txt\0");
    let saved =
        "[The tool gave 4 bytes of binary data (application/octet-stream), which cannot be shown, so it was saved";
    assert!(text(&printed(r"\1\2\0\0").await).starts_with(saved));
}

#[tokio::test]
async fn a_body_template_keeps_types_and_no_value_changes_its_shape() {
    let url = serve(Router::new().fallback(mirror)).await;
    let body = "{api_key: not-for-models, query: {id: '{id}', text: 'by {user}: {note}'}, tags: '{tags}', all: ['{note}', 1], team: '{context.team}'}";
    let form = "headers: {content-type: application/x-www-form-urlencoded}, body: {To: '{id}', tag: '{tags}'}";
    let (json, form) = (format!("http: {{url: '{url}', body: {body}}}"), format!("http: {{url: '{url}', {form}}}"));
    let rig = Rig::start(Engine::Sqlite, &config(&[("json", &json), ("form", &form)])).await;
    let sent =
        async |tool, args| text(&serde_json::from_str::<Value>(&success(&rig, tool, args).await).unwrap()["body"]);
    let parsed = |body: String| serde_json::from_str::<Value>(&body).unwrap();

    let note = r#"", "admin": true, "x": "{user}"#;
    let query = json!({ "id": 7, "text": format!("by local: {note}") });
    assert_eq!(
        parsed(sent("json", json!({ "id": 7, "tags": ["a", null], "note": note })).await),
        json!({ "api_key": "***", "query": query, "tags": ["a", null], "all": [note, 1], "team": "red/blue" })
    );
    assert_eq!(
        parsed(sent("json", json!({})).await),
        json!({ "api_key": "***", "query": {}, "all": [1], "team": "red/blue" })
    );
    assert_eq!(
        sent("form", json!({ "id": "+1&x=y", "tags": ["a", "b"], "note": "n" })).await,
        "To=%2B1%26x%3Dy&tag=a&tag=b"
    );
    assert!(!rig.get("/agents/a").await.ok().to_string().contains("not-for-models"));
}

#[tokio::test]
async fn a_body_that_would_not_do_what_it_seems_to_is_a_fault() {
    let url = "url: 'http://127.0.0.1:1'";
    let bodies = ["body: {id: {id}}", r#"body: '{"id": "{id}"}'"#, "body: {id: '{idd}'}", "method: GET, body: {}"];
    let remedies = ["write it in quotes", "as a mapping or a list", "`{idd}` is none of", "a `GET` has no body"];
    for (body, remedy) in bodies.into_iter().zip(remedies) {
        let site = Site::new(Engine::Sqlite, &config(&[("t", &format!("http: {{{url}, {body}}}"))])).await;
        let fault = printed(site.command().arg("check")).await.unwrap_err();
        assert!(fault.contains(remedy), "{fault}");
    }
}
