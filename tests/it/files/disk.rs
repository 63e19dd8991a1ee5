//! The `filesystem` backend.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use futures_util::future::join_all;

use super::*;

const CONFIG: &str = "
agents:
  open:
    model: mock:plain
    backend: {type: filesystem, root_dir: ../root, max_file_size_mb: 0.01}
  guarded:
    model: mock:plain
    backend: {type: filesystem, root_dir: ../root}
    permissions:
      - {operations: [read, write], paths: ['/secrets/**'], mode: deny}
      - {operations: [write], paths: ['/prod/**'], mode: interrupt}
  mounted:
    model: mock:plain
    backend:
      routes:
        /mnt/team/: {type: filesystem, root_dir: ../root, read_only: true}
";

/// A server, and the directory that its agents have.
async fn start(files: &[(&str, &str)]) -> (Rig, PathBuf) {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    for (path, text) in files {
        site.write(&format!("root/{path}"), text);
    }
    let root = site.folder.path().join("root");
    (Rig::on(site).await, root)
}

#[tokio::test]
async fn the_tools_work_on_real_files() {
    let large = "needle\n".repeat(2_000);
    let (rig, root) = start(&[("run.sh", "a\r\nb\r\n"), ("old/x", ""), (".git/c.tsx", ""), ("large", &large)]).await;
    fs::set_permissions(root.join("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    fs::write(root.join("blob"), b"needle\xff\0").unwrap();
    assert!(std::process::Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success());

    let [_, _, _, listed, found, matched, paged, missing, over, below, piped, binary] = attempt(
        &rig,
        "open",
        json!({}),
        [
            write("/app/[...slug].tsx", "needle"),
            edit("/run.sh", "a\nb", "1\n2"),
            delete("/old"),
            ls("/"),
            glob("*.tsx"),
            grep("needle"),
            read("/large"),
            ls("/nowhere"),
            write("/app", "x"),
            write("/run.sh/x", "x"),
            read("/pipe"),
            edit("/blob", "needle", "x"),
        ],
    )
    .await;

    assert_eq!(listed.ok(), "/.git/\n/app/\n/blob\n/large\n/pipe\n/run.sh");
    assert_eq!([found.ok(), matched.ok()], ["/app/[...slug].tsx"; 2]);
    paged.says("lines 1-100 of 2000");
    missing.refused("no such file");
    over.refused("is a directory");
    below.refused("is a file");
    piped.refused("not a regular file");
    binary.refused("not a text file");
    assert_eq!(fs::read_to_string(root.join("run.sh")).unwrap(), "1\r\n2\r\n");
    assert_eq!(fs::metadata(root.join("run.sh")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[tokio::test]
async fn symbolic_links_cannot_leave_the_root() {
    let (rig, root) = start(&[("dir/inside", "needle")]).await;
    let outside = rig.site.write("outside/file", "needle");
    symlink(&outside, root.join("absolute")).unwrap();
    for (link, target) in
        [("up", "../outside"), ("new", "../outside/new"), ("loop", "loop"), ("dir/top", ".."), ("alias", "dir/inside")]
    {
        symlink(target, root.join(link)).unwrap();
    }

    let calls = [
        read("/absolute"),
        read("/up/file"),
        ls("/up"),
        write("/up/file", "x"),
        write("/new", "x"),
        delete("/up/file"),
    ];
    attempt(&rig, "open", json!({}), calls).await.iter().for_each(|result| result.refused("outside the root"));
    let calls = [grep("needle"), read("/loop"), edit("/dir/top/alias", "needle", "pin"), delete("/up")];
    let [found, looped, edited, unlinked] = attempt(&rig, "open", json!({}), calls).await;

    assert_eq!(found.ok(), "/alias\n/dir/inside");
    looped.refused("loop");
    assert!(!edited.failed && !unlinked.failed && root.join("alias").is_symlink());
    assert_eq!(fs::read_to_string(root.join("dir/inside")).unwrap(), "pin");
    assert_eq!(fs::read_to_string(&outside).unwrap(), "needle");
    assert_eq!(fs::read_dir(outside.parent().unwrap()).unwrap().count(), 1);
}

#[tokio::test]
async fn rules_hold_for_the_target_of_a_link() {
    let (rig, root) = start(&[("secrets/key", "needle"), ("prod/app", "v1"), ("open", "needle")]).await;
    for (link, target) in
        [("key", "secrets/key"), ("dir", "secrets"), ("new", "secrets/new"), ("app", "prod/app"), ("top", ".")]
    {
        symlink(target, root.join(link)).unwrap();
    }

    let calls =
        [read("/key"), read("/dir/key"), ls("/dir"), write("/new", "x"), delete("/dir/key"), delete("/top/secrets")];
    attempt(&rig, "guarded", json!({}), calls).await.iter().for_each(|result| result.refused("is denied"));
    let through_link = call("grep", json!({ "pattern": "needle", "path": "/top" }));
    let calls = [ls("/"), grep("needle"), through_link, write("/app", "v2"), delete("/top/prod")];
    let [listed, found, linked, written, deleted] = attempt(&rig, "guarded", json!({}), calls).await;

    assert_eq!([listed.ok(), found.ok(), linked.ok()], ["/app\n/open\n/prod/\n/top/", "/open", "/top/open"]);
    written.refused("approval");
    deleted.refused("approval");
    assert_eq!(fs::read_to_string(root.join("prod/app")).unwrap(), "v1");
    assert!(!root.join("secrets/new").exists());
}

#[tokio::test]
async fn a_read_only_mount_is_found_from_above_and_never_changes() {
    let (rig, root) = start(&[("docs/a.md", "needle")]).await;
    let file = "/mnt/team/docs/a.md";
    let calls = [ls("/"), ls("/mnt"), glob("mnt/*/docs/*.md"), grep("needle"), delete("/mnt"), write("/mnt", "x")];
    let shadowed = json!({ "/mnt/own": "needle", "/mnt/team/shadowed": "needle" });
    let [top, parent, matched, found, removed, replaced] = attempt(&rig, "mounted", shadowed, calls).await;

    assert_eq!([top.ok(), parent.ok(), matched.ok()], ["/mnt/", "/mnt/own\n/mnt/team/", file]);
    assert_eq!(found.ok(), format!("/mnt/own\n{file}"));
    removed.refused("root of a backend");
    replaced.refused("is a directory");
    for result in attempt(&rig, "mounted", json!({}), [write(file, "x"), edit(file, "needle", "x"), delete(file)]).await
    {
        result.refused(&format!("`{file}`: it is read-only"));
    }
    assert_eq!(fs::read_to_string(root.join("docs/a.md")).unwrap(), "needle");
}

#[tokio::test]
async fn threads_that_edit_one_file_at_once_lose_nothing() {
    let (rig, root) = start(&[("list", "a b c d e f g h")]).await;
    let gate = Gate::default();
    let editors = ["a", "b", "c", "d", "e", "f", "g", "h"]
        .map(|word| attempt(&rig, "open", json!({}), [edit("/list", word, &word.to_uppercase()).held(&gate)]));
    tokio::join!(join_all(editors), async {
        gate.reached_by(8).await;
        gate.open();
    });

    assert_eq!(fs::read_to_string(root.join("list")).unwrap(), "A B C D E F G H");
    assert_eq!(fs::read_dir(root).unwrap().count(), 1, "no draft is left behind");
}
