//! Which calls need a person. The loop does the pausing, so that no middleware can get a call past it.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Condition, Filesystem, ScriptFault};
use crate::{
    agent::{Gate, Middleware, Runtime, digest},
    base::{OptionFault, Seconds},
    domain::Sealed,
    files::{Files, Host, Mode, Operation, Permissions, SaveTo},
    thread::{Deciders, DecisionKind, OnNewInput, OnTimeout, Party, Review, ToolCall},
};

/// How a person is asked about a tool's calls.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct InterruptOptions {
    /// What they may answer. Default: `approve`, `edit`, `reject` and `respond`.
    pub allowed_decisions: Vec<DecisionKind>,
    /// What they are told. Default: a sentence that names the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Who alone may decide. Default: the thread's owner, any approver and any admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvers: Option<Vec<Party>>,
    /// Whether someone may decide on their own run. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_approval: Option<bool>,
    /// Ask only if this condition on `args`, `claims`, `context`, `tenant` and `user` holds or cannot be evaluated.
    /// Test for an optional field with `"note" in args`. Default: always ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    /// Seconds after which the approval expires and the run goes on. An approval of several calls takes the shortest.
    /// Default: it waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// What becomes of the call then. If another call's shorter `timeout` ends the approval, this call is rejected.
    /// Default: `reject`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<OnTimeout>,
    /// They may add `"for_thread": true` to an `approve`. The tool then no longer asks on that thread, in subagents
    /// too, for as long as the config offers this. A hook's `ask` still does. Default: false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_for_thread: bool,
    /// What a new message does to a call of the main agent that waits. Default: `abandon`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_new_input: Option<OnNewInput>,
}

impl Default for InterruptOptions {
    fn default() -> Self {
        Self {
            allowed_decisions: DecisionKind::ALL.into(),
            description: None,
            approvers: None,
            self_approval: None,
            when: None,
            timeout: None,
            on_timeout: None,
            allow_for_thread: false,
            on_new_input: None,
        }
    }
}

impl InterruptOptions {
    pub fn check(&self) -> Result<(), OptionFault> {
        let can_approve = self.allowed_decisions.contains(&DecisionKind::Approve);
        let (field, message) = if self.allowed_decisions.is_empty() {
            ("allowed_decisions", "nobody could answer; list at least one of approve, edit, reject and respond")
        } else if self.approvers.as_ref().is_some_and(Vec::is_empty) {
            ("approvers", "nobody could answer; name someone, or remove this")
        } else if self.on_timeout.is_some() && self.timeout.is_none() {
            ("on_timeout", "there is no `timeout`; add one, in seconds")
        } else if self.on_timeout == Some(OnTimeout::Approve) && !can_approve {
            ("on_timeout", "`approve` is not among the `allowed_decisions`; add it there")
        } else if self.on_timeout == Some(OnTimeout::Approve) && self.restricts_deciders() {
            ("on_timeout", "by waiting, a user could get past `approvers` and `self_approval`; use `reject`")
        } else if self.allow_for_thread && !can_approve {
            ("allow_for_thread", "`approve` is not among the `allowed_decisions`; add it there")
        } else {
            return Ok(());
        };
        Err(OptionFault::new(field, message))
    }

    /// `None` if the call need not be asked about.
    async fn review(&self, call: &ToolCall, runtime: &Runtime) -> Option<Review> {
        if self.allow_for_thread && runtime.is_allowed_for_thread(&call.name, &self.deciders(runtime)) {
            return None;
        }
        let applies = match &self.when {
            Some(when) => when.holds(call, runtime).await,
            None => Ok(true),
        };
        let remark = match applies {
            Ok(true) => String::new(),
            Ok(false) => return None,
            Err(fault) => format!(" (Its condition could not be evaluated: {}.)", fault.message),
        };
        let review = self.one_time_review(call, runtime);
        Some(Review { description: review.description + remark.as_str(), for_thread: self.allow_for_thread, ..review })
    }

    /// An approval of it covers this call alone.
    fn one_time_review(&self, call: &ToolCall, runtime: &Runtime) -> Review {
        let usual = || format!("The agent wants to call `{}`, which needs approval.", call.name);
        let description = self.description.clone().unwrap_or_else(usual);
        Review { description, deciders: self.deciders(runtime), ..self.terms() }
    }

    fn terms(&self) -> Review {
        Review {
            allowed: self.allowed_decisions.clone(),
            deciders: Deciders {
                named: self.approvers.clone().unwrap_or_default(),
                others_only: self.self_approval == Some(false),
                ..Deciders::default()
            },
            timeout: self.timeout.map(|after| (after.0, self.on_timeout.unwrap_or_default())),
            on_new_input: self.on_new_input.unwrap_or_default(),
            ..Review::default()
        }
    }

