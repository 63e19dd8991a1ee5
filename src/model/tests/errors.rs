use std::time::Duration;

use super::{
    ModelErrorKind::{ContextOverflow, Refused, Transient},
    *,
};
use crate::base::header;

fn answered(status: u16, headers: &[(&str, &str)], body: Value) -> Failure {
    let headers = headers.iter().map(|(name, value)| header(name, value).unwrap()).collect();
    Failure::of_response(status, &headers, &body.as_str().map_or_else(|| body.to_string(), str::to_owned))
}

fn saying(message: &str) -> Value {
    json!({ "error": { "message": message, "code": null } })
}

#[test]
fn a_status_and_its_body_say_what_to_do() {
    let cases = [
        (400, saying("prompt is too long: 9 tokens > 8 maximum"), ContextOverflow),
        (400, json!({ "error": { "message": "No.", "code": "context_length_exceeded" } }), ContextOverflow),
        (
            400,
            json!({ "error": { "code": 400, "message": "request exceeds the available context size" } }),
            ContextOverflow,
        ),
        (400, json!([saying("The input exceeds the maximum number of tokens allowed")]), ContextOverflow),
        (422, json!("This model's Maximum Context Length is 8"), ContextOverflow),
        (413, json!(""), ContextOverflow),
        (429, saying("Request too large for gpt-5.4 on tokens per min (TPM): Limit 30000"), ContextOverflow),
        (400, saying("Range of input length should be [1, 129024]"), ContextOverflow),
        (500, saying("prompt too long; exceeded max context length by 9 tokens"), ContextOverflow),
        (400, saying("invalid params, context window exceeds limit"), ContextOverflow),
        (400, saying("Current length is 9000 while limit is 8192"), ContextOverflow),
        (429, saying("reduce the length of the messages"), Transient),
        (429, json!({ "error": { "code": "insufficient_quota" } }), Refused),
        (429, json!({ "error": { "details": { "error_code": "enforced_spend_limit_reached" } } }), Refused),
        (500, saying("image input is not supported"), Refused),
        (408, json!(""), Transient),
        (409, json!(""), Transient),
        (529, saying("Overloaded"), Transient),
        (502, json!("<html>Bad gateway</html>"), Transient),
        (400, saying("bad"), Refused),
        (401, saying("bad key"), Refused),
    ];
    for (status, body, kind) in cases {
        assert_eq!(answered(status, &[], body.clone()).kind, kind, "{status} {body}");
    }
    assert_eq!(answered(401, &[], saying("bad key")).what, "answered 401: bad key");
    assert_eq!(answered(400, &[("x-should-retry", "true")], saying("")).kind, Transient);
    assert_eq!(answered(503, &[("x-should-retry", "false")], saying("")).kind, Refused);
}

#[test]
fn a_wait_is_read_in_each_of_its_spellings() {
    let wait = |headers| answered(429, headers, saying("")).wait;
    assert_eq!(wait(&[("retry-after", "1.5")]), Some(Duration::from_millis(1500)));
    assert_eq!(wait(&[("retry-after", "9"), ("retry-after-ms", "250")]), Some(Duration::from_millis(250)));
    assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]), Some(Duration::ZERO));
    assert!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")]) > Some(Duration::from_secs(3600)));
    assert_eq!(wait(&[("retry-after", "-1"), ("retry-after-ms", "NaN")]), None);
    for (message, millis) in
        [("Please try again in 1m2.5s. See the docs.", 62_500), ("Please retry after 20 seconds.", 20_000)]
    {
        let error = json!({ "code": "rate_limit_exceeded", "message": message });
        assert_eq!(Failure::in_responses_stream(&error).wait, Some(Duration::from_millis(millis)));
    }
    let gemini = json!({ "error": { "details": [{}, { "retryDelay": "17s" }] } });
    assert_eq!(answered(429, &[], gemini).wait, Some(Duration::from_secs(17)));
}

#[test]
fn an_error_inside_a_stream_is_judged_like_any_other() {
    fn kind<D: Dialect>(event: Value) -> ModelErrorKind {
        read::<D>(&sse(&[event])).unwrap_err().kind
    }
    let typed = |name| json!({ "type": "error", "error": { "type": name, "message": "No." } });
    assert_eq!(kind::<Anthropic>(typed("overloaded_error")), Transient);
    assert_eq!(kind::<Anthropic>(typed("invalid_request_error")), Refused);
    assert_eq!(kind::<Chat>(json!({ "error": { "code": 402, "message": "No credit." } })), Refused);
    assert_eq!(kind::<Chat>(json!({ "choices": [{ "error": { "code": "400" } }] })), Refused);
    assert_eq!(kind::<Chat>(json!({ "error": "maximum context length" })), ContextOverflow);
    assert_eq!(kind::<Gemini>(json!({ "error": { "code": 403 } })), Refused);
    let failed = |code| json!({ "type": "response.failed", "response": { "error": { "code": code } } });
    assert_eq!(kind::<Responses>(failed("server_error")), Transient);
    assert_eq!(kind::<Responses>(failed("vector_store_timeout")), Transient);
    for code in ["invalid_prompt", "image_too_large", "bio_policy", "one_that_is_new"] {
        assert_eq!(kind::<Responses>(failed(code)), Refused);
    }
    assert_eq!(
        kind::<Responses>(json!({ "type": "error", "message": "It exceeds the context window." })),
        ContextOverflow
    );
    assert_eq!(kind::<Responses>(json!({ "type": "error", "error": { "code": "insufficient_quota" } })), Refused);
}
