//! Saying what a run waits for, when that is not an approval.

use super::screen::{PLAIN, Screen, YELLOW};
use crate::wire::WaitValue;

pub(super) fn show(screen: &Screen, value: &WaitValue) {
    match value {
        WaitValue::Question { question, options } => {
            screen.line(YELLOW, &format!("The agent asks: {question}"));
            for (number, option) in (1..).zip(options) {
                screen.line(PLAIN, &format!("  {number}. {option}"));
            }
        }
        WaitValue::Tool { tool_call } => {
            screen.line(YELLOW, &format!("The agent waits for your application to run `{}`.", tool_call.name));
        }
        WaitValue::Callback { tool, expires_at } => {
            screen
                .line(YELLOW, &format!("The agent waits for the result of `{tool}`, at most until {}.", expires_at.0));
        }
        WaitValue::Authorization { connection, url } => {
            screen.line(YELLOW, &format!("The agent needs you to sign in to `{connection}`:"));
            screen.line(PLAIN, &format!("  {url}"));
        }
        WaitValue::Timer { until } => screen.line(YELLOW, &format!("The agent sleeps until {}.", until.0)),
    }
}

/// What was typed, or the option that it is the number of. An option that is itself such a number comes first.
pub(super) fn chosen<'a>(typed: &'a str, options: &'a [String]) -> &'a str {
    let by_text = options.iter().find(|option| *option == typed.trim());
    let by_number = || options.get(typed.trim().parse::<usize>().ok()?.checked_sub(1)?);
    by_text.or_else(by_number).map_or(typed, String::as_str)
}
