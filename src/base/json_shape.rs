//! Measuring JSON before it is parsed.

use super::PER_VALUE;

/// The size of a JSON text, measured without building it.
#[derive(Debug, PartialEq)]
pub(crate) struct JsonShape {
    pub depth: usize,
    /// An empty array or object counts twice.
    pub values: usize,
}

impl JsonShape {
    pub fn of(mut text: &[u8]) -> Self {
        let (mut shape, mut level) = (Self { depth: 0, values: 1 }, 0_usize);
        while let [byte, rest @ ..] = text {
            text = rest;
            match byte {
                b'"' => text = after_string(rest),
                b'[' | b'{' => {
                    level += 1;
                    shape = Self { depth: shape.depth.max(level), values: shape.values + 1 };
                }
                b']' | b'}' => level = level.saturating_sub(1),
                b',' => shape.values += 1,
                _ => {}
            }
        }
        shape
    }

    /// What a text takes once it is parsed, which can be fifty times its length.
    pub fn parsed_weight(text: &str) -> usize {
        text.len() + PER_VALUE * Self::of(text.as_bytes()).values
    }
}

fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
        if text[at] == b'"' {
            return &text[at + 1..];
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    &[]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::JsonShape;

    fn parsed_shape(value: &Value) -> JsonShape {
        let children: Vec<_> = match value {
            Value::Array(items) => items.iter().map(parsed_shape).collect(),
            Value::Object(fields) => fields.values().map(parsed_shape).collect(),
            _ => return JsonShape { depth: 0, values: 1 },
        };
        JsonShape {
            depth: 1 + children.iter().map(|child| child.depth).max().unwrap_or(0),
            values: 1 + children.iter().map(|child| child.values).sum::<usize>().max(1),
        }
    }

    fn json() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"[\[\]{},"\\é]{0,5}"#;
        prop_oneof![any::<i8>().prop_map(Value::from), TEXT.prop_map(Value::from)].prop_recursive(5, 40, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((TEXT, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn text_has_the_shape_of_what_it_parses_to(value in json(), cut in any::<prop::sample::Index>()) {
            let (text, shape) = (value.to_string(), parsed_shape(&value));
            prop_assert!(JsonShape::of(&text.as_bytes()[..cut.index(text.len())]).values <= shape.values);
            prop_assert_eq!(JsonShape::of(text.as_bytes()), shape);
        }
    }
}
