//! Writing a case from a real thread.

use std::{
    fs::{self, File},
    io::{Write, stderr, stdout},
    path::Path,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{
    case::{Answer, AnswerKind, AwaitedResult, Recorded},
    comparison::was_cut_off,
    mocks::EXECUTE,
    patterns::ArgumentPatterns,
};
use crate::{
    base::{Object, Owner, ThreadId, shortened},
    cli::terminal::Remote,
    config::to_yaml,
    thread::{Budget, Decision},
    wire::{Turn, TurnAnswer, TurnCall, TurnDecision},
};

const HEADING: &str = "# Made from a real thread. `recorded` has what happened, and gives tools their results.\n\
    # `expect` holds a run to that, so loosen whatever a model is free to say in other words.\n";

const SECRET_STAND_IN: &str = "(a secret that was not recorded)";

const NAME_CHARS: usize = 60;

/// It replaces no file, since a case is meant to be edited.
pub(super) async fn write(remote: &Remote, thread: ThreadId, file: &Path) -> anyhow::Result<()> {
    let turns = remote.with(async |client| Ok(client.turns(thread).await?)).await?;
    let text = format!("{HEADING}{}", to_yaml(&json!({ "cases": [case_of(thread, &turns)?] }))?);
    for warning in warnings(&turns) {
        writeln!(stderr(), "{warning}")?;
    }
    if file == Path::new("-") {
        return Ok(stdout().write_all(text.as_bytes())?);
    }
    let writing = || {
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(file)?.write_all(text.as_bytes())
    };
    writing().with_context(|| format!("cannot write {}", file.display()))?;
    Ok(writeln!(stdout(), "{}", file.display())?)
}

/// Where the case cannot be the same as its thread.
fn warnings(turns: &[Turn]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (number, turn) in (1..).zip(turns) {
        if turn.edits_messages {
            warnings.push(format!(
                "Before turn {number}, messages were changed or removed. The case leaves them as they were."
            ));
        }
        if turn.calls.iter().any(|call| call.name == EXECUTE) {
            warnings.push(format!(
                "Turn {number} ran commands, which the case does not run. If a file tool needs what they wrote, \
                 add `tools: {{execute: {{real: true}}}}`."
            ));
        }
        if !turn.finished {
            warnings.push(format!(
                "Turn {number} was cut short, so the case expects its calls so far, and allows others. \
                 Give any later calls their results under `tools`."
            ));
        }
    }
    warnings
}

fn case_of(thread: ThreadId, turns: &[Turn]) -> anyhow::Result<Value> {
    let (first, last) =
        turns.first().zip(turns.last()).context("the thread has had no input since it was made or pruned")?;
    let agent = last.agent.as_ref().context("no agent has worked on the thread")?;
    let is_one_agents = turns.iter().all(|turn| turn.agent.as_ref().is_none_or(|own| own == agent));
    ensure!(is_one_agents, "several agents have worked on the thread, and a case has one");
    let opening =
        plain_message(&first.input).map(|text| shortened(text.trim().lines().next().unwrap_or_default(), NAME_CHARS));
    let is_local = first.tenant.is_none() && first.owner == Owner::local().identity();
    let has_one_context = turns.iter().all(|turn| context_of(turn) == context_of(first));
    Ok(without_empty(json!({
        "name": opening.filter(|text| !text.is_empty()).unwrap_or_else(|| format!("thread {thread}")),
        "agent": agent,
        "user": (!is_local).then_some(&first.owner),
        "tenant": first.tenant,
        "claims": last.claims,
        "context": has_one_context.then(|| context_of(first)),
        "client_tools": last.client_tools,
        "turns": Vec::from_iter(turns.iter().map(|turn| turn_of(turn, !has_one_context))),
    })))
}

fn turn_of(turn: &Turn, has_own_context: bool) -> Value {
    let made = turn.calls.iter().filter(|call| call.result.is_some() || was_cut_off(call, turn));
    let calls: Vec<_> = made.map(pattern_of).collect();
    let expect = match turn.reply.as_ref().filter(|reply| !reply.is_empty()) {
        _ if !turn.finished => {
            let error = turn.decisions.last().is_some_and(refuses_a_budget).then_some("has used up its budget");
            without_empty(json!({ "includes": calls, "error": error }))
        }
        Some(reply) => json!({ "calls": calls, "text": reply }),
        None => json!({ "calls": calls }),
    };
    without_empty(json!({
        "input": plain_message(&turn.input).map_or_else(|| json!(turn.input), Value::from),
        "context": has_own_context.then(|| context_of(turn)),
        "decisions": Vec::from_iter(turn.decisions.iter().map(Answer::from)),
        "answers": Vec::from_iter(turn.answers.iter().map(AwaitedResult::from)),
        "expect": expect,
        "recorded": Recorded::from(turn),
    }))
}

/// That fails the run, as it should.
fn refuses_a_budget(TurnDecision { tool, decision, .. }: &TurnDecision) -> bool {
    tool == Budget::ACTION && decision.as_ref().is_some_and(|decision| matches!(decision.0, Decision::Reject(_)))
}

/// A schema may require the secret fields.
fn context_of(turn: &Turn) -> Object {
    let secrets = turn.secret_fields.iter().map(|name| (name.clone(), SECRET_STAND_IN.into()));
    turn.context.clone().into_iter().chain(secrets).collect()
}

/// The text of an input that is one message from the user, and nothing else.
fn plain_message(input: &Object) -> Option<&str> {
    let [message] = &input.get("messages").filter(|_| input.len() == 1)?.as_array()?[..] else { return None };
    message["content"].as_str().filter(|_| message["role"] == "user")
}

/// Only a call that left the server is held to its arguments. The others' are mostly prose, such as a file's text.
fn pattern_of(call: &TurnCall) -> Value {
    let args = call.args.as_ref().filter(|_| call.sent).map(ArgumentPatterns::of);
    let error = (call.failed || call.result.is_none()).then_some("");
    match without_empty(json!({ "name": call.name, "args": args, "by": call.by, "error": error })) {
        Value::Object(fields) if fields.len() == 1 => call.name.as_str().into(),
        pattern => pattern,
    }
}

impl From<&TurnDecision> for Answer {
    fn from(TurnDecision { tool, args: asked, decision, expired }: &TurnDecision) -> Self {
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
        // The caps that a budget asks for depend on the tokens used.
        let asked = if tool == Budget::ACTION { ArgumentPatterns::default() } else { ArgumentPatterns::of(asked) };
        Self { tool: tool.clone(), asked, r#type: kind, args, message, for_thread, by: None }
    }
}

impl From<&TurnAnswer> for AwaitedResult {
    fn from(TurnAnswer { tool, result, error, expired }: &TurnAnswer) -> Self {
        let leave = result.is_none() && error.is_none() && !expired;
        Self { tool: tool.clone(), result: result.clone(), error: error.clone(), timeout: *expired, leave }
    }
}

/// An object without its fields that are null, `[]` or `{}`.
fn without_empty(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    object
}
