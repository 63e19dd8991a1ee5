//! How people stay in control: budgets, usage, steering, approval policy, safe deploys and agent tests.

mod budgets;
mod cases;
mod deploys;
mod policy;
mod steering;
mod usage;

use crate::support::*;

/// Whether a command succeeds, and all that it prints.
async fn printed(command: &mut tokio::process::Command) -> (bool, String) {
    let output = with_timeout("the command", command.output()).await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The message of the error that a run's result holds.
#[track_caller]
fn failure(values: &Value) -> String {
    text(&values["__error__"]["message"])
}
