//! Writing a case from a real thread.

use std::{
    fs::{self, File},
    io::{Write, stderr, stdout},
    path::Path,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::case::{Answer, AnswerKind, AwaitedResult, Recorded};
use crate::{
    base::{Object, Owner, ThreadId, shortened},
    cli::terminal::Remote,
    thread::Decision,
    wire::{Turn, TurnAnswer, TurnCall, TurnDecision},
};

const HEADING: &str = "# Made from a real thread. `recorded` has what happened, and gives tools their results.\n\
    # `expect` holds a run to exactly that, so loosen whatever a model is free to say in other words.\n";

const NAME_CHARS: usize = 60;

/// It replaces no file, since a case is meant to be edited.
pub(super) async fn write(remote: &Remote, thread: ThreadId, file: &Path) -> anyhow::Result<()> {
    let turns = remote.with(async |client| Ok(client.turns(thread).await?)).await?;
    let text = to_yaml(json!({ "cases": [case_of(thread, &turns)?] }))?;
    if file == Path::new("-") {
        return Ok(stdout().write_all(text.as_bytes())?);
    }
    let writing = || {
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(file)?.write_all(text.as_bytes())
    };
    writing().with_context(|| format!("cannot write {}", file.display()))?;
    writeln!(stdout(), "{}", file.display())?;
    for (number, _) in (1..).zip(&turns).filter(|(_, turn)| !turn.finished) {
        writeln!(stderr(), "Turn {number} was cut short, so the case expects only its calls so far, and no failure.")?;
    }
    Ok(())
}

fn case_of(thread: ThreadId, turns: &[Turn]) -> anyhow::Result<Value> {
    let (first, last) = turns.first().zip(turns.last()).context("the thread has had no input")?;
    let agent = last.agent.as_ref().context("no agent has worked on the thread")?;
    let is_one_agents = turns.iter().all(|turn| turn.agent.as_ref().is_none_or(|own| own == agent));
    ensure!(is_one_agents, "several agents have worked on the thread, and a case has one");
    let opening =
        plain_message(&first.input).map(|text| shortened(text.trim().lines().next().unwrap_or_default(), NAME_CHARS));
    let is_local = first.tenant.is_none() && first.owner == Owner::local().identity();
    let has_one_context = turns.iter().all(|turn| turn.context == first.context);
    Ok(without_empty(json!({
        "name": opening.filter(|text| !text.is_empty()).unwrap_or_else(|| format!("thread {thread}")),
        "agent": agent,
        "user": (!is_local).then_some(&first.owner),
        "tenant": first.tenant,
        "claims": last.claims,
        "context": has_one_context.then_some(&first.context),
        "client_tools": last.client_tools,
        "turns": Vec::from_iter(turns.iter().map(|turn| turn_of(turn, !has_one_context))),
    })))
}

fn turn_of(turn: &Turn, has_own_context: bool) -> Value {
    let calls: Vec<_> = turn.calls.iter().filter(|call| call.result.is_some()).map(pattern_of).collect();
    let expect = match turn.reply.as_ref().filter(|reply| !reply.is_empty()) {
        _ if !turn.finished => without_empty(json!({ "includes": calls })),
        Some(reply) => json!({ "calls": calls, "text": reply }),
        None => json!({ "calls": calls }),
    };
    without_empty(json!({
        "input": plain_message(&turn.input).map_or_else(|| json!(turn.input), Value::from),
        "context": has_own_context.then_some(&turn.context),
        "decisions": Vec::from_iter(turn.decisions.iter().map(Answer::from)),
        "answers": Vec::from_iter(turn.answers.iter().map(AwaitedResult::from)),
        "expect": expect,
        "recorded": Recorded::from(turn),
    }))
}

/// The text of an input that is one message from the user, and nothing else.
fn plain_message(input: &Object) -> Option<&str> {
    let [message] = &input.get("messages").filter(|_| input.len() == 1)?.as_array()?[..] else { return None };
    message["content"].as_str().filter(|_| message["role"] == "user")
}

/// Only a call that left the server is held to its arguments. The others' are mostly prose, such as a file's text.
fn pattern_of(call: &TurnCall) -> Value {
    let (args, error) = (call.args.as_ref().filter(|_| call.sent), call.failed.then_some(""));
    match without_empty(json!({ "name": call.name, "args": args, "by": call.by, "error": error })) {
        Value::Object(fields) if fields.len() == 1 => call.name.as_str().into(),
        pattern => pattern,
    }
}

impl From<&TurnDecision> for Answer {
    fn from(TurnDecision { tool, decision, expired }: &TurnDecision) -> Self {
        let decision = decision.as_ref().map(|decision| &decision.0);
        let (kind, args, message) = match decision.cloned() {
            Some(Decision::Approve | Decision::ApproveForThread) => (AnswerKind::Approve, None, None),
            Some(Decision::Edit(action)) => (AnswerKind::Edit, Some(action.args), None),
            Some(Decision::Reject(reason)) => (AnswerKind::Reject, None, reason),
            Some(Decision::Respond(text)) => (AnswerKind::Respond, None, Some(text)),
            None if !expired => (AnswerKind::Leave, None, None),
            Some(Decision::Lapsed) | None => (AnswerKind::Timeout, None, None),
        };
        let for_thread = decision == Some(&Decision::ApproveForThread);
        Self { tool: tool.clone(), r#type: kind, args, message, for_thread, by: None }
    }
}

impl From<&TurnAnswer> for AwaitedResult {
    fn from(TurnAnswer { tool, result, error }: &TurnAnswer) -> Self {
        let leave = result.is_none() && error.is_none();
        Self { tool: tool.clone(), result: result.clone(), error: error.clone(), timeout: false, leave }
    }
}

/// An object without its fields that are null, `[]` or `{}`.
fn without_empty(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    object
}

/// A case's file is read as a config is, which expands variables, and trims the ends of a block's lines.
fn to_yaml(mut file: Value) -> anyhow::Result<String> {
    escape(&mut file)?;
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(HEADING.to_owned() + serde_saphyr::to_string_with_options(&file, options)?.as_str())
}

fn escape(value: &mut Value) -> anyhow::Result<()> {
    match value {
        Value::String(text) => *text = text.replace("${", "$${"),
        Value::Array(items) => items.iter_mut().try_for_each(escape)?,
        Value::Object(fields) => {
            ensure!(
                !fields.contains_key("<<"),
                "the thread has a field named `<<`, which a case would read as a merge"
            );
            fields.values_mut().try_for_each(escape)?;
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use crate::config::{Faults, read_each};

    const PIECES: [&str; 30] = [
        "a", " ", "\n", "\r", "\t", "${", "$", "}", ": ", ":", "#", "- ", "'", "\"", "\\", "1", "e3", ".", "null",
        "true", "~", "\u{a0}", "\u{feff}", "\u{85}", "\0", "\u{e9}", "<<", "*", "!", "[",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_read_back_as_it_was_written(pieces in vec(select(&PIECES[..]), 0..5)) {
            let text = pieces.concat();
            let written = json!({ "cases": [{ "value": text, "args": { &text: [text] } }] });
            let Ok(yaml) = to_yaml(written.clone()) else {
                prop_assert_eq!(text, "<<");
                return Ok(());
            };
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, yaml).unwrap();
            let mut faults = Faults::default();
            prop_assert_eq!(read_each::<Value>(file.path(), &mut faults), [written], "{}", faults);
        }
    }
}
