//! What the tests share. Most begin with `let rig = Rig::start(engine, "agents: ...").await;`.

#![allow(dead_code, reason = "a toolkit: each method is there for whichever test needs it")]

mod api;
mod database;
mod mock;
mod script;
mod server;
mod stream;

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, Instant},
};

pub use api::*;
pub use database::*;
pub use mock::*;
pub use script::*;
pub use serde_json::{Value, json};
pub use server::*;
pub use stream::*;

/// No test expects to wait this long for anything. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Makes two tests of each `async fn name(engine: Engine)`: `name::sqlite` and `name::postgres`.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name($crate::support::Engine::Sqlite).await;
            }

            #[tokio::test]
            async fn postgres() {
                if let Some(engine) = $crate::support::Engine::postgres() {
                    super::$name(engine).await;
                }
            }
        }
    )*};
}

/// Says, past the test runner's capture, that some tests cannot run here. In CI they all must.
pub fn left_out(tests: &str, remedy: &str) {
    assert!(std::env::var_os("CI").is_none(), "{tests} must run in CI: {remedy}");
    static SAID: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    let mut said = SAID.lock().unwrap();
    if !said.iter().any(|earlier| earlier == tests) {
        said.push(tests.to_owned());
        std::io::stderr().write_all(format!("note: {tests} were left out: {remedy}\n").as_bytes()).unwrap();
    }
}

/// A program on `PATH`. Without it, the test is left out: `let Some(node) = needs("node") else { return };`.
pub fn needs(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    if found.is_none() {
        left_out(&format!("the tests that need `{program}`"), "put it on PATH, as .ci/run does");
    }
    found
}

/// Polls for something that has no signal of its own.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn with_timeout<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// A name that nothing else has.
pub fn unique() -> String {
    format!("u{}", uuid::Uuid::new_v4().simple())
}

/// What a config has for an API key.
pub fn key_digest(key: &str) -> String {
    use sha2::Digest;
    format!("sha256:{}", hex::encode(sha2::Sha256::digest(key)))
}

/// A run's `input` with one message from the user.
pub fn user(text: impl AsRef<str>) -> Value {
    json!({ "messages": [{ "role": "user", "content": text.as_ref() }] })
}

/// A field of each message in some state values.
pub fn each(values: &Value, field: &str) -> Vec<String> {
    let messages = values["messages"].as_array().unwrap_or_else(|| panic!("no messages in {values}"));
    messages
        .iter()
        .map(|message| message[field].as_str().map_or_else(|| message[field].to_string(), Into::into))
        .collect()
}

pub fn texts(values: &Value) -> Vec<String> {
    each(values, "content")
}

pub fn kinds(values: &Value) -> Vec<String> {
    each(values, "type")
}

/// The messages that the server has added in the user's place.
pub fn notices(values: &Value) -> Vec<String> {
    let from_user = kinds(values).into_iter().zip(texts(values)).filter(|(kind, _)| kind == "human");
    from_user.map(|(_, text)| text).filter(|text| text.starts_with("[Not from the user]")).collect()
}

/// The text of the last message.
pub fn answer(values: &Value) -> String {
    texts(values).pop().unwrap()
}
