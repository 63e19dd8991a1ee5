//! The guides that need nothing from outside, step by step.

use axum::{Router, extract, http::HeaderMap, routing::post};

use super::*;

/// All of a guide's commands, for this server.
fn commands_of(guide: &str, node: &Node) -> String {
    let commands = blocks(guide, "sh").concat().replace("localhost:8123", &node.url);
    assert!(!commands.contains("localhost"), "every command must reach the test's own server");
    // As in a terminal, where `head` may cut `curl` off.
    format!("set +o pipefail; export no_proxy='*'\n{commands}")
}

#[tokio::test]
async fn a_gated_api_is_called_once_it_is_approved() {
    const GUIDE: &str = include_str!("../../../docs/guides/gate-a-tool.md");
    let (Some(_), Some(_)) = (needs("curl"), needs("jq")) else { return };
    let refund = async |extract::Path(order): extract::Path<String>, headers: HeaderMap, body: String| {
        format!("{order} {body} {}", headers["authorization"] == "Bearer shop-token")
    };
    let shop = serve(Router::new().route("/orders/{order}/refunds", post(refund))).await;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("harnessd.yaml"), &blocks(GUIDE, "yaml")[0]).unwrap();
    let mut server = harnessd(folder.path());
    server.args(["serve", "--config", "harnessd.yaml", "--listen", "127.0.0.1:0"]);
    let node = Node::start(server.env("SHOP_URL", shop).env("SHOP_TOKEN", "shop-token")).await;

    let printed = type_in(folder.path(), &node, &commands_of(GUIDE, &node)).await;

    assert_eq!(printed.lines().last(), Some(r#""A-100 {\"amount\":400} true""#), "{printed}");
}

#[tokio::test]
async fn a_dropped_stream_is_rejoined_with_nothing_lost_or_repeated() {
    const GUIDE: &str = include_str!("../../../docs/guides/call-from-an-app.md");
    let (Some(_), Some(_)) = (needs("curl"), needs("jq")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(harnessd(folder.path()).args(["serve", "--listen", "127.0.0.1:0"])).await;

    let printed = type_in(folder.path(), &node, &commands_of(GUIDE, &node)).await;

    let ids = |events: &str| Vec::from_iter(events.lines().filter(|line| line.starts_with("id: ")).map(str::to_owned));
    let thread = text(&node.post("/threads/search", json!({})).await.ok()[0]["thread_id"]);
    let run = text(&node.get(&format!("/threads/{thread}/runs")).await.ok()[0]["run_id"]);
    let whole = node.get(&format!("/threads/{thread}/runs/{run}/stream?last_event_id=-1")).await.ok();
    assert_eq!(ids(&printed), ids(&text(&whole)));
    assert!(ids(&printed).len() > 10 && printed.contains("action_requests"), "{printed}");
}
