use proptest::{prelude::*, test_runner::RngSeed};

use super::{variables::expand, *};

fn environment(name: &str) -> Option<String> {
    let variables = [("STEPS", "12"), ("EMPTY", ""), ("SECRET", "hunter2"), ("SLY", "x\ndebug: true\n# ${STEPS}")];
    variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
}

fn agent(yaml: &str) -> AgentConfig {
    let (config, faults) = Config::parse(yaml, &environment);
    faults.or(config).unwrap().unwrap().agents.get("a").unwrap().value.clone()
}

fn faults(yaml: &str) -> Vec<String> {
    let report = Config::parse(yaml, &environment).1.to_string();
    report.lines().skip(1).map(|line| line.trim_start_matches("built-in:").to_owned()).collect()
}

#[test]
fn variables_expand_with_defaults_and_can_be_escaped() {
    for (text, expanded) in [
        ("a${STEPS}b${STEPS}", "a12b12"),
        ("${UNSET:-x}${EMPTY:-y}${STEPS:-z}", "xy12"),
        ("${UNSET:-${STEPS}}", "12"),
        ("${UNSET:-{user}}", "{user}"),
        ("[${EMPTY}]", "[]"),
        ("$${STEPS} costs $5", "${STEPS} costs $5"),
    ] {
        assert_eq!(expand(text, &environment).as_deref(), Ok(expanded));
    }
    for (text, cause) in [("${UNSET}", "`UNSET` is not set"), ("${STEPS", "never closed"), ("${a b}", "not a variable")]
    {
        assert!(expand(text, &environment).unwrap_err().contains(cause), "{text}");
    }
}

#[test]
fn a_variable_is_only_ever_a_value() {
    let agent = agent("agents:\n  a:\n    system_prompt: ${SLY}\n    recursion_limit: ${STEPS}");
    assert_eq!(agent.rest.system_prompt.map(|prompt| prompt.text), environment("SLY"));
    assert_eq!((agent.own.debug, agent.rest.recursion_limit.unwrap().get()), (false, 12));
}

#[test]
fn a_webhook_secret_that_is_missing_or_unset_is_one_fault() {
    for (secret, cause) in [("", "add the key"), (", secret: ~", "add the key"), (", secret: '${UNSET}'", "is not set")]
    {
        let found = faults(&format!("agents: {{a: {{}}}}\nwebhooks: {{allow: ['https://example.com']{secret}}}"));
        assert!(matches!(&found[..], [only] if only.contains(cause)), "{found:?}");
    }
}

#[test]
fn a_fault_shows_a_variable_by_its_name() {
    assert_eq!(
        faults("agents:\n  a:\n    recursion_limit: ${SECRET}\n    tool_execution: ${SECRET}"),
        [
            "3:22: `recursion_limit` must be a whole number, not `${SECRET}`",
            "4:21: `tool_execution`: `${SECRET}` is not a choice; use one of: concurrent, serial",
        ]
    );
}

#[test]
fn a_number_out_of_range_is_told_which_way_to_go() {
    assert_eq!(
        faults("agents: {a: {}}\nlimits:\n  memory_mb: 99999999999\n  body_mb: 0\n  file_mb: 1e30"),
        [
            "3:14: `memory_mb` must be a smaller number, not `99999999999`",
            "4:12: `body_mb` must be a whole number above 0, not `0`",
            "5:12: `file_mb` must be a smaller number, not `1e30`",
        ]
    );
}

#[test]
fn a_scalar_is_read_as_the_type_that_is_wanted() {
    let agent = agent("agents:\n  a: {debug: 'true', recursion_limit: \"7\", description: 1.10, system_prompt: no}");
    assert_eq!((agent.own.debug, agent.rest.recursion_limit.unwrap().get()), (true, 7));
    assert_eq!((agent.rest.description.unwrap(), agent.rest.system_prompt.unwrap().text), ("1.10".into(), "no".into()));
}

#[test]
fn anchors_merge_under_a_mappings_own_keys() {
    let agent =
        agent("x-usual: &usual {description: usual, debug: true}\nagents:\n  a: {<<: *usual, description: own}");
    assert_eq!((agent.rest.description.as_deref(), agent.own.debug), (Some("own"), true));
}

#[test]
fn every_fault_is_reported_once_at_its_own_place() {
    let yaml = "\
lisen: x
tools:
  t:
    http: {ulr: Misspelt and so also missing.}
  u: {http: {}}
agents:
  a:
    debug: maybe
    tools: search
    max_concurrent: 0
    model: {name: x, temprature: 1}
    subagents:
      - {name: s, mode: frok, sytem_prompt: x}
    middleware:
      - summarization: {keep: {mesages: 3}}
    system_prompt: ${UNSET}
    debug: true
";
    assert_eq!(
        faults(yaml),
        [
            "1:1: unknown key `lisen`; did you mean `listen`?",
            "4:12: unknown key `ulr`; did you mean `url`?",
            "5:7: `http` has no `url`; add one",
            "8:12: `debug` must be `true` or `false`, not `maybe`",
            "9:12: `tools` must be a list such as `[a, b]`, not `search`",
            "10:21: `max_concurrent` must be a whole number above 0, not `0`",
            "11:22: unknown key `temprature`; did you mean `temperature`?",
            "13:25: `mode`: `frok` is not a choice; did you mean `fork`?",
            "13:31: unknown key `sytem_prompt`; did you mean `system_prompt`?",
            "15:32: unknown key `mesages`; did you mean `messages`?",
            "16:20: the environment variable `UNSET` is not set; set it, or write `${UNSET:-a default}`",
            "17:5: `debug` is already set at built-in:8:5; keep one of them",
        ]
    );
}

#[test]
fn what_is_not_a_config_gets_one_fault_that_says_why() {
    let mut bomb = "x-0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n".to_owned();
    bomb.extend((1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 8].join(", "))));
    for (yaml, cause) in [
        ("", "there are no agents"),
        ("- a", "a config is a mapping"),
        ("agents:\n\ta: {}", "not valid YAML"),
        ("agents: {a: {}}\n---\nagents: {}", "a second document"),
        ("agents: &a {a: *a}", "inside its own anchor"),
        ("agents: {a: {system_prompt: !include p.md}}", "tags are not supported"),
        ("agents:\n  a:\n    tools: []\n    debug:\u{a0}true\n    skills: []", "4:1: this line has a no-break space"),
        ("agents:\n  a:\n    debug:\u{a0}true", "3:5: this line has a no-break space"),
        ("agents:\n\u{a0}\u{a0}a: {}", "2:1: this line has a no-break space"),
        (&bomb, "use fewer aliases"),
    ] {
        assert!(matches!(&faults(yaml)[..], [fault] if fault.contains(cause)), "{yaml}: {:?}", faults(yaml));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn how_an_editor_saves_a_file_changes_nothing(
        mark in "\u{feff}?",
        endings in prop::collection::vec("[ \t]{0,2}\r?\n", 5),
        last in " {0,2}(\r?\n){0,2}",
    ) {
        let lines = ["agents:", "  a:", "    system_prompt: |", "      One.", ""];
        let body: String = lines.iter().zip(&endings).map(|(line, ending)| format!("{line}{ending}")).collect();
        let prompt = agent(&format!("{mark}{body}      Two.{last}")).rest.system_prompt;
        prop_assert_eq!(prompt.as_ref().map(|prompt| &*prompt.text), Some("One.\n\nTwo.\n"));
    }
}
