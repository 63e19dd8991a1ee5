//! A sandbox's allow-list, with real clients against servers on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::Redirect,
    routing::get,
};

use super::*;

/// Makes a git repository, a wheel and an npm package, as files that any web server can serve.
const PUBLISH: &str = r#"set -e
git init -q source; echo cloned > source/readme; git -C source add .
git -C source -c user.name=n -c user.email=n@example.com commit -qm one
git clone -q --bare source repo.git; git -C repo.git update-server-info
mkdir tiny-1.dist-info package; echo 'print("imported")' > tiny.py; : > tiny-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' > tiny-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tiny-1.dist-info/WHEEL
python3 -m zipfile -c tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info
echo '{"name": "tiny", "version": "1.0.0"}' > package/package.json; echo 'console.log("required")' > package/index.js
tar czf tiny.tgz package"#;

async fn rig_allowing(hosts: &[&str]) -> Option<Rig> {
    needs("bwrap").and(needs("curl"))?;
    let backend = json!({ "type": "sandbox", "network": { "allow": hosts } });
    Some(Rig::start(Engine::Sqlite, &format!("agents: {{a: {{model: 'mock:plain', backend: {backend}}}}}")).await)
}

fn authority(url: &str) -> &str {
    url.trim_start_matches("http://")
}

#[tokio::test]
async fn git_pip_and_npm_work_through_the_allow_list() {
    if ["git", "python3", "npm"].iter().any(|program| needs(program).is_none()) {
        return;
    }
    let published = tempfile::tempdir().unwrap();
    assert!(std::process::Command::new("sh").args(["-c", PUBLISH]).current_dir(&published).status().unwrap().success());
    let folder = published.path().to_owned();
    let file = async move |uri: Uri| std::fs::read(folder.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND);
    let url = serve(Router::new().fallback(file)).await;
    let Some(rig) = rig_allowing(&[authority(&url)]).await else { return };
    let files = ThreadFiles::new(&rig, "a").await;

    for (command, output) in [
        (format!("git clone -q {url}/repo.git && cat repo/readme"), "cloned"),
        (
            format!(
                "python3 -m venv v && v/bin/pip -q install --no-index --disable-pip-version-check {url}/tiny-1-py3-none-any.whl && v/bin/python -c 'import tiny'"
            ),
            "imported",
        ),
        (
            format!(
                "npm install --silent --no-audit --no-update-notifier --registry {url} {url}/tiny.tgz && node -e 'require(\"tiny\")'"
            ),
            "required",
        ),
    ] {
        assert_eq!(files.run(&rig.mock, &command).await.ok(), format!("{output}\n[exit code 0]"));
    }
}

#[tokio::test]
async fn nothing_reaches_a_host_that_is_not_listed_and_the_model_is_told_which() {
    let reached = Arc::new(AtomicUsize::new(0));
    let counted = reached.clone();
    let other = serve(Router::new().fallback(async move || counted.fetch_add(1, Ordering::Relaxed).to_string())).await;
    let routes = Router::new()
        .route("/host", get(async |headers: HeaderMap| headers["host"].to_str().unwrap().to_owned()))
        .route("/to", get(async |uri: Uri| Redirect::temporary(uri.query().unwrap())));
    let listed = serve(routes).await;
    let Some(rig) = rig_allowing(&[authority(&listed)]).await else { return };
    let files = ThreadFiles::new(&rig, "a").await;
    let curl = async |arguments: &str| files.run(&rig.mock, &format!("curl -sS {arguments}")).await;

    for way in ["", "--proxytunnel"] {
        curl(&format!("{way} {listed}/host")).await.says(authority(&listed));
        for target in [other.clone(), format!("-L {listed}/to?{other}"), format!("{listed}/host {other}")] {
            let refusal = format!("[refused: {} is not on the sandbox's allow-list]", authority(&other));
            curl(&format!("{way} {target}")).await.says(&refusal);
        }
    }
    assert_eq!(
        curl(&format!("-H 'Host: other.example' {listed}/host")).await.ok(),
        format!("{}\n[exit code 0]", authority(&listed))
    );
    curl(&format!("--noproxy '*' {listed}/host")).await.says("[exit code 7]");
    curl(&listed.replace("127.0.0.1", "localhost")).await.says("[refused: localhost:");
    assert_eq!(reached.load(Ordering::Relaxed), 0);

    let confined =
        files.run(&rig.mock, "grep ^Cap /proc/self/status | cut -f2 | sort -u; ls /tmp; unshare -U true 2>&-").await;
    assert_eq!(confined.ok(), "0000000000000000\n[exit code 1]");
}

#[tokio::test]
async fn a_command_with_an_allow_list_ends_with_its_run() {
    let Some(rig) = rig_allowing(&["example.test"]).await else { return };
    let files = ThreadFiles::new(&rig, "a").await;
    let mut lifeline = super::sandbox::Lifeline::new(
        &rig.site.folder.path().join("config/.harnessd/workspaces/local").join(&files.thread),
    );
    let run = files.begin(&rig.mock, "exec 3> lifeline; echo ready; echo >&3; sleep 600 & sleep 600").await.run_id();
    lifeline.held().await;
    rig.cancel(&files.thread, &run, "interrupt").await;
    lifeline.released().await;
}
