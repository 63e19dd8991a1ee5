//! A connection is closed when its client stalls, and never because the server is slow.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

async fn impatient() -> Rig {
    Rig::start(Engine::Sqlite, &format!("limits: {{idle_timeout: 2, body_timeout: 2}}{AGENTS}")).await
}

async fn sending(rig: &Rig, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(rig.url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(bytes).await.unwrap();
    socket
}

/// All that the server sends before it closes.
async fn until_closed(mut socket: TcpStream) -> String {
    let mut heard = Vec::new();
    with_timeout("the server to close", socket.read_to_end(&mut heard)).await.ok();
    String::from_utf8_lossy(&heard).into_owned()
}

#[tokio::test]
async fn a_stalled_client_is_dropped_and_a_waiting_one_is_not() {
    let rig = impatient().await;
    let (gate, thread) = (Gate::default(), rig.thread().await);
    let run = json!({ "assistant_id": "basic", "input": user(rig.mock.script([say("at last").held(&gate)])) });
    let stream = rig.stream(&thread, run.clone()).await;
    let wait = rig.request(Method::POST, "/runs/wait").json(&run).send().await.unwrap();
    let over_http2 = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let wait_over_http2 = over_http2.post(format!("{}/runs/wait", rig.url)).json(&run).send().await.unwrap();
    gate.reached_by(3).await;

    let stalled = async |bytes: &[u8]| until_closed(sending(&rig, bytes).await).await;
    let (silent, _, idle, slow_body, ()) = tokio::join!(
        stalled(b""),
        stalled(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"),
        stalled(b"GET /ok HTTP/1.1\r\nhost: localhost\r\n\r\n"),
        stalled(b"POST /threads HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{"),
        with_timeout("a head that never ends to be cut off", async {
            let mut socket = sending(&rig, b"GET /ok HTTP/1.1\r\nx: ").await;
            while socket.write_all(b"x").await.is_ok() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }),
    );
    assert_eq!(silent, "");
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
    assert!(slow_body.starts_with("HTTP/1.1 408") && slow_body.contains("`limits.body_timeout`"), "{slow_body}");

    // The three that wait are older than those, and have had nothing to say for as long.
    gate.open();
    assert_eq!(answer(payloads(&stream.all().await, "values").pop().unwrap()), "at last");
    for wait in [wait, wait_over_http2] {
        assert_eq!(answer(&wait.json().await.unwrap()), "at last");
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_stream() {
    let yaml = format!("limits: {{idle_timeout: 2, open_streams: 1}}{AGENTS}");
    let rig = Rig::start(Engine::Sqlite, &yaml).await;
    // Each `values` frame repeats the file, so together they overfill every buffer on the way.
    let mut input = user(rig.mock.script([record("a"), record("b"), record("c"), say("done")]));
    input["files"] = json!({ "/big": "x".repeat(4 << 20) });
    let request = rig.request(Method::POST, "/runs/stream").json(&json!({ "assistant_id": "basic", "input": input }));
    let unread = request.send().await.unwrap();

    let is_free = async || (rig.post("/runs/wait", json!({})).await.status != 429).then_some(());
    eventually("the stream is given back", is_free).await;
    assert!(unread.bytes().await.is_err(), "a stream that was cut must not look complete");
}

#[tokio::test]
async fn an_oversized_head_is_refused() {
    let rig = impatient().await;
    assert_eq!(rig.with_header("x-padding", &"x".repeat(640 << 10)).get("/ok").await.status, 431);
}

#[tokio::test]
async fn bodies_that_arrive_together_are_bounded_together() {
    let rig = Rig::start(Engine::Sqlite, &format!("limits: {{body_mb: 1}}{AGENTS}")).await;
    let head = format!("POST /threads HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", 1 << 20);
    let (unfinished, mut sockets) = (head + " ".repeat((1 << 20) - 1).as_str(), Vec::new());
    for _ in 0..9 {
        sockets.push(Box::pin(until_closed(sending(&rig, unfinished.as_bytes()).await)));
    }
    let (first, _, others) = futures_util::future::select_all(sockets).await;
    assert!(first.starts_with("HTTP/1.1 429") && first.contains("at once"), "{first}");
    drop(others);
    let whole = async || Reply::of(rig.request(Method::POST, "/threads").body(" ".repeat(1 << 20))).await;
    eventually("the room is given back", async || (whole().await.status == 200).then_some(())).await;
}
