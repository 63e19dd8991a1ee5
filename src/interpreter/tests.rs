//! The language that a program has, one reaction at a time.

use std::num::{NonZeroU16, NonZeroU32};

use super::{
    CallResult, Delivery, Exit, Form, Interpreter, Interpreters, ProgramLimits, Reaction, Returned, Script,
    check_workflow,
};

const NOW: i64 = 1_800_000_000_000;

async fn start(source: &str, input: Option<&str>, seed: u32) -> (Interpreter, Reaction) {
    let limits = ProgramLimits {
        cpu_seconds: NonZeroU16::MIN,
        memory_mb: NonZeroU16::new(8).unwrap(),
        output_chars: NonZeroU32::new(200).unwrap(),
        ..ProgramLimits::default()
    };
    let tools = ["get_order", "crm-find", "task"].map(str::to_owned).to_vec().into();
    let script = Script { source: source.into(), input: input.map(str::to_owned), tools, seed };
    let mut interpreter = Interpreters::new(limits, false).start(&script).await.unwrap();
    let first = give(&mut interpreter, NOW, &[]).await;
    (interpreter, first)
}

async fn give(interpreter: &mut Interpreter, now: i64, results: &[(usize, Form, &str)]) -> Reaction {
    let results = results.iter().map(|&(call, form, text)| CallResult { call, form, text: text.into() });
    interpreter.deliver(&Delivery { now, results: results.collect() }).await.unwrap()
}

fn value(reaction: Reaction) -> String {
    match reaction.exit {
        Some(Exit::Returned(Returned::Text(text) | Returned::Json(text))) => text,
        other => panic!("{other:?}"),
    }
}

async fn value_of(source: &str) -> String {
    value(start(source, None, 1).await.1)
}

async fn error_of(source: &str) -> String {
    match start(source, None, 1).await.1.exit {
        Some(Exit::Failed(error)) => error,
        other => panic!("{source}: {other:?}"),
    }
}

fn calls(reaction: &Reaction) -> Vec<String> {
    reaction.calls.iter().map(|call| format!("{} {}", call.tool, call.args)).collect()
}

#[tokio::test]
async fn the_last_value_is_given_however_the_code_ends() {
    for source in [
        "const a = await 1; a + 1",
        "const a = await 1;\nreturn a + 1; // done",
        "async function main() { return 2 }\nmain()",
        "const task = 1, tools = 1; task + tools",
        "total = 2; if (total) { total }",
    ] {
        assert_eq!(value_of(source).await, "2", "{source}");
    }
    assert_eq!(start("let a = 1;", None, 1).await.1.exit, Some(Exit::Returned(Returned::Nothing)));
    assert_eq!(
        value_of("[new Map([['a', 1n]]), new Set([2]), '😀'.slice(0, 1)]").await,
        "[{\"a\":1},[2],\"\u{fffd}\"]"
    );
}

