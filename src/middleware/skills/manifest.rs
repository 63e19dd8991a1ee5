//! Reads a `SKILL.md`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::front_matter::FrontMatter;
use crate::{base::split_chars, middleware::text::with_lf};

const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1_024;
const MAX_DETAIL_CHARS: usize = 500;
const MAX_FRONT_MATTER_BYTES: usize = 64 << 10;
/// YAML takes far longer to parse than JSON, and a field may be parsed three times.
const YAML_COST_PER_BYTE: usize = 96;

/// Every field but the body is one line, so that none can pose as another part of the prompt.
#[derive(Debug, PartialEq)]
pub(crate) struct Manifest {
    pub name: String,
    pub description: String,
    pub license: String,
    pub compatibility: String,
    pub allowed_tools: Vec<String>,
    pub include_tools: Vec<String>,
    pub body: String,
}

impl Manifest {
    /// For deciding whether to parse a file on the spot. Only its front matter is read.
    pub fn cost(text: &str) -> usize {
        text.find("\n---").unwrap_or(text.len()).saturating_mul(YAML_COST_PER_BYTE)
    }

    pub fn parse(file: &str) -> Result<Self, String> {
        let file = with_lf(file.trim_start_matches('\u{feff}'));
        let is_fence = |line: &str| line.trim_end() == "---";
        let mut lines = file.trim_start().split_inclusive('\n');
        lines.next().filter(|line| is_fence(line)).ok_or("it does not start with front matter between `---` lines")?;
        let mut yaml = String::new();
        loop {
            match lines.next().ok_or("its front matter has no closing `---` line")? {
                line if is_fence(line) => break,
                line if yaml.len() + line.len() > MAX_FRONT_MATTER_BYTES => {
                    return Err("its front matter is too long".into());
                }
                line => yaml.extend([line.trim_end(), "\n"]),
            }
        }
        // Other tools add fields of their own, so unknown ones are ignored.
        let front = FrontMatter::new(&yaml);
        let text = |field, limit| one_line(&as_text(&front.get(field)), limit);
        let required = |field, limit| {
            Some(text(field, limit)).filter(|text| !text.is_empty()).ok_or_else(|| format!("it has no `{field}`"))
        };
        // Skills are told apart and pinned by their names, so a name is not guessed at.
        let name = required("name", MAX_DETAIL_CHARS)?;
        if name.starts_with(['[', '{', '"', '\'']) && front.valid("name").is_none() {
            return Err("its `name` is not valid YAML".to_owned());
        }
        Ok(Self {
            name,
            description: required("description", MAX_DESCRIPTION_CHARS)?,
            license: text("license", MAX_DETAIL_CHARS),
            compatibility: text("compatibility", MAX_DETAIL_CHARS),
            allowed_tools: names(&front.get("allowed-tools")),
            include_tools: names(&front.nested("metadata", "include_tools")),
            body: lines.collect::<String>().trim().to_owned(),
        })
    }

    /// Whether the name is as the Agent Skills format asks.
    pub fn is_well_named(&self, directory: &str) -> bool {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_lowercase() || c.is_ascii_digit());
        self.name == directory && self.name.chars().count() <= MAX_NAME_CHARS && self.name.split('-').all(is_word)
    }
}

pub(super) fn one_line(text: &str, limit: usize) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    split_chars(&line, limit).0.to_owned()
}

/// A list or a mapping where text belongs is written out, since the model can read it all the same.
fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}: {}", as_text(value))).collect::<Vec<_>>().join("; ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

