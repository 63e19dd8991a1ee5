//! The links and the YAML of every page.

use std::path::PathBuf;

use pulldown_cmark::{Options, TagEnd};

use super::*;

/// The README, the manual's pages and the templates' own, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let inside = |folder: &str| fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let readmes = inside("config/templates").chain([ROOT.into()]).map(|folder| folder.join("README.md"));
    let is_page = |path: &PathBuf| path.extension().is_some_and(|it| it == "md");
    let paths = inside("docs").chain(inside("docs/guides")).filter(is_page).chain(readmes);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn links(page: &str) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        _ => None,
    };
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(target).collect()
}

/// What a link may have after its `#`, as GitHub makes that of each heading.
fn anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let anchor = heading.to_lowercase().replace(' ', "-");
                anchors.push(anchor.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), ""));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in links(&page).into_iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').map_or((&*link, None), |(file, anchor)| (file, Some(anchor)));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.to_owned());
            if !target.exists() || !anchor.is_none_or(has) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_is_linked_from_another() {
    let pages = pages();
    let linked: Vec<_> = pages.iter().flat_map(|(_, page)| links(page)).collect();
    for name in pages.iter().filter_map(|(path, _)| path.file_name()?.to_str()).filter(|name| *name != "README.md") {
        assert!(linked.iter().any(|link| link.rsplit('/').next().unwrap().starts_with(name)), "{name}");
    }
}

/// A block may be a whole config, or the part of one that its page is about.
fn as_configs(block: &Value) -> [Value; 7] {
    let agent = |agent: Value| json!({ "agents": { "a": agent } });
    [
        block.clone(),
        agent(block.clone()),
        agent(json!({ "backend": block })),
        agent(json!({ "middleware": block })),
        agent(json!({ "subagents": block })),
        json!({ "tools": { "t": block } }),
        json!({ "auth": block }),
    ]
}

#[tokio::test]
async fn every_yaml_block_parses_and_each_of_a_config_fits_the_schema() {
    let schema = printed(harnessd(Path::new(ROOT)).arg("schema")).await.unwrap().parse().unwrap();
    let schema = jsonschema::validator_for(&schema).unwrap();
    let mut faults = Vec::new();
    for (path, page) in pages() {
        for text in blocks(&page, "yaml") {
            let block: Value = serde_saphyr::from_str(&text).unwrap_or_else(|fault| panic!("{text}\n{fault}"));
            // These are cases, which have no schema, and Prometheus's config.
            let is_no_config = path.ends_with("testing-agents.md")
                || ["cases", "scrape_configs"].iter().any(|key| block.get(key).is_some());
            if !is_no_config && !as_configs(&block).iter().any(|config| schema.is_valid(config)) {
                faults.push(format!("{}:\n{text}", path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