#[tokio::test]
async fn calls_come_out_in_order_under_their_own_names() {
    let source = "await Promise.all([tools.getOrder({ id: 1 }), tools.crmFind(), tools['crm-find']({ a: undefined }), \
                  task({ description: 'd', subagentType: 's', label: 'l', responseSchema: { type: 'string' } })])";
    let task = r#"task {"description":"d","subagent_type":"s","response_schema":{"type":"string"}}"#;
    assert_eq!(calls(&start(source, None, 1).await.1), [r#"get_order {"id":1}"#, "crm-find {}", "crm-find {}", task]);
}

#[tokio::test]
async fn a_result_is_a_value_a_text_or_an_exception() {
    let source = "const all = await Promise.allSettled([1, 2, 3, 4].map(() => tools.get_order({})));
                  all.map((it) => it.value ?? [it.reason.name, it.reason.tool, it.reason.message])";
    let (mut interpreter, _) = start(source, None, 1).await;
    let results = [
        (3, Form::Error, "no"),
        (0, Form::ValueOrText, "{\"a\": 1}"),
        (1, Form::ValueOrText, "{oops"),
        (2, Form::Text, "7"),
    ];
    let all = value(give(&mut interpreter, NOW, &results).await);
    assert_eq!(all, r#"[{"a":1},"{oops","7",["ToolError","get_order","no"]]"#);
}

#[tokio::test]
async fn a_large_id_is_passed_on_exactly() {
    let (mut interpreter, _) = start("await tools.crmFind(await tools.get_order({}))", None, 1).await;
    let order = r#"{"id":9007199254740993,"small":1234567890123456,"text":"9007199254740993"}"#;
    let next = give(&mut interpreter, NOW, &[(0, Form::ValueOrText, order)]).await;
    assert_eq!(calls(&next), [format!("crm-find {order}")]);
    assert_eq!(value_of("JSON.stringify({ id: 9007199254740993n })").await, r#"{"id":9007199254740993}"#);
}

#[tokio::test]
async fn the_first_result_given_wins_a_race() {
    for (first, second) in [(0, 1), (1, 0)] {
        let (mut interpreter, _) = start("Promise.race([tools.get_order({}), tools.crmFind({})])", None, 1).await;
        let results = [(first, Form::Text, "first"), (second, Form::Text, "second")];
        assert_eq!(value(give(&mut interpreter, NOW, &results).await), "first");
    }
}

#[tokio::test]
async fn the_clock_moves_only_with_results() {
    let source = "const before = [Date.now(), +new Date(), +new (new Date(0).constructor)(), Date.parse(Date())];
                  await tools.get_order({});
                  [...before, Date.now(), +new Date(5), new Date() instanceof Date, typeof performance, typeof WeakRef]";
    let (mut interpreter, _) = start(source, None, 1).await;
    let shown = value(give(&mut interpreter, NOW + 7, &[(0, Form::Text, "")]).await);
    assert_eq!(shown, format!(r#"[{NOW},{NOW},{NOW},{NOW},{},5,true,"undefined","undefined"]"#, NOW + 7));
}

#[tokio::test]
async fn random_numbers_follow_from_the_seed() {
    let numbers = async |seed| value(start("[Math.random(), Math.random()]", None, seed).await.1);
    // A waiting program replays these after an upgrade, so they are part of the storage format.
    assert_eq!(numbers(7).await, "[0.13706416856755554,0.9981013060436409]");
    assert_ne!(numbers(u32::MAX).await, numbers(7).await);
}

#[tokio::test]
async fn an_error_has_its_line() {
    let error = error_of("const a = 1;\nfunction f(b) {\n  return b.c.d;\n}\nf({});").await;
    assert_eq!(
        error,
        "TypeError: cannot read property 'd' of undefined\n  at line 3: return b.c.d;\n  at line 5: f({});"
    );
    assert!(error_of("1;\nconst = 2;").await.ends_with("at line 2: const = 2;"));
    assert!(error_of("1;\nnull.x;\nreturn 1").await.contains("at line 2: null.x;"));
    assert!(error_of("\nawait tools.refund({})").await.ends_with("`tools` has only: get_order, crm-find, task."));
    assert!(!error_of("tools.getOrder({}).filter(String)").await.contains("has only"));
    assert!(error_of("JSON.parse({})").await.ends_with("parsed already."));
    assert!(error_of("task({ description: 'd', subagent: 's' })").await.contains("and nothing else"));
    assert!(error_of("await tools.get_order(7)").await.contains("takes one object"));
    assert!(error_of("await tools.get_order({ id: tools.crmFind() })").await.contains("an `await` is missing"));
    assert!(error_of("throw { code: 7 }").await.contains(r#"uncaught {"code":7}"#));
    assert!(error_of("await new Promise(() => {})").await.contains("nothing will ever settle"));

    let (mut interpreter, _) = start("1;\nawait tools.get_order({});", None, 1).await;
    let error = "ToolError in `get_order`: gone\n  at line 2: await tools.get_order({});";
    assert_eq!(give(&mut interpreter, NOW, &[(0, Form::Error, "gone")]).await.exit, Some(Exit::Failed(error.into())));
}

#[tokio::test]
async fn an_error_that_nothing_awaited_is_printed() {
    let source = "const late = Promise.reject(new Error('awaited'));\n(async () => null.x)();\nawait 0;\nawait late.catch(() => 1)";
    let printed = start(source, None, 1).await.1.printed;
    let error = "TypeError: cannot read property 'x' of null\n  at line 2: (async () => null.x)();";
    assert_eq!(printed, format!("Nothing awaited or caught this: {error}\n"));
}

#[tokio::test]
async fn a_program_cannot_catch_the_end_of_its_time() {
    let error = error_of("await 0;\nconsole.log();\nfor (;;) { try { for (;;) {} } catch {} }").await;
    assert!(error.starts_with("It ran for more than 1 s") && error.contains("at or after line 2"), "{error}");
}

#[tokio::test]
async fn memory_is_capped_however_it_is_taken() {
    for source in [
        "'x'.repeat(1e8)",
        "const all = []; for (;;) all.push({ all })",
        "for (;;) tools.get_order({ a: 'x'.repeat(9999) })",
    ] {
        let error = error_of(source).await;
        assert!(error.starts_with("It needed more than 8 MiB"), "{source}: {error}");
    }
}

#[tokio::test]
async fn a_loop_that_never_waits_is_stopped_at_the_limit_on_calls() {
    assert!(error_of("for (;;) tools.get_order({})").await.contains("more than 2000 calls"));
}

#[tokio::test]
async fn output_is_cut_and_kept_when_the_program_fails() {
    let (_, reaction) =
        start("console.log('a', { b: 1 }); for (let i = 0; i < 999; i++) console.log(); null.x", None, 1).await;
    assert!(reaction.printed.starts_with("a {\"b\":1}\n") && reaction.printed.len() < 300);
    assert_eq!(reaction.printed.matches("output_chars").count(), 1);
    assert!(value_of("'é'.repeat(999)").await.starts_with(&format!("{}\n[The rest", "é".repeat(200))));
}

#[tokio::test]
async fn a_workflow_gets_its_input_and_gives_its_whole_answer() {
    let source = "const n = await 999;\nexport default async ({ text }) => text.repeat(n)";
    assert_eq!(value(start(source, Some(r#"{"text": "é"}"#), 1).await.1), "é".repeat(999));
    let (_, reaction) = start("export default () => {\n  secret.x\n}", Some("{}"), 1).await;
    assert_eq!(reaction.exit, Some(Exit::Failed("ReferenceError: secret is not defined\n  at line 2".into())));
}

#[test]
fn a_workflow_is_checked_without_being_run() {
    assert_eq!(check_workflow("for (;;) {}\nconst f = () => 1\nexport { f as default } // end"), Ok(()));
    assert_eq!(check_workflow("export default () => {\n  let a = ;\n}").unwrap_err().place, Some((2, 11)));
    assert!(check_workflow("export function run() {}").unwrap_err().message.contains("export default"));
    assert!(check_workflow("import a from './a.js'; export default a").unwrap_err().message.contains("one file"));
}
