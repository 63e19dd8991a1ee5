//! That a program written against a release keeps working. `tests/fixtures/interfaces` has what each offered.

mod cli;
mod library_0_1_0;
mod schemas;

use std::{fs, path::PathBuf};

use sha2::{Digest, Sha256};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The folders of the releases' snapshots.
fn releases() -> Vec<PathBuf> {
    let releases = fs::read_dir(format!("{ROOT}/tests/fixtures/interfaces")).unwrap();
    let releases: Vec<_> = releases.map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    releases
}

/// What the binary prints for these arguments.
async fn printed(arguments: &[&str]) -> String {
    let output = harnessd(&std::env::temp_dir()).args(arguments).output().await.unwrap();
    String::from_utf8(output.stdout).unwrap()
}

async fn openapi() -> Value {
    Rig::start(Engine::Sqlite, AGENTS).await.get("/openapi.json").await.ok()
}

async fn config_schema() -> Value {
    printed(&["schema"]).await.parse().unwrap()
}

#[test]
fn released_migrations_and_fixtures_are_as_they_were() {
    for line in include_str!("../../fixtures/released.sha256").lines() {
        let (expected, path) = line.split_once("  ").unwrap();
        let digest = Sha256::digest(fs::read(format!("{ROOT}/{path}")).unwrap());
        let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(digest, expected, "{path} is part of a release, and must not change");
    }
}

#[tokio::test]
#[ignore = "it is run once, as a version is released"]
async fn write_snapshots() {
    let release = PathBuf::from(format!("{ROOT}/tests/fixtures/interfaces/{}", env!("CARGO_PKG_VERSION")));
    fs::create_dir(&release).expect("this version has snapshots already");
    fs::write(release.join("openapi.json"), format!("{:#}\n", openapi().await)).unwrap();
    fs::write(release.join("config.schema.json"), format!("{:#}\n", config_schema().await)).unwrap();
    fs::write(release.join("cli.txt"), cli::all_help().await).unwrap();
}
