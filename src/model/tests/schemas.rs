use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::schema::{OpenaiFormat, PlainNames, for_anthropic, portable};

fn object_of(field: &Value) -> Value {
    json!({ "type": "object", "properties": { "a": field }, "required": ["a"] })
}

#[test]
fn an_odd_parameter_is_put_in_the_form_that_every_api_takes() {
    let text = json!({ "type": "string" });
    for (odd, usual) in [
        (json!({ "type": "array" }), json!({ "type": "array", "items": {} })),
        (json!({ "type": ["list", "None"], "items": "str" }), json!({ "type": ["array", "null"], "items": text })),
        (json!({ "type": "array", "items": [text] }), json!({ "type": "array", "items": {}, "prefixItems": [text] })),
        (json!({ "minimum": 0, "exclusiveMinimum": true }), json!({ "exclusiveMinimum": 0 })),
        (json!({ "maximum": 9, "exclusiveMaximum": false }), json!({ "maximum": 9 })),
        (json!({ "type": "any", "description": null, "enum": [], "$ref": "#/gone" }), json!({})),
        (json!({ "pattern": "^[\\w-.]+$" }), json!({ "description": r#"(pattern: "^[\\w-.]+$")"# })),
        (json!({ "properties": { "a": { "type": "STRING", "required": true } }, "type": "dict" }), object_of(&text)),
        (json!({ "else": "no", "multipleOf": 0, "minContains": "1", "dependentRequired": [] }), json!({})),
        (json!({ "multipleOf": 2, "x-unit": "kg" }), json!({ "multipleOf": 2, "x-unit": "kg" })),
        (json!({ "pattern": "^a+$", "default": null }), json!({ "pattern": "^a+$", "default": null })),
    ] {
        assert_eq!(portable(&object_of(&odd)), object_of(&usual));
    }
    let named_like_keywords = json!({ "type": "object", "properties": { "id": text, "type": text, "required": text } });
    assert_eq!(portable(&named_like_keywords), named_like_keywords);
    let defined = json!({ "$ref": "#/$defs/A", "$defs": { "A": object_of(&text) } });
    assert_eq!(portable(&defined)["properties"], json!({ "a": text }));
}

#[test]
fn alternatives_at_the_root_become_one_flat_object_with_no_dangling_reference() {
    let mut branches: Vec<_> = (0..6000).map(|at| object_of(&json!({ "const": at }))).collect();
    branches.push(json!({ "properties": { "b": { "$ref": "#/anyOf/0/properties/a" } } }));
    let merged = &portable(&json!({ "anyOf": branches }))["properties"];
    assert_eq!((merged["a"]["anyOf"].as_array().unwrap().len(), &merged["b"]), (6000, &json!({})));
}

#[test]
fn names_that_would_collide_are_kept_apart_and_come_back() {
    let args: crate::base::Object =
        from(json!({ "$top": 1, "_top": 2, "@top": 3, "名": 4, "字": 5, "x".repeat(70): 6 }));
    let names = PlainNames::of(&portable(&json!({ "properties": args }))).unwrap();
    let (plain, rule) = (names.to_plain(&args), regex::Regex::new("^[a-zA-Z0-9_.-]{1,64}$").unwrap());
    assert!(plain.len() == args.len() && plain.keys().all(|name| rule.is_match(name)), "{plain:?}");
    assert_eq!(names.to_own(&plain), args);
}

#[test]
fn an_answer_is_held_only_to_what_its_provider_knows() {
    let for_openai = |schema: &Value| {
        let format = json!(OpenaiFormat::new(schema));
        (format["strict"] == true).then(|| format["schema"]["properties"]["a"].clone())
    };
    let for_claude = |schema: &Value| for_anthropic(schema).map(|closed| closed["properties"]["a"].clone());

    let link = json!({ "type": "string", "format": "uri" });
    assert_eq!(for_openai(&object_of(&link)), Some(json!({ "type": "string", "description": r#"(format: "uri")"# })));
    assert_eq!(for_claude(&object_of(&link)), Some(link.clone()));
    let set = object_of(&json!({ "type": "array", "items": { "type": "null" }, "uniqueItems": true }));
    assert_eq!(for_openai(&set).unwrap()["description"], "(uniqueItems: true)");

    let mut referring = object_of(&json!({ "$ref": "#/$defs/A", "description": "One." }));
    referring["$defs"] = json!({ "A": object_of(&json!({ "$ref": "#/$defs/B" })), "B": link });
    assert_eq!(
        [for_openai(&referring), for_claude(&referring)],
        [(); 2].map(|()| Some(json!({ "$ref": "#/$defs/A" })))
    );
    referring["$defs"]["B"] = json!({ "anyOf": [{ "$ref": "#/$defs/A" }, { "type": "null" }] });
    assert!(for_openai(&referring).is_some() && for_claude(&referring).is_none());

    for open in [
        json!({ "type": "object" }),
        json!({ "type": ["object", "null"], "additionalProperties": { "type": "integer" } }),
        json!({ "type": "object", "patternProperties": { "^a": link }, "additionalProperties": false }),
        json!({ "type": "array" }),
        json!({ "description": "Anything." }),
    ] {
        assert_eq!([for_openai(&object_of(&open)), for_claude(&object_of(&open))], [None, None], "{open}");
    }
}

fn odd_schema() -> impl Strategy<Value = Value> {
    let keywords = vec![
        "type",
        "items",
        "properties",
        "required",
        "minimum",
        "exclusiveMinimum",
        "anyOf",
        "allOf",
        "$ref",
        "pattern",
        "enum",
        "$defs",
        "additionalProperties",
        "a",
        "$top",
    ];
    let leaves = vec![json!(null), json!(true), json!(1), json!("array"), json!("object"), json!("#"), json!("(")];
    prop::sample::select(leaves).prop_recursive(4, 40, 4, move |inner| {
        let fields = prop::collection::vec((prop::sample::select(keywords.clone()), inner.clone()), 0..5);
        prop_oneof![4 => fields.prop_map(Value::from_iter), 1 => prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn any_parameters_come_out_as_a_valid_schema(odd in odd_schema()) {
        let spec = ToolSpec::new("t", "", object_of(&odd));
        let sent: Value = serde_json::from_str(spec.plainly_named_parameters().get()).unwrap();
        prop_assert!(jsonschema::draft202012::meta::is_valid(&sent), "{sent}");
        prop_assert_eq!(&portable(&odd)["type"], "object");
        for_anthropic(&odd);
    }
}
