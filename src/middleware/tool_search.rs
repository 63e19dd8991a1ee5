//! Keeps many tools out of the request until the model searches for them.
//!
//! The model reaches them through `call_tool`, so the tools on offer never change. Only the model
//! sees that: the thread holds the inner call, and so approvals, limits and guards judge it.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ToolNames;
use crate::{
    agent::{Middleware, NextModel, RunError, Runtime, Tool, ToolEffect, ToolError, ToolOutput, coerce_call},
    base::{Object, OptionFault},
    fairness::offload_if_large,
    model::{ModelRequest, ToolSpec},
    thread::{Message, Role, ToolCall},
};

const CALL_TOOL: &str = "call_tool";
const SEARCH_TOOL: &str = "tool_search";
const MOST_FOUND: usize = 5;

/// Hides tools behind a search.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolSearch {
    /// The tools to hide.
    pub searchable_tools: ToolNames,
}

impl ToolSearch {
    pub fn checked(self) -> Result<Self, OptionFault> {
        match [CALL_TOOL, SEARCH_TOOL].iter().find(|tool| self.searchable_tools.has(tool)) {
            Some(own) => Err(OptionFault::new("searchable_tools", format!("this would hide `{own}` too; narrow it"))),
            None => Ok(self),
        }
    }
}

#[async_trait]
impl Middleware for ToolSearch {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(Search), Arc::new(CallTool)]
    }

    async fn wrap_model_call(&self, mut request: ModelRequest, next: NextModel<'_>) -> Result<Message, RunError> {
        let is_hidden = |call: &ToolCall| self.searchable_tools.has(&call.name);
        for message in &mut request.messages {
            if message.calls().iter().any(is_hidden)
                && let Role::Ai(reply) = &mut Arc::make_mut(message).role
            {
                reply.calls.iter_mut().filter(|call| is_hidden(call)).for_each(wrap);
            }
        }
        let mut message = next.without_streaming_calls().run(request).await?;
        if let Role::Ai(reply) = &mut message.role {
            for call in &mut reply.calls {
                if let Some(inner) = inner_call(call) {
                    *call = inner;
                    if let Some(spec) = next.runtime().tools().spec(&call.name) {
                        coerce_call(call, spec.parameters()).await;
                    }
                }
            }
        }
        Ok(message)
    }
}

fn wrap(call: &mut ToolCall) {
    let name = std::mem::replace(&mut call.name, CALL_TOOL.to_owned());
    let arguments = std::mem::take(&mut call.args);
    call.args = Object::from_iter([("name".to_owned(), name.into()), ("arguments".to_owned(), arguments.into())]);
}

fn inner_call(call: &ToolCall) -> Option<ToolCall> {
    let name = call.args.get("name")?.as_str().filter(|name| call.name == CALL_TOOL && !name.is_empty())?;
    Some(match call.args.get("arguments") {
        None | Some(Value::Null) => ToolCall::new(call.id.clone(), name, Object::new()),
        Some(Value::Object(args)) => ToolCall::new(call.id.clone(), name, args.clone()),
        Some(Value::String(text)) => ToolCall::parse(call.id.clone(), name, text),
        Some(_) => return None,
    })
}

struct CallTool;

#[async_trait]
impl Tool for CallTool {
    fn spec(&self) -> ToolSpec {
        let properties = json!({ "name": { "type": "string" }, "arguments": { "type": "object" } });
        let parameters = json!({ "type": "object", "properties": properties, "required": ["name", "arguments"] });
        ToolSpec::new(CALL_TOOL, "Call a tool that `tool_search` has found.", parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    /// Only a call that held no other gets here.
    async fn call(&self, _: &Object, _: &Runtime) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::refusal("Nothing ran. Give the name of a tool that `tool_search` has found."))
    }
}

struct Search;

#[async_trait]
impl Tool for Search {
    fn spec(&self) -> ToolSpec {
        let description = "You have more tools than those listed. Find them by keywords, then use `call_tool`.";
        let parameters =
            json!({ "type": "object", "properties": { "query": { "type": "string" } }, "required": ["query"] });
        ToolSpec::new(SEARCH_TOOL, description, parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let tools: Vec<_> = runtime.tools().hidden().collect();
        let texts: Vec<_> = tools.iter().map(|tool| searched_text(tool)).collect();
        let query = args.get("query").and_then(Value::as_str).unwrap_or_default();
        let bytes = query.len() + texts.iter().map(String::len).sum::<usize>();
        let found = offload_if_large(bytes, || rank(query, &texts)).await;
        if found.is_empty() {
            return Ok(ToolOutput::success(format!("None of the {} tools matches. Try other words.", tools.len())));
        }
        let found = found.into_iter().take(MOST_FOUND).map(|at| tools[at]).map(
            |tool| json!({ "name": tool.name(), "description": tool.description(), "parameters": tool.parameters() }),
        );
        Ok(ToolOutput::success(found.collect::<Value>().to_string()))
    }
}

/// The name is there twice, to count for more.
fn searched_text(tool: &ToolSpec) -> String {
    let parameters = tool.parameters()["properties"].as_object().into_iter().flatten().map(|(name, _)| &**name);
    [tool.name(), tool.name(), tool.description()].into_iter().chain(parameters).collect::<Vec<_>>().join(" ")
}

/// In lower case and the singular, with `snake_case` and `camelCase` taken apart.
fn words(text: &str) -> Vec<String> {
    let letters: Vec<_> = text.chars().collect();
    let is_one_word =
        |a: &char, b: &char| a.is_alphanumeric() && b.is_alphanumeric() && !(a.is_lowercase() && b.is_uppercase());
    let words = letters.chunk_by(is_one_word).filter(|word| word[0].is_alphanumeric());
    words.map(|word| String::from_iter(word).to_lowercase().trim_end_matches('s').to_owned()).collect()
}

/// The places of the texts that match, best first by BM25.
fn rank(query: &str, texts: &[String]) -> Vec<usize> {
    const SATURATION: f64 = 1.2;
    const LENGTH_WEIGHT: f64 = 0.75;
    const MOST_TERMS: usize = 64;

    let texts: Vec<_> = texts.iter().map(|text| words(text)).collect();
    let total = texts.len() as f64;
    let usual_length = texts.iter().map(Vec::len).sum::<usize>().max(1) as f64 / total;
    let mut scores = vec![0.0; texts.len()];
    for term in words(query).iter().take(MOST_TERMS) {
        let holders = texts.iter().filter(|text| text.contains(term)).count() as f64;
        let rarity = ((total - holders + 0.5) / (holders + 0.5)).ln_1p();
        for (text, score) in texts.iter().zip(&mut scores) {
            let count = text.iter().filter(|word| *word == term).count() as f64;
            let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * text.len() as f64 / usual_length;
            *score += rarity * count * (SATURATION + 1.0) / (count + SATURATION * length);
        }
    }
    let mut found: Vec<_> = (0..texts.len()).filter(|at| scores[*at] > 0.0).collect();
    found.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_words_count_for_more_and_names_are_taken_apart() {
        let texts = ["list_issues of a repo", "getWeather for a city", "list_files of a repo", "send a mail"];
        let ranked = |query| rank(query, &texts.map(String::from));
        assert_eq!(ranked("list file"), [2, 0]);
        assert_eq!(ranked("repo WEATHER"), [1, 0, 2]);
        assert!(ranked("calendar").is_empty() && ranked("").is_empty() && rank("mail", &[]).is_empty());
    }
}
