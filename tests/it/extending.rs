//! The example of the library's public API.

use std::path::Path;

use crate::support::*;

#[tokio::test]
async fn the_example_serves_its_own_tool_middleware_and_model() {
    assert!(include_str!("../../docs/examples/extend.rs").lines().count() < 80);
    let example = Path::new(env!("CARGO_BIN_EXE_harnessd")).with_file_name("examples/extend");
    if !example.is_file() {
        return left_out("the example's test", "build it with `cargo build --examples`, as a plain `cargo test` does");
    }
    let folder = tempfile::tempdir().unwrap();
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/extend.yaml");
    let mut command = tokio::process::Command::new(example);
    command.current_dir(&folder).env_clear().kill_on_drop(true);
    let node = Node::start(command.args(["serve", "--listen", "127.0.0.1:0", "--config", config])).await;

    let thread = node.thread().await;
    let request = json!({ "assistant_id": "counter", "input": user("one two three"), "stream_mode": "messages-tuple" });
    assert_eq!(streamed_text(&node.stream(&thread, request).await.all().await), "That is 3 words.");
    assert_eq!(node.values(&thread).await["audit"], json!(["count_words"]));
}
