//! Files that are not what their names say, text that is not UTF-8, and hidden names.

use std::fs;

use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::*;

const CONFIG: &str = "
agents:
  state: {model: 'mock:plain'}
  store: {model: 'mock:plain', backend: {type: store, namespace: [files]}}
  disk: {model: 'mock:plain', backend: {type: filesystem, root_dir: ../root}}
  learner: {model: 'mock:plain', skills: [/skills/], memory: [/wide.md, /latin.md]}
  guarded: {model: 'mock:plain', permissions: [{operations: [read], paths: ['/.secret/**'], mode: deny}]}
";
/// Each is the name of an agent, too.
const BACKENDS: [&str; 3] = ["state", "store", "disk"];
const JPEG: &[u8] = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn as_file(bytes: &[u8]) -> Value {
    json!({ "content": BASE64_STANDARD.encode(bytes), "encoding": "base64" })
}

/// A server with these files on disk and in the store, and the same as a run's input.
async fn start(files: &[(&str, &[u8])]) -> (Rig, Value) {
    let site = Site::new(Engine::Sqlite, CONFIG).await;
    for (path, bytes) in files {
        fs::write(site.write(&format!("root{path}"), ""), bytes).unwrap();
    }
    let rig = Rig::on(site).await;
    for (path, bytes) in files {
        let item = json!({ "namespace": ["files"], "key": path, "value": as_file(bytes) });
        rig.send(reqwest::Method::PUT, "/store/items", item).await.ok();
    }
    (rig, files.iter().map(|(path, bytes)| (*path, as_file(bytes))).collect())
}

#[tokio::test]
async fn a_file_is_read_as_what_its_bytes_are() {
    let (rig, files) = start(&[
        ("/text.png", b"Not found"),
        ("/words.txt", b"BMW,caf\xe9"),
        ("/photo.png", JPEG),
        ("/paper", b"%PDF-1.4\n1 0 obj"),
        ("/archive.txt", b"PK\x03\x04\x14\x00\x00\x00"),
        ("/noise.png", b"\x01\x02\xfe\x00"),
    ])
    .await;
    for backend in BACKENDS {
        let reads = ["/text.png", "/words.txt", "/photo.png", "/paper", "/archive.txt", "/noise.png"].map(read);
        let [text, words, photo, paper, archive, noise] = attempt(&rig, backend, files.clone(), reads).await;
        assert_eq!(text.ok(), "@@ lines 1-1 of 1 @@\nNot found");
        words.says("@@\nBMW,caf");
        photo.says("image/jpeg");
        paper.says("application/pdf");
        archive.says("application/zip");
        noise.says("application/octet-stream");
    }
}

#[tokio::test]
async fn text_in_another_encoding_is_read_and_searched_and_never_damaged() {
    let (wide, latin) = (utf16("café,3\r\nwalnut,4\r\n"), b"caf\xe9,3\nwalnut,4\n");
    let (rig, files) = start(&[("/wide", &wide), ("/latin", latin), ("/marked", "\u{feff}walnut".as_bytes())]).await;
    for backend in BACKENDS {
        let calls = [
            call("grep", json!({ "pattern": "^walnut", "regex": true })),
            edit("/latin", "walnut", "pecan"),
            write("/latin", "caf\u{fffd},3\npecan,4\n"),
            edit("/wide", "3\nwalnut", "3\npécan"),
            read("/latin"),
            read("/wide"),
        ];
        let [found, edited, rewritten, edited_wide, latin, wide] = attempt(&rig, backend, files.clone(), calls).await;
        found.says("/latin\n/marked\n/wide\n\n[Some files, such as /latin, are not UTF-8.");
        edited.refused("would destroy");
        rewritten.refused("would destroy");
        edited_wide.says("Made 1 replacement");
        latin.says("| bytes that are not valid UTF-8 are shown as \u{fffd} @@\ncaf\u{fffd},3\nwalnut,4");
        assert_eq!(wide.ok(), "@@ lines 1-2 of 2 @@\ncafé,3\npécan,4");
    }
    let on_disk = |name| fs::read(rig.site.folder.path().join("root").join(name)).unwrap();
    assert_eq!((on_disk("wide"), on_disk("latin")), (utf16("café,3\r\npécan,4\r\n"), latin.to_vec()));
}

#[tokio::test]
async fn memory_and_skills_in_another_encoding_reach_the_prompt() {
    let (rig, files) = start(&[
        ("/wide.md", &utf16("Likes café.")),
        ("/latin.md", b"Lives in Z\xfcrich."),
        ("/skills/a/SKILL.md", &utf16("---\r\nname: a\r\ndescription: Brews café.\r\n---\r\n")),
        ("/skills/b/SKILL.md", b"---\nname: b\ndescription: Doesn\x92t brew.\n---\n"),
    ])
    .await;
    let script = rig.mock.script([]);
    send(&rig, &rig.thread().await, "learner", &script, files).await;
    let system = rig.mock.requests(&script)[0]["messages"][0].to_string();
    for part in ["Likes café.", "/latin.md (bytes that", "Z\u{fffd}rich", "a: Brews café.", "b: Doesn\u{fffd}t"] {
        assert!(system.contains(part), "{part} in {system}");
    }
    assert!(rig.node.log().contains("/skills/b/SKILL.md: bytes that are not valid UTF-8"));
}

#[tokio::test]
async fn a_search_says_which_hidden_names_it_passed_over() {
    let paths = ["/a.yml", "/.github/workflows/ci.yml", "/.git/b.yml", "/.secret/c.yml", "/.env.local"];
    let (rig, files) = start(&paths.map(|path| (path, &b"needle"[..]))).await;
    for backend in BACKENDS {
        let calls = [
            glob("*.yml"),
            glob("*.local"),
            call("grep", json!({ "pattern": "needle", "glob": "**/ci.yml" })),
            call("glob", json!({ "pattern": "*.yml", "path": "/.github" })),
        ];
        let [some, none, searched, within] = attempt(&rig, backend, files.clone(), calls).await;
        some.says("/a.yml\n\n[Wildcards skipped these hidden names: /.github/, /.secret/. ");
        none.says("/.env.local");
        searched.says("hidden names: /.github/");
        assert_eq!(within.ok(), "/.github/workflows/ci.yml");
    }
    let [guarded] = attempt(&rig, "guarded", files, [glob("*.yml")]).await;
    guarded.says("hidden names: /.github/. ");
}
