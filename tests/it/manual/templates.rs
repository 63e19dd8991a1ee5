//! Each template, from an empty folder: its cases, the commands of its README, and the line that gives it a real model.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

/// Gives the folder, and what the README's walk printed.
async fn walk_through(template: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    printed(harnessd(path).args(["init", "--template", template])).await.unwrap();
    let readme = fs::read_to_string(path.join("README.md")).unwrap();
    let [start, walk] = &*blocks(&readme, "sh") else { panic!("the README has other steps") };

    let (node, test) = serve_as_in(path, start).await;
    assert!(!type_in(path, &node, "harnessd check --config .").await.contains("warning"));
    assert!(type_in(path, &node, test).await.ends_with(" 0 failed\n"));
    let walked = type_in(path, &node, walk).await;
    drop(node);
    runs_on_another_model(path).await;
    (folder, walked)
}

/// The mock stands at the provider's address, and must be what answers.
async fn runs_on_another_model(folder: &Path) {
    let config = fs::read_to_string(folder.join("harnessd.yaml")).unwrap();
    assert_eq!(config.matches("*script    # For a real one: ").count(), 1);
    fs::write(folder.join("harnessd.yaml"), config.replace("*script    # For a real one: ", "")).unwrap();
    let (mock, admin) = (Mock::start().await, unique());
    let mut serve = harnessd(folder);
    serve.args(["serve", "--config", ".", "--listen", "127.0.0.1:0", "--database-url", "sqlite:real.db"]);
    serve.env("ANTHROPIC_API_KEY", "key").env("ANTHROPIC_BASE_URL", &mock.url).env("HARNESSD_ADMIN_KEY", &admin);
    let node = Node::start(&mut serve).await;
    let api = node.with_header("x-api-key", &admin);

    let agent = text(&api.get("/agents").await.ok()[0]["name"]);
    api.ask(&api.thread().await, &agent, "Hello").await;
    assert_eq!(mock.requests("")[0]["model"], "claude-sonnet-4-6");
    assert!(type_in(folder, &node, "harnessd test --config .").await.ends_with(" 0 failed\n"));
}

fn has_sandbox() -> bool {
    ["bwrap", "python3", "jq"].into_iter().all(|program| needs(program).is_some())
}

#[tokio::test]
async fn support() {
    let (Some(_), Some(_)) = (needs("python3"), needs("jq")) else { return };
    let (folder, walked) = walk_through("support").await;
    for part in ["Desk lamp", "Kettle", "Your refund has been approved and paid."] {
        assert!(walked.contains(part), "{part}: {walked}");
    }
    assert!(folder.path().join("refunds.db").exists());
    assert_eq!(fs::metadata(folder.path().join("secrets/keys.env")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn coding() {
    if has_sandbox() {
        let (_folder, walked) = walk_through("coding").await;
        assert!(walked.contains("Ran 1 test") && walked.contains("\nOK") && walked.contains("year % 400"), "{walked}");
    }
}

#[tokio::test]
async fn documents() {
    if has_sandbox() {
        let (_folder, walked) = walk_through("documents").await;
        assert!(walked.contains("**sales**: total 5800.00, from 800 to 1500"), "{walked}");
    }
}

#[tokio::test]
async fn research() {
    let Some(_) = needs("jq") else { return };
    let (_folder, walked) = walk_through("research").await;
    assert!(walked.contains("Who is the report for?\nChildren\n\n## its history"), "{walked}");
}

#[tokio::test]
async fn research_writes_no_report_if_every_researcher_fails() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Mock::start().await);
    printed(harnessd(folder.path()).args(["init", "--template", "research"])).await.unwrap();
    let config = fs::read_to_string(folder.path().join("harnessd.yaml")).unwrap();
    let with_own_model = "files: isolated\n        model: anthropic:claude-sonnet-4-6";
    fs::write(folder.path().join("harnessd.yaml"), config.replace("files: isolated", with_own_model)).unwrap();
    let mut serve = harnessd(folder.path());
    serve.args(["serve", "--config", ".", "--listen", "127.0.0.1:0"]);
    serve.env("ANTHROPIC_API_KEY", "key").env("ANTHROPIC_BASE_URL", format!("{}/nowhere", mock.url));
    let node = Node::start(&mut serve).await;

    let thread = node.thread().await;
    node.ask(&thread, "report", "Compare two lighthouses.").await;
    node.ask(&thread, "report", "Children").await;

    let runs = node.get(&format!("/threads/{thread}/runs")).await.ok();
    assert!(runs[0]["status"] == "error" && runs[0].to_string().contains("404"), "{runs}");
    assert_eq!(node.get(&format!("/threads/{thread}/files/report.md")).await.status, 404);
}

#[tokio::test]
async fn nothing_is_written_if_a_file_is_in_the_way_and_each_folder_gets_keys_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let init =
        async |place: &str| printed(harnessd(folder.path()).args(["init", place, "--template", "support"])).await;
    for name in ["shop.py", "cases", "compose.yaml"] {
        fs::write(folder.path().join(name), "mine").unwrap();
        assert!(init(".").await.unwrap_err().contains(&format!("{name} exists")));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        fs::remove_file(folder.path().join(name)).unwrap();
    }

    let mut keys = Vec::new();
    for place in ["one", "v1.2"] {
        init(place).await.unwrap();
        keys.push(fs::read_to_string(folder.path().join(place).join("secrets/keys.env")).unwrap());
    }
    assert_ne!(keys[0], keys[1]);
}

#[tokio::test]
async fn the_keys_stay_out_of_a_repository_that_has_rules_of_its_own() {
    let Some(_) = needs("git") else { return };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".gitignore"), "target\n").unwrap();
    let commands = "harnessd init --template support >/dev/null; git init --quiet; git add --all; git ls-files";
    let added = type_in(folder.path(), &Api::new(Mock::start().await.url), commands).await;
    assert!(added.contains("keys.yaml") && !added.contains("secrets/"), "{added}");
}
