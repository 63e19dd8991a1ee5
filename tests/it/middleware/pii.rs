use super::*;

const ADDRESS: &str = "ann@example.com";

#[tokio::test]
async fn personal_data_reaches_neither_the_model_nor_the_state() {
    let middleware =
        "{pii: {pii_type: email, apply_to_tool_results: true}}, {pii: {pii_type: credit_card, strategy: mask}}";
    let rig = rig_of(&[agent("a", middleware, "")]).await;
    let script = rig.mock.script([record("bob@example.com"), echo()]);
    let said = json!([{ "type": "text", "text": format!("{script} {ADDRESS} pays with 4111 1111 1111 1111") }]);
    let request = json!({ "assistant_id": "a", "input": { "messages": [{ "role": "user", "content": said }] } });
    let values = rig.wait(&rig.thread().await, request).await;

    let clean = format!("{script} [REDACTED_EMAIL] pays with ****-****-****-1111");
    assert_eq!(values["messages"][0]["content"][0]["text"], clean);
    assert_eq!(answer(&values), "recorded [REDACTED_EMAIL]");
    assert!(!json!(rig.mock.requests(&script)).to_string().contains(ADDRESS));
}

#[tokio::test]
async fn a_reply_is_cleaned_before_any_of_it_is_streamed() {
    let rig = rig_of(&[agent("a", "{pii: {pii_type: credit_card, apply_to_output: true}}", "")]).await;
    let (thread, script) = (rig.thread().await, rig.mock.script([say("Use 4111 1111 1111 1111 please")]));
    let modes = ["messages-tuple", "values", "updates"];
    let request = json!({ "assistant_id": "a", "input": user(&script), "stream_mode": modes });
    let frames = rig.stream(&thread, request).await.all().await;

    assert_eq!(streamed_text(&frames), "Use [REDACTED_CREDIT_CARD] please");
    assert_eq!(answer(&rig.values(&thread).await), streamed_text(&frames));
    assert!(!format!("{frames:?}").contains("4111 "));
}

#[tokio::test]
async fn a_blocked_input_fails_its_own_run_and_no_later_one() {
    let rig = rig_of(&[agent("a", "{pii: {pii_type: email, strategy: block}}", "")]).await;
    let thread = rig.thread().await;
    let blocked = failure(&rig.ask(&thread, "a", ADDRESS).await);
    assert_eq!(blocked, "PIIDetectionError: the input holds personal data of the type `email`");
    assert!(rig.mock.requests("").is_empty());
    assert_eq!(texts(&rig.ask(&thread, "a", "sorry").await), ["[REDACTED_EMAIL]", "sorry", "ok"]);
}
