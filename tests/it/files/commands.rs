//! What a sandbox's commands are given, and what clients see of them.

use std::{fs, os::unix::fs::symlink};

use super::*;

async fn site_with(backend: &str, more: &str) -> Site {
    let site =
        Site::new(Engine::Sqlite, &format!("agents: {{a: {{model: 'mock:plain', backend: {backend}, {more}}}}}")).await;
    site.write("mounted/data", "shared data");
    site
}

async fn rig_with(backend: &str, more: &str) -> Option<Rig> {
    needs("bwrap")?;
    Some(Rig::on(site_with(backend, more).await).await)
}

#[tokio::test]
async fn directories_are_mounted_where_the_config_says_and_stay_as_they_are() {
    let route = "{type: filesystem, root_dir: ../mounted, read_only: true, mount: true}";
    let backend =
        format!("{{type: sandbox, mounts: [{{source: ../mounted, target: /opt/x}}], routes: {{/skills/: {route}}}}}");
    let Some(rig) = rig_with(&backend, "").await else { return };
    let script = rig.mock.script([execute("cat /opt/x/data /skills/data; touch /skills/new /opt/x/new")]);

    let [ran] = outcomes(&rig.ask(&rig.thread().await, "a", &script).await);

    assert!(ran.ok().starts_with("shared datashared data\n") && ran.text.matches("Read-only").count() == 2, "{ran:?}");
    assert!(rig.mock.requests(&script)[0].to_string().contains("Commands can read `/skills/` at that same path"));
}

#[tokio::test]
async fn a_rootfs_takes_the_place_of_the_hosts_programs() {
    let Some(_) = needs("bwrap") else { return };
    let site = site_with("{type: sandbox, rootfs: ../image, network: {allow: [example.test]}}", "").await;
    let image = site.write("image/etc/release", "tiny\n").parent().unwrap().with_file_name("");
    let libraries =
        String::from_utf8(std::process::Command::new("ldd").arg("/bin/sh").output().unwrap().stdout).unwrap();
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    for (from, to) in libraries.map(|path| (path, &path[1..])).chain([("/bin/sh", "programs/sh")]) {
        fs::create_dir_all(image.join(to).parent().unwrap()).unwrap();
        fs::copy(from, image.join(to)).unwrap();
    }
    symlink("/programs", image.join("bin")).unwrap();
    let rig = Rig::on(site).await;

    let files = ThreadFiles::new(&rig, "a").await;
    let ran = files.run(&rig.mock, "read name < /etc/release; echo $name /bin/* /etc/* > seen; command -v ls").await;
    ran.says("[no output]");
    assert_eq!(files.bytes("/seen").await, b"tiny /bin/sh /etc/release\n");
}

#[tokio::test]
async fn setup_runs_once_in_a_plain_workspace_and_only_past_the_gate() {
    let Some(rig) = rig_with("{type: sandbox, setup: 'echo x >> setups'}", "interrupt_on: {execute: true}").await
    else {
        return;
    };
    let files = ThreadFiles::new(&rig, "a").await;
    let look = || execute("cat setups");
    rig.ask(&files.thread, "a", &rig.mock.script([write("/a", "1"), look().and(look()).and(look())])).await;
    assert_eq!(files.paths().await, ["/a"]);

    let results = outcomes::<3>(&rig.approve(&rig.approval(&files.thread).await).await);

    assert!(results.iter().all(|result| result.ok() == "x\n[exit code 0]"), "{results:?}");
}

#[tokio::test]
async fn the_files_of_an_input_reach_a_plain_workspace_and_sending_them_again_undoes_nothing() {
    let Some(rig) = rig_with("{type: sandbox}", "").await else { return };
    let (thread, append) = (rig.thread().await, rig.mock.script([execute("echo ! >> in/a; cat in/a")]));
    for (sent, seen) in [("one", "one!\n["), ("one", "one!\n!\n["), ("two", "two!\n[")] {
        let values = send(&rig, &thread, "a", &append, json!({ "/in/a": sent })).await;
        outcomes::<1>(&values)[0].says(seen);
        assert_eq!(values["files"]["/in/a"]["content"], sent);
    }
}

/// The texts of a run's `command_output` events for one pipe.
fn streamed(frames: &[Frame], pipe: &str) -> String {
    let pieces = payloads(frames, "custom").into_iter().filter(|event| event["stream"] == pipe);
    pieces.map(|event| text(&event["text"])).collect()
}

