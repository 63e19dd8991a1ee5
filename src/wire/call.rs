//! A run's timeline, and what each of its calls was sent and gave.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Message, Text, Time, Tokens};
use crate::{
    base::{EntryId, Namespace, Object},
    domain::{CallDetails, CallRecord, RecordedRequest},
    thread::{self, CallStatus, ChangedArgs, Cost, Purpose, Tally, Work},
};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TimelineItem {
    /// Names it within its run, from its start on.
    pub call_id: Text<EntryId>,
    pub kind: Work,
    /// The model, the tool or the subagent.
    pub name: String,
    /// Set for a model call that is no step of the conversation.
    pub purpose: Option<Purpose>,
    pub status: CallStatus,
    /// How often the call had been tried by the end of this item, with the provider's own retries. The count goes
    /// on through a middleware's retries and fallbacks.
    pub attempts: usize,
    /// The agent or subagent that did the work.
    pub agent: String,
    /// Empty for the main agent. A subagent's or program's item has the namespace of its own calls.
    pub namespace: Text<Namespace>,
    pub started_at: Time,
    /// Null if its end is not recorded.
    pub seconds: Option<f64>,
    /// For a subagent or a program, these and the cost are of all the calls within it.
    #[serde(flatten)]
    pub tokens: Tokens,
    /// Null if it has no price.
    pub cost: Option<f64>,
    /// The start of what went wrong.
    pub error: Option<String>,
}

impl TimelineItem {
    pub fn new(main_agent: &str, item: &thread::TimelineItem) -> Self {
        let span = &item.span;
        Self {
            call_id: Text(item.id),
            kind: span.kind,
            name: span.name.clone(),
            purpose: span.purpose,
            status: item.status,
            attempts: item.attempts,
            agent: span.by.as_deref().unwrap_or(main_agent).to_owned(),
            namespace: Text(item.namespace.clone()),
            started_at: Time(item.began_at()),
            seconds: item.has_ended.then(|| Tally::from(span).seconds()),
            tokens: span.usage.into(),
            cost: span.cost.map(Cost::units),
            error: span.error.clone(),
        }
    }
}

/// One item of a run's timeline, with what it was sent and gave. What its kind does not have is null.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Call<'a> {
    call_id: Text<EntryId>,
    kind: Work,
    name: &'a str,
    purpose: Option<Purpose>,
    status: CallStatus,
    agent: &'a str,
    /// Every try at the same call in this run, this item's among them.
    attempts: Vec<Attempt<'a>>,
    /// Null too if it was not recorded.
    request: Option<Request<'a>>,
    /// As it joined the conversation. Null too if there was none, or a middleware dropped it.
    reply: Option<Message<'a>>,
    /// As the tool got them. Null too if a middleware changed them, and that was not recorded.
    args: Option<&'a Object>,
    /// As it joined the conversation. Null too if this try gave none.
    result: Option<Message<'a>>,
    /// Whether the request or the arguments are null because they are for admins.
    details_hidden: bool,
}

/// A request as it left the last middleware.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ModelRequest")]
struct Request<'a> {
    system: Option<&'a str>,
    /// Each has `name`, `description` and `parameters`.
    tools: Option<&'a [Value]>,
    messages: Vec<Message<'a>>,
    settings: Settings<'a>,
}

/// The model's options in the config, beside these.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RequestSettings")]
struct Settings<'a> {
    model: &'a str,
    must_call_tool: bool,
    response_schema: Option<&'a Value>,
    #[serde(flatten)]
    options: Option<&'a Object>,
}

#[derive(Serialize, JsonSchema)]
struct Attempt<'a> {
    /// The item that it is part of.
    call_id: Text<EntryId>,
    name: &'a str,
    status: CallStatus,
    /// Null if its end is not recorded.
    ended_at: Option<Time>,
    error: Option<&'a str>,
}

/// What a caller may see of a call, beyond what the conversation shows.
#[derive(Clone, Copy)]
pub(crate) struct Visibility {
    pub requests: bool,
    pub changed_args: bool,
}

impl<'a> Call<'a> {
    pub fn new(CallRecord { run, item, tries, details }: &'a CallRecord, may_see: Visibility) -> Self {
        let mut call = Self {
            call_id: Text(item.id),
            kind: item.span.kind,
            name: &item.span.name,
            purpose: item.span.purpose,
            status: item.status,
            agent: item.span.by.as_deref().unwrap_or(&run.spec.agent),
            attempts: tries.iter().flat_map(Attempt::all_of).collect(),
            request: None,
            reply: None,
            args: None,
            result: None,
            details_hidden: false,
        };
        match details {
            CallDetails::None => {}
            CallDetails::Model { request, reply } => {
                call.details_hidden = !may_see.requests;
                let request = request.as_deref().filter(|_| may_see.requests);
                call.request = request.map(|request| Request::new(&item.span.name, request));
                // A summary or a grade is not in the conversation.
                call.reply = reply.as_deref().filter(|_| may_see.requests || call.purpose.is_none()).map(Message::from);
            }
            CallDetails::Tool { made, changed_args, result } => {
                call.details_hidden =
                    !may_see.changed_args && changed_args.as_ref().is_some_and(ChangedArgs::are_for_admins);
                let args = changed_args.as_ref().map_or(made.as_ref().map(|made| &made.args), ChangedArgs::recorded);
                call.args = args.filter(|_| !call.details_hidden);
                call.result = result.as_deref().map(Message::from);
            }
        }
        call
    }
}

impl<'a> Request<'a> {
    fn new(model: &'a str, request: &'a RecordedRequest) -> Self {
        Self {
            system: request.system.as_deref(),
            tools: request.tools.as_deref(),
            messages: request.messages.iter().map(|message| Message::from(&**message)).collect(),
            settings: Settings {
                model,
                must_call_tool: request.must_call_tool,
                response_schema: request.response_schema.as_ref(),
                options: request.settings.as_ref(),
            },
        }
    }
}

impl<'a> Attempt<'a> {
    fn all_of(item: &'a thread::TimelineItem) -> impl Iterator<Item = Self> {
        let (call_id, span) = (Text(item.id), &item.span);
        let retries = span.retries.iter().map(move |retry| Self {
            call_id,
            name: &span.name,
            status: CallStatus::Retried,
            ended_at: Some(Time(retry.at)),
            error: Some(&retry.error),
        });
        let ended_at = item.has_ended.then(|| Time(span.end()));
        retries.chain([Self { call_id, name: &span.name, status: item.status, ended_at, error: span.error.as_deref() }])
    }
}
