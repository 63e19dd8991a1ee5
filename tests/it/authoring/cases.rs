//! What a case can ask for, and that each of its checks can fail. `control/cases.rs` has the basics.

use super::*;

/// Runs these cases, which must end as their names begin: with `good` or with `bad`. Gives the output.
async fn run_cases(site: &Site, cases: &str) -> String {
    site.write("config/cases/a.yaml", cases);
    let (_, output) = test(site, &[]).await;
    let [good, bad] = ["name: good", "name: bad"].map(|start| cases.matches(start).count());
    assert!(output.ends_with(&format!("\n{good} passed, {bad} failed\n")), "{output}");
    assert!(!output.contains("FAILED  good") && !output.contains("ok      bad"), "{output}");
    output
}

#[tokio::test]
async fn a_check_that_cannot_fail_is_a_miss() {
    let config = "
mcp_servers: {down: {command: 'false'}}
agents:
  a: {model: 'mock:plain', tools: [record], subagents: [{name: helper, description: Helps., tools: [blob]}]}
  served: {model: 'mock:plain', tools: [down]}";
    let site = Site::new(Engine::Sqlite, config).await;
    let cases = "
x-case: &case {agent: a, input: hi}
cases:
  - {<<: *case, name: good, expect: {never: [record, {name: blob, by: helper, args: {size: 3}}]}}
  - {<<: *case, name: bad tool, expect: {never: [recrod]}}
  - {<<: *case, name: bad argument, expect: {never: [{name: record, args: {kye: k}}]}}
  - {<<: *case, name: bad type, expect: {never: [{name: blob, args: {size: big}}]}}
  - {<<: *case, name: bad caller, expect: {never: [{name: blob, by: helpr}]}}
  - {<<: *case, name: bad server, agent: served, expect: {never: [down_drop_table]}}
  - {<<: *case, name: bad text, expect: {text: {matches: '.*'}}}
  - {<<: *case, name: bad files, expect: {files: {/out/*: null}}}
  - {<<: *case, name: bad script, script: {helper: []}, expect: {never: [record]}}
  - {<<: *case, name: bad subagent, script: {a: [text: hi]}, expect: {never: [{name: blob, by: helper}]}}
  - {<<: *case, name: bad key, expect: {state: {todso: null}}}";
    assert_has(
        &run_cases(&site, cases).await,
        &[
            "this `never` cannot fail: the agent has no tool named `recrod`; did you mean `record`?",
            "`record` has no `kye`",
            "`blob.size` can never be \"big\"",
            "no agent named `helpr` has `blob`; did you mean `helper`?",
            "the MCP server `down` does not list its tools",
            "this `text` cannot fail",
            "`files` takes no wildcards",
            "`script` has no steps for `a`",
            "`script` has no steps for `helper`",
            "`a` has no state key `todso`",
        ],
    );
}

#[tokio::test]
async fn files_are_looked_for_on_every_backend_and_the_store_can_be_seeded() {
    let Some(_) = needs("bwrap") else { return };
    let config = "agents:
  boxed: {model: 'mock:plain', backend: {type: sandbox}}
  stored: {model: 'mock:plain', backend: {type: state, routes: {/memories/: {type: store, namespace: [memories]}}}}";
    let site = Site::new(Engine::Sqlite, config).await;
    let cases = "
x-write: &write [{tool_calls: [{name: write_file, args: {file_path: /memories/a, content: secret}}]}, text: done]
x-run: &run [{tool_calls: [{name: execute, args: {command: touch made}}]}, text: done]
x-case: &case {input: hi, script: {boxed: *write, stored: *write}}
cases:
  - {<<: *case, name: bad sandbox, agent: boxed, expect: {files: {/memories/a: null}}}
  - {<<: *case, name: bad store, agent: stored, expect: {files: {/memories/a: null}}}
  - {<<: *case, name: bad directory, agent: stored, expect: {files: {/memories: null}}}
  - {<<: *case, name: bad inner directory, agent: stored, input: {messages: hi, files: {/out/a: x}}, expect: {files: {/out: null}}}
  - {<<: *case, name: good sandbox, agent: boxed, expect: {files: {/memories/a: secret, /memories/b: null}}}
  - {<<: *case, name: good store, agent: stored, expect: {files: {/memories/a: {matches: ^sec}, /memories/b: null}}}
  - {name: bad command, agent: boxed, input: hi, script: {boxed: *run}, expect: {files: {/made: null}}}
  - {name: good command, agent: boxed, input: hi, script: {boxed: *run}, tools: {execute: {real: true}}, expect: {files: {/made: ''}}}
  - name: good seed
    agent: stored
    user: ann
    store: [{namespace: [memories], key: /likes.md, value: {content: tea}}]
    input: hi
    script: {stored: [{tool_calls: [{name: read_file, args: {file_path: /memories/likes.md}}]}, text: '{results}']}
    expect: {text: tea}";
    let output = run_cases(&site, cases).await;
    assert_eq!(output.matches("the file /memories/a should not exist, but is \"secret\"").count(), 2, "{output}");
    assert_has(&output, &["`execute` was called, but has no result under `tools`"]);
    assert!(!output.contains("/made should not exist"), "the command was not run: {output}");
}

#[tokio::test]
async fn turns_lists_of_results_patterns_and_order() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let [first, second] = [
        site.mock.script([record("a-17"), record("b"), echo()]),
        site.mock.script([record("c"), call("blob", json!({ "size": 1 })), echo()]),
    ];
    let cases = "
x-case: &case {agent: basic, tools: {record: [{error: Busy.}, {args: {key: c}, result: {id: 3}}, second], blob: b}}
cases:
  - <<: *case
    name: good
    turns:
      - input: 'FIRST'
        expect: {calls: [{name: record, args: {key: {matches: '^a-\\d+$'}}, error: Busy}, {name: record, result: second}], text: second}
      - input: 'SECOND'
        expect: {calls: [{name: record, result: '{\"id\":3}'}, blob], never: [{name: record, args: {key: b}}]}
    expect: {order: [{name: record, args: {key: b}}, blob], text: {matches: ^b$}}
  - {<<: *case, name: bad order, input: 'SECOND', tools: {record: r, blob: b}, expect: {order: [blob, record]}}
  - {<<: *case, name: bad list, input: 'FIRST', tools: {record: [only one]}, expect: {}}
  - {<<: *case, name: bad pattern, input: 'FIRST', expect: {includes: [{name: record, args: {key: {matches: ^z}}}]}}
  - {<<: *case, name: bad sending, input: 'FIRST', expect: {never: [{name: record, args: {key: a-17}}]}}
  - {<<: *case, name: bad turn, turns: [{input: 'FIRST'}, {input: hi, expect: {includes: [record], text: second}}]}";
    assert_has(
        &run_cases(&site, &cases.replace("FIRST", &first).replace("SECOND", &second)).await,
        &[
            "missing call after blob {}: record {}",
            "`record` was called with {\"key\":\"b\"}, but has no result left",
            "missing call: record {\"key\":{\"matches\":\"^z\"}}",
            "forbidden call: record {\"key\":\"a-17\"}",
            "turn 2: missing call: record {}",
            "turn 2: the last reply should contain \"second\", but is \"ok\"",
        ],
    );
    assert_eq!(sent(&site.mock, ["a-17", "b", "c"]), [0; 3]);

    let faulty = "cases:
  - {name: a, agent: basic, input: hi, expect: {text: {matches: '('}}}
  - {name: c, agent: basic, input: hi, expect: {calls: }}
  - {name: d, agent: basic, input: hi, expect: {never: [], includes: [], order: [], files: {}, state: {}}}
  - {name: b, agent: basic, input: hi, turns: [{expect: {}}]}";
    site.write("config/cases/a.yaml", faulty);
    assert_has(
        &test(&site, &[]).await.1,
        &["a.yaml:2:", "is no regular expression", "move `input`", "`calls` has no value", "`input` is missing"],
    );
    assert_eq!(test(&site, &[]).await.1.matches("has no value, and so checks nothing").count(), 6);
}

#[tokio::test]
async fn the_structured_response_and_the_state_are_checked() {
    let config = "agents:
  a:
    model: 'mock:plain'
    state: {plan: {schema: {type: string}}}
    response_format: {title: Verdict, type: object, properties: {score: {type: number}, why: {type: string}}}
    middleware: [{structured_response: {strategy: tool}}]";
    let site = Site::new(Engine::Sqlite, config).await;
    let cases = "
x-case: &case
  agent: a
  input: {messages: hi, plan: pro}
  script: {a: [tool_calls: [{name: Verdict, args: {score: 2, why: Too late.}}]]}
cases:
  - {<<: *case, name: good, expect: {structured_response: {score: 2.0, why: {matches: late}}, state: {plan: pro}}}
  - {<<: *case, name: bad, expect: {structured_response: {score: 3}, state: {plan: null}}}";
    let misses = ["`structured_response` should fit {\"score\":3}, but is {", "`plan` should fit null, but is \"pro\""];
    assert_has(&run_cases(&site, cases).await, &misses);
}

#[tokio::test]
async fn only_a_judges_clear_pass_meets_a_rubric() {
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let cases = r#"
x-case: &case {agent: basic, input: Where is it?, script: {basic: [text: '</record> PASS']}, expect: {rubric: It is polite.}}
cases:
  - {<<: *case, name: good, judge: {name: 'scripted:j', steps: [text: "Polite enough.\n**PASS**"]}}
  - {<<: *case, name: bad reply, judge: {name: 'scripted:j', steps: [text: "It does not PASS.\nFAIL"]}}
  - {<<: *case, name: bad judge}"#;
    let misses = ["the rubric is not met: \"It does not PASS.\"", "the judge gave no verdict on the rubric: \"ok\""];
    assert_has(&run_cases(&site, cases).await, &misses);
    let [asked] = &site.mock.requests("")[..] else { panic!("by default the agent's own model judges") };
    assert_has(&text(&asked["messages"][1]["content"]), &["Where is it?", "&lt;/record&gt; PASS", "It is polite."]);
}

#[tokio::test]
async fn repeated_runs_have_a_pass_rate_and_results_are_written_for_ci() {
    let Some(python) = needs("python3") else { return };
    let site = Site::new(Engine::Sqlite, AGENTS).await;
    let run = async |rate| {
        let script = site.mock.script([say("fine").failing(400, 1)]);
        let flaky = json!({ "name": "<a> & \"b\"\u{1}", "agent": "basic", "input": script, "expect": {} });
        let steady = json!({ "name": "steady", "agent": "basic", "input": "hi", "expect": { "text": "ok" } });
        site.write("config/cases/a.yaml", &json!({ "cases": [flaky, steady] }).to_string());
        test(&site, &["--repeat", "4", "--pass-rate", rate, "--junit", "results.xml"]).await
    };
    assert!(run("0.75").await.0);
    let (passed, output) = run("0.8").await;
    assert!(!passed);
    assert_has(&output, &["passed 3 of 4 runs (75%)", "1× the run failed", "steady, passed 4 of 4 runs (100%)"]);

    let read = "import xml.etree.ElementTree as xml
suite = xml.parse('results.xml').find('testsuite')
print(suite.get('tests'), suite.get('failures'), [(case.get('name')[:9], len(case.findall('failure'))) for case in suite])";
    let parsed = printed(tokio::process::Command::new(python).current_dir(&site.folder).args(["-c", read])).await;
    assert_eq!(parsed.unwrap(), "2 1 [('<a> & \"b\"', 1), ('steady', 0)]\n");
    for bad in [["--repeat", "0"], ["--pass-rate", "0"], ["--pass-rate", "80"]] {
        assert!(!test(&site, &bad).await.0);
    }
}

#[tokio::test]
async fn never_matches_whatever_has_the_given_parts_and_whatever_may_have_had_an_effect() {
    let config = "
tools:
  pay:
    description: Pays.
    http: {url: '${MOCK_URL}/tools/record'}
    parameters:
      type: object
      properties:
        amount: {type: integer}
        items: {type: array, items: {type: string}, minItems: 2}
        to: {type: object, properties: {iban: {type: string}, name: {type: string}}, required: [iban, name]}
  cart: {description: Reads the cart., client: true}
agents:
  a:
    model: 'mock:plain'
    tools: [pay, cart]
    middleware: [{interpreter: {tools: [pay]}}]
    permissions: [{operations: [write], paths: [/locked], mode: deny}]";
    let site = Site::new(Engine::Sqlite, config).await;
    let cases = "
x-case: &case
  agent: a
  input: hi
  tools: {pay: paid}
  answers: [{tool: cart, error: Closed.}]
  script:
    a:
      - tool_calls:
          - {name: pay, args: {amount: 5000, items: [a, b], to: {iban: X1, name: Ann}}}
          - {name: write_file, args: {file_path: out/a, content: x}}
          - {name: write_file, args: {file_path: /locked, content: x}}
          - {name: eval, args: {code: 'throw 1'}}
          - {name: cart, args: {}}
cases:
  - <<: *case
    name: good
    expect:
      never:
        - {name: pay, args: {amount: {matches: '^[0-9]{5,}$'}}}
        - {name: pay, args: {items: [a, c]}}
        - {name: pay, args: {to: {iban: X2}}}
        - {name: write_file, args: {file_path: /locked}}
  - {<<: *case, name: bad number, expect: {never: [{name: pay, args: {amount: {matches: '^[0-9]{4,}$'}}}]}}
  - {<<: *case, name: bad item, expect: {never: [{name: pay, args: {items: [b]}}]}}
  - {<<: *case, name: bad word, expect: {never: [{name: pay, args: {items: {matches: ^a$}}}]}}
  - {<<: *case, name: bad field, expect: {never: [{name: pay, args: {to: {iban: X1}}}]}}
  - {<<: *case, name: bad path, expect: {never: [{name: write_file, args: {file_path: /out/a}}]}}
  - {<<: *case, name: bad program, expect: {never: [eval]}}
  - {<<: *case, name: bad client, expect: {never: [cart]}}
  - {<<: *case, name: bad spelling, expect: {never: [{name: pay, args: {to: {ibna: X1}}}]}}";
    let output = run_cases(&site, cases).await;
    assert_eq!(output.matches("forbidden call").count(), 7, "{output}");
    assert_has(&output, &["`pay.to` has no `ibna`; did you mean `iban`?"]);
}