    fn restricts_deciders(&self) -> bool {
        self.approvers.is_some() || self.self_approval == Some(false)
    }

    fn deciders(&self, runtime: &Runtime) -> Deciders {
        if !self.restricts_deciders() {
            return Deciders::default();
        }
        // The digest is stored, and a weak secret could be guessed from it.
        let sealed = runtime.services().sealed(runtime.context());
        let mut context = Value::from(Sealed::left_out_of(sealed.as_ref().unwrap_or(runtime.context())));
        context.sort_all_objects();
        Deciders { circumstances: digest(&(&runtime.run().spec.agent, context)), ..self.terms().deciders }
    }
}

/// A condition on a call, with its source.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline)]
pub(crate) struct When(String, Arc<Condition>);

impl When {
    async fn holds(&self, call: &ToolCall, runtime: &Runtime) -> Result<bool, ScriptFault> {
        let mut variables = runtime.run().condition_variables();
        variables["args"] = json!(call.args);
        self.1.holds_in_time(variables).await
    }
}

impl TryFrom<String> for When {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        match Condition::compile(&source, &["args", "claims", "context", "tenant", "user"]) {
            Ok(condition) => Ok(Self(source, condition.into())),
            Err(ScriptFault { message, .. }) => Err(format!(
                "{message}; write a condition on `args`, `claims`, `context`, `tenant` and `user`, such as `args.amount > 100`"
            )),
        }
    }
}

impl From<When> for String {
    fn from(when: When) -> Self {
        when.0
    }
}

pub(crate) struct Approvals {
    /// `None` for a tool that never asks, whatever the permissions say.
    pub interrupt_on: IndexMap<String, Option<InterruptOptions>>,
    pub permissions: Arc<Permissions>,
    pub files: Arc<Files>,
    /// Where tools save their results, by the tools' names.
    pub destinations: HashMap<String, SaveTo>,
}

impl Approvals {
    pub fn can_ask(&self) -> bool {
        self.interrupt_on.values().any(Option::is_some) || self.permissions.has_interrupts()
    }

    fn is_under_a_path_rule(&self, call: &ToolCall, runtime: &Runtime) -> bool {
        let saved_to = self.destinations.get(&call.name).and_then(|it| it.path(&call.args, runtime.run()).ok());
        saved_to.is_some_and(|path| self.permissions.mode(Operation::Write, &path) == Mode::Interrupt)
            || Filesystem::needs_approval(&self.permissions, call)
    }

    /// Adds what the call would do to a file, and the schema that an edit of it must fit.
    async fn with_details(&self, review: Review, call: &ToolCall, runtime: &Runtime) -> Review {
        let is_known_to_server = runtime.namespace().is_root() && runtime.agent().tools.spec(&call.name).is_some();
        let editable = !is_known_to_server && review.allowed.contains(&DecisionKind::Edit);
        let (diff, file) =
            Box::pin(Filesystem::diff(self.files.clone(), self.permissions.clone(), call, runtime)).await.unzip();
        Review {
            diff,
            // A subagent may have other files than the thread's, which are all that can be read while it waits.
            file: file.filter(|_| runtime.namespace().is_root()),
            parameters: runtime.tools().spec(&call.name).filter(|_| editable).map(|spec| spec.parameters().clone()),
            ..review
        }
    }
}

#[async_trait]
impl Gate for Approvals {
    fn name(&self) -> &str {
        "HumanInTheLoopMiddleware"
    }

    fn deciders(&self, tool: &str, runtime: &Runtime) -> Deciders {
        self.interrupt_on
            .get(tool)
            .and_then(Option::as_ref)
            .map(|options| options.deciders(runtime))
            .unwrap_or_default()
    }

    fn terms(&self, action: &str) -> Option<Review> {
        self.interrupt_on.get(action)?.as_ref().map(InterruptOptions::terms)
    }

    async fn review(&self, call: &ToolCall, runtime: &Runtime) -> Option<Review> {
        let by_name = match self.interrupt_on.get(&call.name) {
            Some(options) => options.as_ref()?.review(call, runtime).await,
            None => None,
        };
        match by_name {
            Some(review) => Some(self.with_details(review, call, runtime).await),
            // A false condition, or permission for the whole thread, does not lift a rule about a path.
            None if self.is_under_a_path_rule(call, runtime) => Some(self.review_regardless(call, runtime).await),
            None => None,
        }
    }

    async fn review_regardless(&self, call: &ToolCall, runtime: &Runtime) -> Review {
        let options = self.interrupt_on.get(&call.name).cloned().flatten().unwrap_or_default();
        self.with_details(options.one_time_review(call, runtime), call, runtime).await
    }
}

impl Middleware for Approvals {}
