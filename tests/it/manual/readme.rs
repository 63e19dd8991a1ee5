//! The README's first screen, and what the server itself suggests, run as a newcomer would run them.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::*;

const README: &str = include_str!("../../../README.md");

async fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).env("no_proxy", "*").output();
    let output = with_timeout("the commands", output).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_first_screen_streams_a_reply_and_resumes_an_approval() {
    let Some(_curl) = needs("curl") else { return };
    let [start, session, ..] = &*blocks(README, "sh") else { panic!("the README has other steps") };
    let arguments = start.lines().find_map(|line| line.strip_prefix("cargo run -- ")).unwrap();
    let arguments = arguments.split('#').next().unwrap().split_whitespace();

    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(harnessd(folder.path()).args(arguments).env("HARNESSD_LISTEN", "127.0.0.1:0")).await;
    let session = session.replace("localhost:8123", &node.url);
    assert!(!session.contains("8123") || node.url.contains("8123"), "every command must reach the test's own server");
    let printed = shell(&session).await;

    assert!(printed.matches("AIMessageChunk").count() > 10, "{printed}");
    assert!(printed.contains(r#""status":"pending""#) && printed.contains(r#""status":"decided""#), "{printed}");
    let decided = &node.get("/approvals?status=decided").await.ok()[0];
    let values = node.join(&text(&decided["thread_id"]), &text(&decided["resumed_run_id"])).await;
    assert_eq!(values["files"]["/notes.md"]["content"], "Hello");
    assert!(folder.path().join("harnessd.db").is_file());
}

#[tokio::test]
async fn the_curl_line_that_the_server_prints_works() {
    let Some(_curl) = needs("curl") else { return };
    for key in ["", "a-key-that-is-long-enough-for-an-admin"] {
        let folder = tempfile::tempdir().unwrap();
        let mut serve = harnessd(folder.path());
        serve.args(["serve", "--listen", "127.0.0.1:0"]).env("HARNESSD_ADMIN_KEY", key);
        let mut server = serve.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let curl = eventually("it prints a command", async || {
            Some(lines.next_line().await.unwrap().unwrap()).filter(|line| line.trim_start().starts_with("curl "))
        })
        .await;

        assert_eq!(curl.contains("x-api-key"), !key.is_empty());
        assert!(shell(&format!("HARNESSD_API_KEY={key}\n{curl}")).await.contains("I am a script, not a model"));
    }
}
