//! Showing an approval in full, and asking a person to decide it.

use reqwest::StatusCode;
use serde_json::Value;

use super::{
    keyboard::Keyboard,
    screen::{BOLD, CYAN, DIM, GREEN, PLAIN, RED, Screen, YELLOW, inert, is_active},
};
use crate::{
    base::{Object, Timestamp},
    domain::WaitStatus,
    thread::{Action, Decision, DecisionKind},
    wire::{self, ActionRequest, Approval, Client, ClientError, Decisions, ReviewConfig},
};

/// The arguments of the file tools that a diff stands for.
const SHOWN_BY_DIFF: [&str; 3] = ["content", "old_string", "new_string"];

pub(super) fn asker(approval: &Approval) -> String {
    approval.subagent.iter().fold(approval.agent.clone(), |agent, subagent| format!("{agent}/{subagent}"))
}

/// How it stands, as the end of a sentence that starts with "It".
pub(super) fn standing(approval: &Approval) -> String {
    match (approval.status, approval.expires_at) {
        (WaitStatus::Pending, None) => "waits for a decision".to_owned(),
        (WaitStatus::Pending, Some(due)) => format!("expires in {}", between(Timestamp::now(), due.0)),
        (WaitStatus::Expired, _) => "has expired".to_owned(),
        (WaitStatus::Abandoned, _) => "was abandoned".to_owned(),
        (WaitStatus::Decided, _) => {
            let kinds: Vec<_> = approval.decisions.iter().flatten().map(|decision| decision.0.kind().name()).collect();
            format!("was decided by {}: {}", approval.decided_by.as_deref().unwrap_or("someone"), kinds.join(", "))
        }
    }
}

