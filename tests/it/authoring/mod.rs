//! An author's loop: find a run, see what it was sent, change the config, and keep the fix as a case.

mod calls;
mod cases;
mod from_thread;
mod reloading;
mod runs;
mod timeline;

use crate::support::*;

on_both_databases!(a_failed_run_is_found_read_mended_and_kept_as_a_case);

const PRICES: &str = "prices: {'mock:plain': {input: 2, output: 10}, 'mock:ctx-4000': {input: 2, output: 10}}\n";

async fn list(api: &Api, query: &str) -> Vec<Value> {
    serde_json::from_value(api.get(&format!("/runs?{query}")).await.ok()).unwrap()
}

/// Sends a message, and gives the ids of the thread and of the run once that has ended.
async fn run_to_end(api: &Api, agent: &str, message: &str) -> (String, String) {
    let thread = api.thread().await;
    let run = api.begin(&thread, agent, message).await;
    api.join(&thread, &run).await;
    (thread, run)
}

async fn watching(site: &Site) -> Node {
    Node::start(site.command().args(["serve", "--listen", "127.0.0.1:0", "--watch"])).await
}

/// Makes a change, and waits for the reload that follows. Gives what the node has logged since.
async fn after_reload(node: &Node, change: impl FnOnce()) -> String {
    let known = node.log().len();
    change();
    let has_ended = |news: &String| ["config is reloaded", "config is not reloaded"].iter().any(|it| news.contains(it));
    eventually("the config is read again", async || Some(node.log().split_off(known)).filter(has_ended)).await
}

/// Whether `harnessd test` passes, and all that it prints.
async fn test(site: &Site, args: &[&str]) -> (bool, String) {
    let output = with_timeout("the cases", site.command().arg("test").args(args).output()).await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_has(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "{part} is not in:\n{output}");
    }
}

async fn a_failed_run_is_found_read_mended_and_kept_as_a_case(engine: Engine) {
    // The mock refuses a request of over 4,000 tokens, and the prompt alone has more.
    let agents = "agents: {support: {model: 'mock:ctx-4000', system_prompt: {file: prompt.md}, tools: [record]}}";
    let site = Site::new(engine, &format!("{PRICES}{agents}")).await;
    site.write("config/prompt.md", &"A whole handbook, pasted in by mistake. ".repeat(500));
    let node = watching(&site).await;
    let script = site.mock.script([record("refund"), say("Refunded.")]);
    let (thread, failed) = run_to_end(&node, "support", &script).await;

    let [found] = &list(&node, "status=error&agent=support").await[..] else { panic!("one run has failed") };
    assert_eq!([&found["run_id"], &found["thread_id"]], [&failed, &thread]);
    let refused = node.calls(&thread, &failed).await.remove(0);
    assert!(text(&refused["attempts"][0]["error"]).contains("too long"), "{refused}");
    assert!(text(&refused["request"]["system"]).contains("pasted in by mistake"));

    let log = after_reload(&node, || drop(site.write("config/prompt.md", "Refund what is asked."))).await;
    assert_has(&log, &["the config is reloaded", "support"]);
    assert_eq!(answer(&node.wait(&thread, json!({ "assistant_id": "support" })).await), "Refunded.");
    let [mended, still_listed] = &list(&node, "").await[..] else { panic!("there are two runs") };
    assert_eq!((&mended["status"], still_listed), (&json!("success"), found));
    assert_ne!(mended["fingerprint"], found["fingerprint"]);
    assert_eq!(node.calls(&thread, &failed).await[0], refused, "the record keeps the prompt of its time");

    assert!(test(&site, &["--from-thread", &thread, "--url", &node.url]).await.0);
    let (passed, output) = test(&site, &[]).await;
    assert!(passed && output.contains("are the recorded ones"), "{output}");
    site.write("config/prompt.md", &"The handbook again. ".repeat(1000));
    assert!(!test(&site, &[]).await.0, "the case catches the fault");
    assert_eq!(sent(&site.mock, ["refund"]), [1]);
}
