//! Tools' results that go to files.

use super::*;

const CONFIG: &str = r"
x-named: &named {description: d, parameters: {type: object, properties: {key: {type: string}}}}
tools:
  draw: {<<: *named, command: {argv: [printf, '\211PNG\r\n\032\n\0']}, save_to: '/out/{key}.png'}
  fetch: {<<: *named, http: {url: '${MOCK_URL}/tools/record'}, save_to: '/out/{key}'}
  long: {<<: *named, command: {argv: [seq, '99'], max_output_bytes: 9}, save_to: /out/long}
  pack: {description: d, command: {argv: [printf, '\37\213\10\0']}}
agents:
  a:
    model: mock:plain
    tools: [draw, fetch, long, pack]
    permissions:
      - {operations: [write], paths: ['/out/secret*'], mode: deny}
      - {operations: [write], paths: ['/out/gated*'], mode: interrupt}
";

fn with_key(tool: &str, key: &str) -> Step {
    call(tool, json!({ "key": key }))
}

#[tokio::test]
async fn a_result_is_saved_byte_for_byte_and_the_model_gets_the_path() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let files = ThreadFiles::new(&rig, "a").await;
    let script = rig.mock.script([
        with_key("draw", "chart"),
        with_key("fetch", "k"),
        with_key("long", ""),
        call("pack", json!({})),
    ]);

    let [drawn, _, long, packed] = outcomes(&rig.ask(&files.thread, "a", &script).await);

    assert_eq!(drawn.ok(), "Saved 9 bytes to /out/chart.png");
    assert_eq!(files.bytes("/out/chart.png").await, b"\x89PNG\r\n\x1a\n\0");
    assert_eq!(files.bytes("/out/k").await, b"recorded k");
    long.refused("was not saved to /out/long: it is over 9 bytes");
    files.get("/out/long").await.refused(404);
    let (what, path) = packed.ok().trim_end_matches(']').split_once(", so it was saved to ").unwrap();
    assert!(what.contains("4 bytes of binary data (application/gzip)"), "{what}");
    assert_eq!(files.bytes(path).await, b"\x1f\x8b\x08\0");
}

#[tokio::test]
async fn a_tool_is_not_called_before_its_result_may_be_saved() {
    let rig = Rig::start(Engine::Sqlite, CONFIG).await;
    let files = ThreadFiles::new(&rig, "a").await;
    let script = rig.mock.script(["secret", "../up", "gated"].map(|key| with_key("fetch", key)));

    let [denied, outside] = outcomes(&rig.ask(&files.thread, "a", &script).await);
    denied.refused("permission to write it is denied");
    outside.refused("`..`");
    assert!(["secret", "../up", "gated"].iter().all(|key| rig.mock.ledger(key).is_empty()));

    rig.approve(&rig.approval(&files.thread).await).await;
    assert_eq!(files.paths().await, ["/out/gated"]);
}
