//! The source keeps to the code map in `docs/architecture.md`: a module uses only those in the rows below its own.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// What a module must not use, though it is below it.
const BARRED: [(&str, &[&str]); 5] = [
    ("api", &["store", "engine"]),
    ("service", &["wire"]),
    ("engine", &["wire", "middleware"]),
    ("events", &["agent", "middleware", "compile"]),
    ("history", &["agent", "middleware", "compile"]),
];

/// A file that may use one of those all the same. Its first lines say why.
const EXCEPTIONS: [(&str, &str); 1] = [("service/stored.rs", "wire")];

/// Libraries, each with the only modules that may use it.
const CONFINED: [(&str, &[&str]); 3] =
    [("sqlx", &["store"]), ("axum", &["api", "cli"]), ("rquickjs", &["interpreter"])];

/// These do no I/O.
const PURE: [&str; 2] = ["thread", "domain"];
const IO: [&str; 4] = ["tokio::", "reqwest::", "std::fs", "std::net"];

struct Source {
    /// From `src/`.
    path: String,
    module: String,
    /// Without its comment lines.
    code: String,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Every file but the crate's roots, and the fuzzer's way in.
fn sources() -> Vec<Source> {
    let src = root().join("src");
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&src).unwrap().to_str().unwrap().to_owned();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        Source { module: path.split(['/', '.']).next().unwrap().to_owned(), path, code }
    };
    let all = rust_files(&src).into_iter().map(read);
    all.filter(|source| !["lib", "main", "fuzzing"].contains(&source.module.as_str())).collect()
}

/// The modules of each row of the code map, from the top.
fn code_map() -> Vec<Vec<String>> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| `src/`")).skip(2);
    let modules = |row: &str| {
        let names = row.split('|').nth(1).unwrap().split(',');
        names.map(|name| name.trim_matches([' ', '`', '/']).to_owned()).collect()
    };
    table.take_while(|line| line.starts_with('|')).map(modules).collect()
}

/// The first name of each path that starts at the crate's root.
fn modules_used_by(code: &str) -> BTreeSet<String> {
    let name = Regex::new(r"^\s*(\w+)").unwrap();
    let first_name = |text: &str| name.captures(text).map(|found| found[1].to_owned());
    let mut used = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        used.extend(first_name(path));
        let mut depth = 0;
        for (at, mark) in path.char_indices() {
            depth += i32::from(mark == '{') - i32::from(mark == '}');
            match (depth, mark) {
                (..=0, _) => break,
                (1, '{' | ',') => used.extend(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    used
}

#[test]
fn paths_are_found_however_they_are_written() {
    let code = "use crate::{\n a::{x, y},\n b,\n c::z,\n};\nuse crate::d::{e, f};\nfn g() { crate::h::i(j, k) }";
    assert_eq!(Vec::from_iter(modules_used_by(code)), ["a", "b", "c", "d", "h"]);
}

#[test]
fn the_code_map_lists_every_module() {
    let in_source: BTreeSet<_> = sources().into_iter().map(|source| source.module).collect();
    assert_eq!(in_source, code_map().into_iter().flatten().collect());
}

#[test]
fn a_module_uses_only_those_below_it() {
    let (map, mut faults) = (code_map(), Vec::new());
    let row_of = |module: &str| map.iter().position(|row| row.iter().any(|name| name == module));
    for Source { path, module, code } in sources() {
        for used in modules_used_by(&code).into_iter().filter(|used| *used != module) {
            let is_barred = BARRED.iter().any(|(user, barred)| *user == module && barred.contains(&used.as_str()));
            if row_of(&used) <= row_of(&module) {
                faults.push(format!("{path} uses `{used}`, which is not below `{module}`"));
            } else if is_barred && !EXCEPTIONS.contains(&(&path, &used)) {
                faults.push(format!("{path} uses `{used}`, which `{module}` must not know"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn sql_http_routes_and_io_stay_in_their_modules() {
    let mut faults = Vec::new();
    for Source { path, module, code } in sources() {
        let foreign = CONFINED.iter().filter(|(_, homes)| !homes.contains(&module.as_str()));
        let mut barred: Vec<_> = foreign.map(|(library, _)| format!("{library}::")).collect();
        if PURE.contains(&module.as_str()) {
            barred.extend(IO.map(str::to_owned));
        }
        faults.extend(barred.iter().filter(|name| code.contains(*name)).map(|name| format!("{path} uses `{name}`")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