/// From a list, or from a text with spaces or commas between them.
fn names(value: &Value) -> Vec<String> {
    /// A name may have a rule in brackets, with spaces in it: `Bash(git add:*)`.
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^\s,(]+(\([^()]*\))?").expect("the pattern is a valid constant"));
    match value {
        Value::String(text) => NAME.find_iter(text).map(|name| one_line(name.as_str(), MAX_DETAIL_CHARS)).collect(),
        Value::Array(items) => {
            items.iter().filter_map(Value::as_str).map(|name| one_line(name, MAX_DETAIL_CHARS)).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "---\nname: 2048\ndescription: >\n  Plays the\n  game.\nlicense: 1.10\n\
        allowed-tools: ls, grep\nmetadata:\n  version: 2\n  include_tools: move undo\n---\n# Rules\n\n---\nSlide.\n";

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let expected = Manifest {
            name: "2048".into(),
            description: "Plays the game.".into(),
            license: "1.10".into(),
            compatibility: String::new(),
            allowed_tools: vec!["ls".into(), "grep".into()],
            include_tools: vec!["move".into(), "undo".into()],
            body: "# Rules\n\n---\nSlide.".into(),
        };
        let (front, body) = CLEAN.split_once("# Rules").unwrap();
        let variants = [
            CLEAN.to_owned(),
            format!("\u{feff}{CLEAN}"),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.trim_end().to_owned(),
            CLEAN.replace("2048", "\"2048\"").replace("1.10", "'1.10'").replace(": 2\n", ": \"2\"\n"),
            format!("{}# Rules{body}", front.replace('\n', " \t\n")),
            CLEAN.replace("ls, grep", "[ls, grep]"),
        ];
        for variant in variants {
            assert_eq!(Manifest::parse(&variant).as_ref(), Ok(&expected), "{variant:?}");
        }
        assert_eq!(Manifest::parse("---\nname: a\ndescription: b\n---").unwrap().body, "");
    }

    #[test]
    fn a_description_that_is_not_valid_yaml_is_taken_as_written() {
        let descriptions = [
            "Ships. Use when: asked to release",
            "Use when:",
            "\"Ship it\" is the cue",
            "[Beta] Ships",
            "`ship` it",
            "*Ships* things",
            "@team's way",
            "{tool} helper: ships",
        ];
        for description in descriptions {
            let skill = Manifest::parse(&format!("---\nname: a\ndescription: {description}\nlicense: MIT\n---\n"));
            assert_eq!(skill.map(|it| (it.description, it.license)), Ok((description.into(), "MIT".into())));
        }
    }

    #[test]
    fn one_odd_field_costs_no_other() {
        let cases = [
            ("description: First: a\n  then: b", "First: a then: b"),
            ("description: Ships\nwhen asked", "Ships when asked"),
            ("description: 'It's fine'", "It's fine"),
            ("description: old\ndescription: new", "new"),
            ("Description:tight", "tight"),
            ("description:\n  - one\n  - two", "one, two"),
            ("summary: &it Shared\ndescription: *it", "Shared"),
            ("description: d\nargument-hint: [file] [--force]", "d"),
        ];
        let more =
            "compatibility:\n  os: [linux, macos]\n  python: '>=3.9'\nmetadata:\n  note: a: b\n  include_tools: [x]";
        for (lines, description) in cases {
            let valid_otherwise = more.replace("a: b", "a");
            let more = if lines.contains('&') { valid_otherwise } else { more.replace("\n  ", "\n\t") };
            let skill = Manifest::parse(&format!("---\nname: a\n{lines}\n{more}\n---\n")).unwrap();
            let read = (&*skill.description, &*skill.compatibility, skill.include_tools);
            assert_eq!(read, (description, "os: linux, macos; python: >=3.9", vec!["x".to_owned()]), "{lines}");
        }
    }

    #[test]
    fn an_allowed_tool_keeps_its_rule() {
        for tools in ["Bash(git add:*) Read", "Bash(git add:*), Read", "['Bash(git add:*)', Read]"] {
            let skill = Manifest::parse(&format!("---\nname: a\ndescription: b\nallowed-tools: {tools}\n---\n"));
            assert_eq!(skill.unwrap().allowed_tools, ["Bash(git add:*)", "Read"], "{tools}");
        }
    }

    #[test]
    fn a_broken_file_names_its_fault() {
        let cases = [
            ("name: a", "does not start"),
            ("---\nname: a\n", "no closing"),
            ("---\nname: [a\n---\n", "not valid"),
            ("---\nname: a\ndescription: ' '\n---\n", "no `description`"),
        ];
        for (file, fault) in cases {
            assert!(Manifest::parse(file).unwrap_err().contains(fault), "{file:?}");
        }
    }
}
