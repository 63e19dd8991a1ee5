//! A log in a durable workspace. Each command adds a line and prints them all, so a transcript shows
//! whether a change was lost, made twice, or kept though its command was cut off.

use super::*;

/// Each node has its own `DISK`, so a thread that moves must have its workspace rebuilt.
pub const CODER: &str = "
agents:
  coder: {model: 'mock:plain', backend: {type: sandbox, durable: true, root_dir: '../disk-${DISK:-spare}'}}
";

/// The pause lets a fault catch the command after it has changed the file.
pub fn append(line: &str) -> Step {
    call("execute", json!({ "command": format!("echo {line} >> log; sleep 0.2; cat log") }))
}

/// Holds every command in a thread to those before it, and gives the lines that the log should have.
pub fn checked_log(values: &Value) -> Vec<String> {
    let Some(messages) = values["messages"].as_array() else { return Vec::new() };
    let calls = messages.iter().flat_map(|message| message["tool_calls"].as_array()).flatten();
    let mut log = Vec::new();
    for (call, result) in calls.zip(results(values)) {
        if call["name"] == "execute" && !result.starts_with(UNKNOWN) {
            log.push(line_of(call));
            let printed: Vec<_> = result.lines().filter(|line| !line.is_empty() && *line != "[exit code 0]").collect();
            assert_eq!(printed, log, "{values}");
        }
    }
    log
}

fn line_of(call: &Value) -> String {
    let command = text(&call["args"]["command"]);
    command.strip_prefix("echo ").unwrap().split_once(" >>").unwrap().0.into()
}
