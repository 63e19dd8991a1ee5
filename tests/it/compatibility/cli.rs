//! Commands, arguments and flags, with their variables, defaults and values.

use std::{collections::BTreeSet, fs};

use regex::Regex;

use super::{printed, releases};

/// The short help of every command, each under the line that asks for it.
pub async fn all_help() -> String {
    let (mut commands, mut pages) = (vec![String::new()], Vec::new());
    while let Some(command) = commands.pop() {
        let arguments: Vec<_> = command.split_whitespace().chain(["-h"]).collect();
        let help = printed(&arguments).await;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
        pages.push(format!("$ harnessd {}\n{help}", arguments.join(" ")));
    }
    pages.join("\n")
}

/// What the help promises, without its prose: `serve --listen`, `serve --listen env HARNESSD_LISTEN` and so on.
fn facts(help: &str) -> BTreeSet<String> {
    let argument = Regex::new(r"^ +(?:(-\w), )?(--[\w-]+|[<\[][A-Z_]+[>\]])( <)?").unwrap();
    let detail = Regex::new(r"\[(env|default|possible values): ([^\]]*)\]").unwrap();
    let (mut facts, mut command, mut subject) = (BTreeSet::new(), "", String::new());
    for line in help.lines() {
        if let Some(asked) = line.strip_prefix("$ ") {
            command = asked.trim_end_matches(" -h");
            facts.insert(command.to_owned());
        } else if let Some(found) = argument.captures(line) {
            subject = format!("{command} {}", &found[2]);
            facts.insert(format!("{subject}{}", found.get(3).map_or("", |_| " VALUE")));
            facts.extend(found.get(1).map(|short| format!("{subject} is {}", short.as_str())));
        }
        for found in detail.captures_iter(line) {
            facts.extend(found[2].split(", ").map(|value| format!("{subject} {} {value}", &found[1])));
        }
    }
    facts
}

#[tokio::test]
async fn nothing_of_a_releases_command_line_is_gone() {
    let today = facts(&all_help().await);
    for release in releases() {
        let released = facts(&fs::read_to_string(release.join("cli.txt")).unwrap());
        assert!(released.contains("harnessd serve --listen default 127.0.0.1:8123"), "{released:?}");
        assert_eq!(released.difference(&today).collect::<Vec<_>>(), [""; 0], "gone since {}", release.display());
    }
}
