//! What an adapter does for one API, and what it is given to do that.

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use url::Url;

use super::{
    Cloud, ModelInfo, ModelOptions, ModelRequest, ToolSpec,
    catalog::Facts,
    conversation::Conversation,
    draft::{Draft, Pause},
    endpoint::Endpoint,
    failure::Failure,
    media::Media,
};

/// One API's way of asking and of answering. A value of it is the state of reading one response.
pub(super) trait Dialect: Default + Send + 'static {
    /// Marks the reasoning that it stores.
    const API: &'static str;
    const HEADERS: &'static [(&'static str, &'static str)] = &[];

    /// Adds the route to the provider's base URL.
    fn route(url: &mut Url, model: &str, cloud: Option<Cloud>);

    fn takes(media: &Media) -> bool;

    /// In bytes of base64.
    fn largest_image(_cloud: Option<Cloud>) -> usize {
        20_000_000
    }

    fn body(ask: &Ask) -> impl Serialize;

    /// Takes the data of one event.
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure>;

    /// The stream has ended.
    fn end(self, _draft: &mut Draft) {}
}

/// All that a request's body is made from.
pub(super) struct Ask<'a> {
    pub request: &'a ModelRequest,
    pub conversation: Conversation<'a>,
    pub info: &'a ModelInfo,
    pub facts: &'a Facts,
    pub options: &'a ModelOptions,
    pub endpoint: &'a Endpoint,
    /// Their definitions, in this API's terms.
    pub server_tools: Vec<&'a Value>,
    /// Where the provider stopped, if this request is for the rest of a reply.
    pub pause: Option<&'a Pause>,
}

/// An item of a request's `tools`.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Offered<'a, T> {
    Function(T),
    Server(&'a Value),
}

impl<'a> Ask<'a> {
    pub fn forces_a_call(&self) -> bool {
        self.request.must_call_tool && self.info.forced_tool_choice && !self.request.tools.is_empty()
    }

    pub fn parameters(&self, tool: &'a ToolSpec) -> &'a RawValue {
        if self.conversation.has_plain_names { tool.plainly_named_parameters() } else { tool.parameters_json() }
    }

    /// These functions, after the provider's own tools.
    pub fn offered<T>(&self, functions: impl IntoIterator<Item = T>) -> impl Iterator<Item = Offered<'a, T>> {
        self.server_tools.iter().copied().map(Offered::Server).chain(functions.into_iter().map(Offered::Function))
    }
}

/// Adds segments to a URL's path.
pub(super) fn extend_path(url: &mut Url, segments: &[&str]) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}
