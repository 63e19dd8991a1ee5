//! MCP servers whose schemas, handshakes and JSON are not as the protocol says.

use axum::{Json, Router, http::StatusCode, response::IntoResponse, routing::post};

use crate::{
    mcp_client::{offered, results, rig_with},
    support::*,
};

const HANDSHAKE: &str = r#"{"jsonrpc":"2.0","id":ID,"result":{"protocolVersion":"2025-06-18",
    "serverInfo":{"name":"no version"},"instructions":"Call find before anything else."}}"#;

/// Beside these, each of [`ANSWERS`] is a tool.
const ODD_TOOLS: &str = r#"null, {"description":"No name."}, {"name":"bare","description":7},
    {"name":"cut","description":"Half an emoji: \ud83d","inputSchema":{"properties":[],"required":null}},
    {"name":"find","annotations":[1],"inputSchema":{"properties":{"n":{"type":"integer","required":true}}}}"#;

/// A tool, how it is answered, and what the model is to read of that.
const ANSWERS: [(&str, &str, &str); 12] = [
    ("find", r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"found"}]}}"#, "found"),
    ("plain", r#"{"jsonrpc":"2.0","id":ID,"result":{"content":"just text"}}"#, "just text"),
    (
        "novel",
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"a"},{"type":"chart"}]}}"#,
        "a\n{\"type\":\"chart\"}",
    ),
    (
        "summary",
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"1 row"}],"structuredContent":{"rows":[7]}}}"#,
        "1 row\n{\"rows\":[7]}",
    ),
    (
        "twice",
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"[ 7 ]"}],"structuredContent":{"result":[7]}}}"#,
        "[ 7 ]",
    ),
    ("scalar", r#"{"jsonrpc":"2.0","id":ID,"result":7}"#, UNREADABLE),
    ("empty", r#"{"jsonrpc":"2.0","id":ID}"#, UNREADABLE),
    ("broken", r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"te"#, UNREADABLE),
    ("nameless", r#"{"result":{"content":[{"type":"te"#, UNREADABLE),
    // From here on, the SDK alone reads a JSON body, and refuses these.
    (
        "half",
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\ud83d\ude00 \\ud83d \ud83d"}]}}"#,
        "😀 \\ud83d \u{fffd}",
    ),
    ("nan", r#"{"id":ID,"error":null,"result":{"content":[],"structuredContent":{"NaN":NaN}}}"#, r#"{"NaN":null}"#),
    ("terse", r#"{"jsonrpc":"2.0","id":ID,"error":"No."}"#, "The MCP server `s` refused the call: No. (code -32603)"),
];
const READ_FROM_A_JSON_BODY: usize = 9;
const UNREADABLE: &str =
    "The MCP server `s` gave an answer that could not be read. The call may still have had its effect.";

/// Its last page leads to itself.
fn listing() -> String {
    let tools = ANSWERS[1..].iter().map(|(name, ..)| json!({ "name": name, "inputSchema": {} }).to_string());
    let tools = tools.collect::<Vec<_>>().join(",");
    format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{{"nextCursor":"","tools":[{ODD_TOOLS},{tools}]}}}}"#)
}

/// What the server writes, by method or by tool.
fn script() -> Vec<(&'static str, String)> {
    let answers = ANSWERS.map(|(name, answer, _)| (name, answer.to_owned()));
    let all = [("initialize", HANDSHAKE.to_owned()), ("list", listing())].into_iter().chain(answers);
    all.map(|(name, answer)| (name, answer.replace('\n', ""))).collect()
}

/// It answers our probe with a 500.
async fn over_http(content_type: &'static str) -> Rig {
    let answer = async move |Json(request): Json<Value>| {
        let method = text(&request["method"]);
        let wanted = request["params"]["name"].as_str().or(method.rsplit('/').next()).unwrap();
        match script().into_iter().find(|(name, _)| *name == wanted) {
            Some((_, answer)) => {
                let answer = answer.replace("ID", &request["id"].to_string());
                let body = if content_type == "application/json" { answer } else { format!("data: {answer}\n\n") };
                ([("content-type", content_type)], body).into_response()
            }
            None if request["id"].is_null() => StatusCode::ACCEPTED.into_response(),
            None => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    };
    rig_with(json!({ "s": { "url": serve(Router::new().route("/", post(answer))).await } })).await
}

/// It exits at our probe, and prints more than its messages.
async fn over_stdio() -> Rig {
    const SERVER: &str = r#"
        echo started >>starts
        while read -r line; do
            case $line in
            *server/discover*) exit 1 ;;
            *'"initialize"'*) file=initialize ;;
            *tools/list*) file=list ;;
            *tools/call*) printf '%s\n' "$line" >>calls; file=${line#*\"name\":\"}; file=${file%%\"*} ;;
            *) continue ;;
            esac
            id=${line#*\"id\":}
            printf '{"level":"info","id":%s,"result":"a log line"}\n' "${id%%,*}"
            if grep -q jsonrpc "answers/$file"; then printf 'Working...'; fi
            sed "s/ID/${id%%,*}/" "answers/$file"
        done"#;
    let args = json!(["-c", SERVER.replace("${", "$${")]);
    let rig = rig_with(json!({ "s": { "command": "sh", "args": args, "scope": "thread" } })).await;
    for (name, answer) in script() {
        rig.site.write(&format!("config/answers/{name}"), &format!("{answer}\n"));
    }
    rig
}

/// The first `mended` of [`ANSWERS`] are read as that list says, and the others fail at once.
async fn check_server(rig: &Rig, mended: usize) {
    let names = offered(rig).await;
    assert_eq!((names.len(), &names[..3]), (ANSWERS.len() + 2, &["s_bare", "s_broken", "s_cut"].map(String::from)[..]));

    let names = ANSWERS.map(|(name, ..)| format!("s_{name}"));
    let calls: Vec<_> = names.iter().map(|name| (&**name, json!({ "n": "3" }))).collect();
    let results = results(rig, &rig.thread().await, &calls).await;
    for (index, (name, _, expected)) in ANSWERS.into_iter().enumerate() {
        assert_eq!(results[index]["content"], if index < mended { expected } else { UNREADABLE }, "{name}");
    }
}

#[tokio::test]
async fn an_odd_server_is_usable_over_stdio() {
    let rig = over_stdio().await;
    check_server(&rig, ANSWERS.len()).await;

    let read = |name| std::fs::read_to_string(rig.site.folder.path().join("config").join(name)).unwrap();
    assert_eq!(read("starts").lines().count(), 3, "only the first of two connections begins with the probe");
    let first_call: Value = read("calls").lines().next().unwrap().parse().unwrap();
    assert_eq!(first_call["params"]["arguments"], json!({ "n": 3 }));
}

#[tokio::test]
async fn an_odd_server_is_usable_over_an_event_stream() {
    check_server(&over_http("text/event-stream").await, ANSWERS.len()).await;
}

#[tokio::test]
async fn an_odd_server_is_usable_over_json_bodies() {
    check_server(&over_http("application/json").await, READ_FROM_A_JSON_BODY).await;
}

#[tokio::test]
async fn a_servers_instructions_are_in_the_system_prompt() {
    let rig = over_http("application/json").await;
    let script = rig.mock.script([]);
    rig.ask(&rig.thread().await, "a", &script).await;
    let system = rig.mock.requests(&script)[0]["messages"][0].to_string();
    assert!(system.contains("start with `s_`") && system.contains("Call find before anything else."), "{system}");
}
