//! What a program can take, and what it can reach.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_program_that_never_ends_costs_one_call() {
    let endless = [
        "for (;;) {}",
        "/(a+)+$/.test('a'.repeat(60) + 'b')",
        // It never returns to the interpreter's loop, so only the kernel can stop it.
        "Array.prototype.reverse.call({ length: 2 ** 53 - 1 })",
    ];
    run_beside_another_users_stream(
        "cpu_seconds: 1",
        endless.map(|code| (code, "more than 1 s of processor time")),
        async |_| {},
    )
    .await;
}

#[tokio::test]
async fn a_program_that_takes_too_much_costs_one_call() {
    let runaways = [
        ("new ArrayBuffer(2 ** 30)", "more than 8 MiB of memory"),
        ("const all = []; for (;;) all.push('x'.repeat(1000) + all.length)", "more than 8 MiB of memory"),
        ("const f = () => f() + 1; f()", "Maximum call stack size exceeded"),
        ("for (;;) await tools.read_file({ file_path: '/none' }).catch(() => {})", "more than 20 calls"),
        ("for (;;) await tools.blob({ size: 900000 })", "of its calls came to more than 8 MiB"),
        (
            "await tools.record({ key: 'a', all: Array(100).fill(Array(1000).fill(0)) })",
            "calls came to more than 8 MiB",
        ),
    ];
    run_beside_another_users_stream("memory_mb: 8, calls: 20", runaways, async |_| {}).await;
}

#[tokio::test]
async fn a_killed_interpreter_costs_one_call() {
    let killed = [("await tools.record({ key: 'a' })", "The interpreter stopped: signal: 9")];
    let kill_it = async |rig: &Rig| {
        let held = rig.mock.hold("a");
        held.reached().await;
        kill(interpreters(&rig.node)[0]);
        held.open();
    };
    run_beside_another_users_stream("", killed, kill_it).await;
}

/// Each runaway is some code, and the cause that its error must name. `meanwhile` begins before any of them.
async fn run_beside_another_users_stream<const N: usize>(
    limits: &str,
    runaways: [(&str, &str); N],
    meanwhile: impl AsyncFnOnce(&Rig),
) {
    let settings = format!(
        "limits: {{programs: {{{limits}}}}}\n\
         auth: {{keys: [{{digest: '{}', identity: ann}}, {{digest: '{}', identity: bob}}]}}",
        key_digest("ann-key"),
        key_digest("bob-key")
    );
    let rig = start(Engine::Sqlite, &settings).await;
    let [ann, bob] = ["ann-key", "bob-key"].map(|key| rig.with_header("x-api-key", key));
    let [begun, midway, end] = [(); 3].map(|()| Gate::default());
    let script = rig.mock.script([tokens(20).held_after(10, &midway).and(record("aside")), say("end").held(&end)]);
    let request = json!({ "assistant_id": "analyst", "input": user(script), "stream_mode": "messages-tuple" });
    let mut stream = bob.stream(&bob.thread().await, request).await;
    midway.reached().await;

    let run = async |(code, cause): (&str, &str)| {
        let script = rig.mock.script([eval(code).held(&begun), eval("6 * 7"), echo()]);
        let values = ann.ask(&ann.thread().await, "analyst", &script).await;
        assert!(texts(&values)[2].contains(cause), "{code}: {}", texts(&values)[2]);
        assert_eq!(answer(&values), "42");
    };
    let bobs_turn = async {
        begun.reached_by(N).await;
        futures_util::future::join(meanwhile(&rig), async { begun.open() }).await;
        midway.open();
        stream.until(|frame| frame.token() == Some("t19 ")).await;
    };
    tokio::join!(join_all(runaways.map(run)), bobs_turn);
    end.open();
    assert_eq!(streamed_text(&stream.all().await), numbered(20) + "end");
}

