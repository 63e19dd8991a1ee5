//! What the journal has of a program: how it began, and its turns. Running it through those again brings it to where it was.
//!
//! A program has a namespace of its own, below the call or the workflow that runs it. Its calls are open calls there, and
//! its `messages` are those calls and their results. All else that they see and change is their agent's.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{AgentState, ApprovalKind, Decision, Message, OpenCalls, Progress, ThreadState};
use crate::base::{EntryId, Namespace, Object, Timestamp, is_default};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgramStart {
    pub source: Arc<str>,
    /// The names that it finds in `tools`.
    pub tools: Vec<String>,
    pub seed: u32,
    /// The context without its secrets, if it is a workflow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workflow_context: Option<Object>,
}

/// The program was given some results, and ran until it had to wait again.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgramTurn {
    /// How many results it was given. They are the next so many of [`Program::answered`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub given: usize,
    /// What its clock showed.
    pub at: Timestamp,
    /// The calls that it made, if any, as a model would have written them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply: Option<Arc<Message>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Program {
    /// The entry that started it.
    pub since: EntryId,
    pub start: Arc<ProgramStart>,
    /// A workflow's input: its agent's conversation as it was then.
    pub conversation: Arc<Vec<Arc<Message>>>,
    pub turns: Arc<Vec<Arc<ProgramTurn>>>,
    /// The calls that have a result, in the order that those came, which is the order that it gets them in.
    pub answered: Arc<Vec<usize>>,
    /// How many of those results it has been given.
    pub given: usize,
    /// What people decided about those of its calls that have a result.
    pub decisions: Arc<BTreeMap<usize, Arc<Decision>>>,
    /// The weight of its calls and their results.
    pub bytes: usize,
}

impl Program {
    /// The calls whose results it is yet to be given.
    pub fn ready(&self) -> &[usize] {
        self.answered.get(self.given..).unwrap_or_default()
    }
}

impl ThreadState {
    pub fn is_program(&self, namespace: &Namespace) -> bool {
        self.agent(namespace).is_some_and(|agent| agent.program.is_some())
    }

    /// The agent whose calls those of a namespace are: the one above, if that is a program's.
    pub fn agent_behind(&self, namespace: &Namespace) -> Namespace {
        namespace.parent().filter(|_| self.is_program(namespace)).unwrap_or_else(|| namespace.clone())
    }

    /// Who is named as making the calls of a namespace, unless that is the main agent.
    pub fn subagent_name(&self, namespace: &Namespace) -> Option<&str> {
        self.agent(&self.agent_behind(namespace))?.name.as_deref()
    }

    /// Folds [`Entry::Program`](super::Entry::Program).
    pub(super) fn start_program(&mut self, id: EntryId, namespace: &Namespace, start: &Arc<ProgramStart>) {
        let mut conversation = Arc::default();
        if start.workflow_context.is_some()
            && let Some(agent) = namespace.parent().and_then(|parent| self.agent_mut(&parent))
        {
            agent.workflow = namespace.calls().last().copied();
            conversation = agent.messages.clone();
        }
        let (start, (turns, answered, given, decisions, bytes)) = (start.clone(), Default::default());
        let program = Program { since: id, start, conversation, turns, answered, given, decisions, bytes };
        self.subagents.insert(namespace.clone(), AgentState { program: Some(program), ..AgentState::default() });
    }
}

impl AgentState {
    /// Folds [`Entry::Turn`](super::Entry::Turn).
    pub(super) fn take_turn(&mut self, id: EntryId, turn: &Arc<ProgramTurn>) {
        let Some(program) = &mut self.program else { return };
        program.given += turn.given;
        Arc::make_mut(&mut program.turns).push(turn.clone());
        let Some(reply) = &turn.reply else { return };
        program.bytes += reply.weight();
        Arc::make_mut(&mut self.messages).push(reply.clone());
        match &mut self.open {
            Some(open) => open.add(reply.clone()),
            None => self.open = Some(OpenCalls::new(id, reply.clone(), vec![Progress::Waiting; reply.calls().len()])),
        }
    }

    /// Notes the result of one of a program's calls.
    pub(super) fn add_ready_result(&mut self, call: usize, result: &Arc<Message>) {
        let Some(program) = &mut self.program else { return };
        Arc::make_mut(&mut program.answered).push(call);
        program.bytes += result.weight();
        Arc::make_mut(&mut self.messages).push(result.clone());
        let rulings = self.rulings.extract_if(.., |ruling| ruling.request.call == Some(call));
        if let Some(ruling) = rulings.filter(|ruling| ruling.kind == ApprovalKind::ToolCalls).last() {
            Arc::make_mut(&mut program.decisions).insert(call, ruling.decision.into());
        }
    }
}