/// In its largest unit, such as `5m`.
pub(super) fn between(earlier: Timestamp, later: Timestamp) -> String {
    let seconds = later.since(earlier).as_secs();
    let (size, unit) =
        [(86_400, 'd'), (3_600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// Nothing is cut short, since a decision covers the exact arguments. Every line of theirs has a margin.
pub(super) fn show_request(screen: &Screen, request: &ActionRequest) {
    let line = |style, text: &str| {
        for line in text.split('\n') {
            screen.end_line();
            screen.write(YELLOW, "│ ");
            screen.write(style, line);
        }
    };
    line(BOLD, &request.name);
    line(DIM, &request.description);
    let diff = request.diff.as_deref().unwrap_or_default();
    // The server ends a diff that it has cut with a note.
    let is_whole = diff.lines().last().is_some_and(|last| !last.starts_with('\\') || last.contains("No newline"));
    for (name, value) in request.args.iter().filter(|(name, _)| !is_whole || !SHOWN_BY_DIFF.contains(&name.as_str())) {
        let text = value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
        let text = if text.contains('\n') { format!("\n{text}").replace('\n', "\n    ") } else { format!(" {text}") };
        line(PLAIN, &format!("  {name}:{text}"));
    }
    for changed in diff.split_terminator('\n') {
        let style = match changed.as_bytes() {
            [b'+', ..] => GREEN,
            [b'-', ..] => RED,
            [b'@', ..] => CYAN,
            _ => DIM,
        };
        line(style, &format!("  {changed}"));
    }
    screen.end_line();
}

pub(super) struct Reviewer<'a> {
    pub client: &'a Client,
    pub screen: &'a Screen,
    pub keyboard: &'a Keyboard<'a>,
}

enum Undecided {
    Later,
    Quit,
}

impl Reviewer<'_> {
    /// Gives the approval as it then stands, which is still pending if the person left it for later.
    /// `None` if they pressed Ctrl-C or Ctrl-D.
    pub async fn review(&self, mut approval: Approval) -> anyhow::Result<Option<Approval>> {
        while approval.status == WaitStatus::Pending {
            let decisions = match self.ask(&approval).await? {
                Ok(decisions) => decisions,
                Err(Undecided::Later) => return Ok(Some(approval)),
                Err(Undecided::Quit) => return Ok(None),
            };
            match self.client.decide(&approval.approval_id, &decisions).await {
                Ok(decided) => return Ok(Some(decided)),
                Err(ClientError::Refused { status: StatusCode::UNPROCESSABLE_ENTITY, detail }) => {
                    self.screen.line(RED, &detail);
                }
                Err(ClientError::Refused { status: StatusCode::CONFLICT, .. }) => {
                    approval = self.client.approval(&approval.approval_id).await?;
                }
                Err(ClientError::Refused { status: StatusCode::FORBIDDEN, detail }) => {
                    self.screen.line(RED, &detail);
                    return Ok(Some(approval));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.screen.line(YELLOW, &format!("It is too late to decide. The approval {}.", standing(&approval)));
        Ok(Some(approval))
    }

    async fn ask(&self, approval: &Approval) -> anyhow::Result<Result<Decisions, Undecided>> {
        let (question, mut decisions) = (&approval.question, Vec::new());
        for (request, config) in question.action_requests.iter().zip(&question.review_configs) {
            let mut heading = format!("\n┌ {} needs a decision", asker(approval));
            if question.action_requests.len() > 1 {
                heading += &format!(" ({} of {})", decisions.len() + 1, question.action_requests.len());
            }
            if approval.expires_at.is_some() {
                heading += &format!(". It {}", standing(approval));
            }
            self.screen.line(YELLOW, &heading);
            if let Some(earlier) = &approval.renews {
                self.screen
                    .line(YELLOW, &format!("│ It repeats approval {earlier}. Check that this has not run already."));
            }
            show_request(self.screen, request);
            match self.choose(request, config).await? {
                Ok(decision) => decisions.push(wire::Decision(decision)),
                Err(undecided) => return Ok(Err(undecided)),
            }
        }
        Ok(Ok(Decisions { decisions }))
    }

    async fn choose(
        &self,
        request: &ActionRequest,
        config: &ReviewConfig,
    ) -> anyhow::Result<Result<Decision, Undecided>> {
        let choices: Vec<_> = Choice::ALL.into_iter().filter(|choice| choice.is_offered(config)).collect();
        let labels: Vec<_> = choices.iter().map(|choice| choice.label()).collect();
        self.keyboard.forget_typing();
        loop {
            let prompt = format!("└ {}? ", labels.join(", "));
            let Some(typed) = self.keyboard.answer(&prompt, "").await? else { return Ok(Err(Undecided::Quit)) };
            // Backing out of a second question leads to the first again.
            let decision = match choices.iter().find(|choice| choice.is_named(typed.trim())) {
                None => None,
                Some(Choice::Later) => return Ok(Err(Undecided::Later)),
                Some(Choice::Approve) => Some(Decision::Approve),
                Some(Choice::Thread) => Some(Decision::ApproveForThread),
                Some(Choice::Edit) => self.edit(request).await?.map(Decision::Edit),
                Some(Choice::Respond) => self.keyboard.answer("  The result: ", "").await?.map(Decision::Respond),
                Some(Choice::Reject) => (self.keyboard.answer("  Why (optional)? ", "").await?)
                    .map(|reason| Decision::Reject(Some(reason).filter(|reason| !reason.trim().is_empty()))),
            };
            if let Some(decision) = decision {
                return Ok(Ok(decision));
            }
        }
    }

    async fn edit(&self, request: &ActionRequest) -> anyhow::Result<Option<Action>> {
        let mut args = Object::new();
        for (name, value) in &request.args {
            let Some(edited) = self.edit_value(name, value).await? else { return Ok(None) };
            args.insert(name.clone(), edited);
        }
        Ok(Some(Action { name: request.name.clone(), args }))
    }

    /// Plain text is edited as it is, and anything else as JSON.
    async fn edit_value(&self, name: &str, value: &Value) -> anyhow::Result<Option<Value>> {
        if let Some(text) = value.as_str().filter(|text| !text.contains(is_active)) {
            return Ok(self.keyboard.answer(&format!("  {name}: "), text).await?.map(Value::String));
        }
        let mut json = inert(&value.to_string());
        loop {
            let Some(typed) = self.keyboard.answer(&format!("  {name} (JSON): "), &json).await? else {
                return Ok(None);
            };
            match serde_json::from_str(&typed) {
                Ok(value) => return Ok(Some(value)),
                Err(fault) => self.screen.line(RED, &format!("  That is not JSON: {fault}")),
            }
            json = typed;
        }
    }
}

#[derive(Clone, Copy)]
enum Choice {
    Approve,
    Thread,
    Edit,
    Reject,
    Respond,
    Later,
}

impl Choice {
    const ALL: [Self; 6] = [Self::Approve, Self::Thread, Self::Edit, Self::Reject, Self::Respond, Self::Later];

    /// With its key in brackets.
    fn label(self) -> &'static str {
        match self {
            Self::Approve => "[a]pprove",
            Self::Thread => "approve for this [t]hread",
            Self::Edit => "[e]dit",
            Self::Reject => "[r]eject",
            Self::Respond => "re[s]pond",
            Self::Later => "[l]ater",
        }
    }

    fn is_named(self, typed: &str) -> bool {
        let typed = typed.to_lowercase();
        self.label().contains(&format!("[{typed}]")) || self.label().replace(['[', ']'], "") == typed
    }

    fn is_offered(self, config: &ReviewConfig) -> bool {
        config.allowed_decisions.contains(&match self {
            Self::Later => return true,
            Self::Thread if !config.allow_for_thread => return false,
            Self::Approve | Self::Thread => DecisionKind::Approve,
            Self::Edit => DecisionKind::Edit,
            Self::Reject => DecisionKind::Reject,
            Self::Respond => DecisionKind::Respond,
        })
    }
}