#[tokio::test]
async fn output_reaches_clients_while_its_command_runs() {
    let Some(rig) = rig_with("{type: sandbox}", "").await else { return };
    let files = ThreadFiles::new(&rig, "a").await;
    // It stops within a character, until the client has seen what came before.
    let command =
        r"printf 'ready caf\303'; until test -e go; do sleep 0.01; done; printf '\251\n'; echo oh >&2; seq 500000";
    let events = files.begin(&rig.mock, command).await;
    fs::write(rig.site.folder.path().join("config/.harnessd/workspaces/local").join(&files.thread).join("go"), "")
        .unwrap();

    let frames = events.all().await;
    let stdout = streamed(&frames, "stdout");
    assert!(
        stdout.starts_with("ready café\n1\n2\n") && stdout.ends_with("is not streamed]\n") && stdout.len() < 1_100_000
    );
    assert_eq!(streamed(&frames, "stderr"), "oh\n");
    let call = &rig.values(&files.thread).await["messages"][2]["tool_call_id"];
    assert!(
        payloads(&frames, "custom")
            .iter()
            .all(|event| event["type"] == "command_output" && event["tool_call_id"] == *call)
    );

    files.run(&rig.mock, "cat /bin/sh").await.says("bytes of binary data, which cannot be shown");
}

#[tokio::test]
async fn output_that_a_middleware_may_have_to_clean_is_not_streamed() {
    let script = "{script: {name: s, source: 'fn after_tool(run) {}'}}";
    for middleware in ["{pii: {pii_type: email, apply_to_tool_results: true}}", script] {
        let Some(rig) = rig_with("{type: sandbox}", &format!("middleware: [{middleware}]")).await else { return };
        let (thread, input) = (rig.thread().await, user(rig.mock.script([execute("echo ann@example.com")])));
        let frames = rig
            .stream(&thread, json!({ "assistant_id": "a", "input": input, "stream_mode": "custom" }))
            .await
            .all()
            .await;
        assert_eq!(streamed(&frames, "stdout"), "");
        outcomes::<1>(&rig.values(&thread).await)[0].says("[exit code 0]");
    }
}

#[tokio::test]
async fn a_secret_is_starred_out_of_streamed_output() {
    let schema = "context_schema: {properties: {token: {type: string, secret: true}}}";
    let Some(_) = needs("bwrap") else { return };
    let mut site = site_with("{type: sandbox}", schema).await;
    site.env.push(("HARNESSD_SECRET_KEY".into(), "5e".repeat(32)));
    let rig = Rig::on(site).await;
    let input = user(rig.mock.script([execute("printf 'is open-'; sleep 0.2; printf 'sesame, not open'")]));
    let context = json!({ "token": "open-sesame" });
    let request = json!({ "assistant_id": "a", "input": input, "context": context, "stream_mode": "custom" });

    let frames = rig.stream(&rig.thread().await, request).await.all().await;

    assert_eq!(streamed(&frames, "stdout"), "is ***, not open");
}

#[tokio::test]
async fn settings_that_would_not_do_what_they_say_are_faults() {
    let Some(_) = needs("bwrap") else { return };
    let route = "{type: filesystem, root_dir: ../mounted, read_only: true, mount: true}";
    let deny = "permissions: [{operations: [read], paths: ['/s/private/**'], mode: deny}]";
    for (backend, more, fault) in [
        ("{type: sandbox, exclude: [a]}", "", "`durable: true`"),
        ("{type: sandbox, durable: true, exclude: ['!a']}", "", "`!` is not supported"),
        ("{type: sandbox, network: {allow: ['https://example.com']}}", "", "write a host such as"),
        ("{type: sandbox, network: {alow: [example.com]}}", "", "`{allow: [HOST, ...]}`"),
        ("{type: sandbox, mounts: [{source: ../mounted, target: /workspace/x}]}", "", "nothing can be mounted in"),
        ("{type: sandbox, mounts: [{source: ../mounted, target: x}]}", "", "a path below `/`"),
        ("{type: sandbox, rootfs: ../mounted}", "", "a `rootfs` that has `/bin/sh`"),
        ("{type: sandbox, routes: {/s/: {type: filesystem, root_dir: ../mounted, mount: true}}}", "", "is `read_only`"),
        (&format!("{{routes: {{/s/: {route}}}}}"), "", "only a `sandbox`"),
        (&format!("{{type: sandbox, routes: {{/s/: {route}}}}}"), deny, "since its route has `mount: true`"),
        (&format!("{{type: sandbox, routes: {{/s/: {{}}, /s/private/in/: {route}}}}}"), deny, "has `mount: true`"),
        ("{type: sandbox, mounts: [{source: ../mounted, target: /usr/nowhere}]}", "", "must exist there"),
    ] {
        let said = start_up_fault(&site_with(backend, more).await).await;
        assert!(said.contains(fault), "{backend}: {said}");
    }
}
