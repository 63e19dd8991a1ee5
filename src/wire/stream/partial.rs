//! The best reading of a JSON object that is still being written.

use crate::base::Object;

/// Closes whatever is open. If the text stops where that is not enough, such as in a key, the
/// unfinished member is left out.
pub(crate) fn parse_unfinished(text: &str) -> Option<Object> {
    let (mut closers, mut in_string, mut escape) = (Vec::new(), false, None);
    let mut last_member = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escape.is_some_and(|start| start + 1 == at) => {}
            b'\\' if in_string => escape = Some(at),
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                last_member = at + 1;
            }
            b'}' | b']' => {
                closers.pop();
                last_member = at + 1;
            }
            b',' => last_member = at,
            _ => {}
        }
    }
    let closers: String = closers.into_iter().rev().collect();
    let closed = |end: usize, quote: &str| serde_json::from_str(&[&text[..end], quote, &closers].concat()).ok();
    closed(text.len(), if in_string { "\"" } else { "" })
        .or_else(|| closed(escape.filter(|start| in_string && *start > last_member)?, "\""))
        .or_else(|| closed(last_member, ""))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn reads_as_much_as_has_been_written() {
        for (text, expected) in [
            (r#"{"pa"#, json!({})),
            (r#"{"path": "/a"#, json!({ "path": "/a" })),
            (r#"{"path": "/a\u00"#, json!({ "path": "/a" })),
            (r#"{"path": "}\"", "lines": [1, 2"#, json!({ "path": "}\"", "lines": [1, 2] })),
            (r#"{"a": {"b": 1}, "c": tr"#, json!({ "a": { "b": 1 } })),
        ] {
            assert_eq!(parse_unfinished(text).map(Value::Object), Some(expected), "{text}");
        }
    }

    #[test]
    fn every_start_of_an_object_has_a_reading() {
        let text = r#"{"a": [1.5e3, {"b\\": null}, "é\n\ud83d\ude42"], "c": {"d": true}, "e": -1}"#;
        for (end, _) in text.char_indices().skip(1) {
            assert!(parse_unfinished(&text[..end]).is_some(), "{}", &text[..end]);
        }
    }
}