#[tokio::test]
async fn an_interpreter_has_nothing_but_its_pipes_and_killing_it_costs_one_call() {
    let rig = start(Engine::Sqlite, "").await;
    let (thread, held) = (rig.thread().await, rig.mock.hold("a"));
    let script = rig.mock.script([
        eval("await tools.record({ key: 'a' }); await tools.record({ key: 'b' })"),
        eval("1 + 1"),
        echo(),
    ]);
    let run = rig.begin(&thread, "analyst", &script).await;
    held.reached().await;

    let [pid] = interpreters(&rig.node).try_into().unwrap();
    let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    assert_eq!(read("environ"), "");
    let status = read("status");
    assert!(
        ["Seccomp:\t2\n", "NoNewPrivs:\t1\n", "Threads:\t1\n"].iter().all(|fact| status.contains(fact)),
        "{status}"
    );
    let limits = read("limits").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(limits.contains("Max open files 0 0") && !limits.contains("address space unlimited"), "{limits}");
    let targets = |process: &str| -> Vec<_> {
        let descriptors = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap();
        descriptors.filter_map(|it| Some(std::fs::read_link(it.ok()?.path()).ok()?.to_str()?.to_owned())).collect()
    };
    let (open, left_open_for_tests) = (targets(&pid.to_string()), targets("self"));
    assert!(open[0].starts_with("pipe:") && open[1].starts_with("pipe:") && open[2] == "/dev/null", "{open:?}");
    assert!(
        open[3..].iter().all(|target| left_open_for_tests.contains(target)),
        "it has one of the server's: {open:?}"
    );

    kill(pid);
    held.open();
    let values = rig.join(&thread, &run).await;
    let error = &texts(&values)[2];
    assert!(
        error.contains("The interpreter stopped: signal: 9") && error.ends_with("{\"key\":\"a\"} succeeded"),
        "{error}"
    );
    assert_eq!((answer(&values), sent(&rig.mock, ["a", "b"])), ("2".into(), [1, 0]));
}

#[tokio::test]
async fn a_program_has_no_way_to_name_the_outside() {
    let rig = start(Engine::Sqlite, "").await;
    let code = "const names = ['fetch', 'require', 'process', 'std', 'os', 'setTimeout', 'WebSocket'];
                [names.filter((name) => name in globalThis), await import('os').then(() => 'loaded', () => 'refused'), new Date(0).getTimezoneOffset()]";
    assert_eq!(result_of(&rig, code).await, r#"[[],"refused",0]"#);
}

#[tokio::test]
async fn no_interpreter_outlives_a_killed_server_or_a_cancelled_run() {
    let mut rig = start(Engine::Sqlite, "limits: {programs: {cpu_seconds: 600}}").await;
    let thread = rig.thread().await;
    let run = rig.begin(&thread, "analyst", &rig.mock.script([eval("for (;;) {}")])).await;
    eventually("the program runs", async || interpreters(&rig.node).pop()).await;
    rig.cancel(&thread, &run, "interrupt").await;
    eventually("it is gone", async || interpreters(&rig.node).is_empty().then_some(())).await;

    let held = rig.mock.hold("a");
    rig.begin(&rig.thread().await, "analyst", &rig.mock.script([eval("await tools.record({ key: 'a' })")])).await;
    held.reached().await;
    let [pid] = interpreters(&rig.node).try_into().unwrap();
    rig.node.kill().await;
    let is_gone = || std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    eventually("it is gone", async || is_gone().then_some(())).await;
}

#[tokio::test]
async fn a_program_gives_its_place_to_one_that_it_waits_for() {
    let agents = "  lead: {model: 'mock:plain', tools: [record], subagents: [{agent: analyst, description: Works.}], middleware: [{interpreter: {tools: [record]}}]}
limits: {programs: {processes: 1}}";
    let rig = start(Engine::Sqlite, agents).await;
    let inner = rig.mock.script([eval("6 * 7"), echo()]);
    let code = format!(
        "console.log(await tools.record({{ key: 'a' }})); await task({{ description: '{inner}', subagentType: 'analyst' }})"
    );
    assert_eq!(answer(&run_as(&rig, "lead", &code).await.1), "recorded a\n\nValue: 42");
    assert_eq!(sent(&rig.mock, ["a"]), [1]);
}

#[tokio::test]
async fn a_program_that_is_never_idle_still_takes_turns() {
    let rig = start(Engine::Sqlite, "limits: {programs: {processes: 1, calls: 60000, cpu_seconds: 100}}").await;
    let (thread, first) = (rig.thread().await, rig.mock.hold("first"));
    let polling = "await tools.record({ key: 'first' }); for (;;) await tools.getOrder({ id: 1 })";
    let run = rig.begin(&thread, "analyst", &rig.mock.script([eval(polling)])).await;
    first.reached().await;
    first.open();
    assert_eq!(result_of(&rig, "6 * 7").await, "42");
    assert_eq!(rig.run(&thread, &run).await["status"], "running");
}
