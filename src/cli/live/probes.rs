//! The calls that `check --live` makes of one model.

use std::{io::Cursor, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use image::{ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};

use super::Finding::{self, Doubtful, Failed, Skipped, Works};
use crate::{
    agent::Schema,
    compile::ResolvedModel,
    model::{self, Abilities, CacheTtl, ModelRequest, PromptPart, ReplyStream, ToolSpec},
    thread::{Content, Delta, Generation, Message},
};

/// Above the most that any provider needs before it caches.
const CACHED_TOKENS: u64 = 5_000;
/// The first call fills the cache, and the second may come before that has spread.
const CACHE_CALLS: usize = 3;

const NEEDS_TOOLS: &str = "choose a model that calls tools, and turn that on in its server";

/// The `Err` ends a probe early.
type Probed = Result<Finding, Finding>;

struct Prober<'a> {
    resolved: &'a ResolvedModel,
    abilities: Abilities,
}

struct Reply {
    message: Message,
    generation: Generation,
    showed_reasoning: bool,
}

pub(super) async fn run_all(resolved: &ResolvedModel) -> Vec<(&'static str, Finding)> {
    if let Some(reason) = &resolved.unavailable {
        return vec![("text", Failed(reason.clone(), "mend that, and check again"))];
    }
    let prober = Prober { resolved, abilities: model::abilities(&resolved.spec, &resolved.settings) };
    let settle = |probed: Probed| probed.unwrap_or_else(|finding| finding);
    let text = settle(prober.text().await);
    if matches!(text, Failed(..)) {
        return vec![("text", text)];
    }
    vec![
        ("text", text),
        ("tool loop", settle(prober.tool_loop().await)),
        ("image", settle(prober.image().await)),
        ("structured output", settle(prober.structured_output().await)),
        ("prompt cache", settle(prober.prompt_cache().await)),
    ]
}

impl Prober<'_> {
    fn request(&self, content: impl Into<Content>) -> ModelRequest {
        ModelRequest::new(self.resolved.model.clone(), vec![Message::human(content).into()])
    }

    /// `remedy` is for an error that suggests none of its own.
    async fn ask(&self, request: &ModelRequest, remedy: &'static str) -> Result<Reply, Finding> {
        let mut watcher = ReasoningWatcher(false);
        let replied = self.resolved.model.complete(request, &mut watcher).await;
        let message = replied.map_err(|error| Failed(error.message, error.remedy.unwrap_or(remedy)))?;
        let generation = message.generation().cloned().unwrap_or_default();
        Ok(Reply { message, generation, showed_reasoning: watcher.0 })
    }

    async fn text(&self) -> Probed {
        let request = ModelRequest { with_server_tools: true, ..self.request("Say hello, in a few words.") };
        let reply = self.ask(&request, "check the model's settings, and the provider's `base_url` and `api`").await?;
        let usage = reply.generation.usage.unwrap_or_default();
        Ok(match reply.message.shortfall() {
            Some(why) => Doubtful(format!("the reply is not whole: {why}"), "raise `max_tokens`"),
            None => Works(format!("{} tokens in, {} out", usage.input, usage.output)),
        })
    }

    async fn tool_loop(&self) -> Probed {
        let number = json!({ "type": "number" });
        let parameters =
            json!({ "type": "object", "properties": { "a": number, "b": number }, "required": ["a", "b"] });
        let mut request = ModelRequest {
            tools: vec![ToolSpec::new("multiply", "Multiply two numbers.", parameters).into()],
            with_server_tools: true,
            ..self.request("Use multiply on 19 and 23.")
        };
        let first = self.ask(&request, NEEDS_TOOLS).await?;
        let calls = &first.generation.calls;
        if calls.is_empty() {
            return Err(Failed("it did not call the tool".into(), NEEDS_TOOLS));
        } else if let Some(malformed) = calls.iter().find_map(|call| call.malformed.as_ref()) {
            return Err(Failed(malformed.error.clone(), "raise `max_tokens`, or choose another model or tool parser"));
        }
        request.messages.push(first.message.clone().into());
        request.messages.extend(calls.iter().map(|call| Arc::new(Message::success(call, "437"))));
        let second = self.ask(&request, "its server must take a tool's result; check its chat template").await?;

        let has_reasoned = first.showed_reasoning || first.generation.reasoning.is_some();
        let should_reason = self.resolved.settings.asks_to_think() && self.abilities.reasons != Some(false);
        Ok(if second.generation.withheld.reasoning {
            let remedy = "make any gateway pass reasoning on unchanged, or set `thinking: false`";
            Failed("it refused its own reasoning when that was sent back".into(), remedy)
        } else if !second.message.text().contains("437") {
            Doubtful("its answer does not have the tool's result".into(), "choose a stronger model")
        } else if should_reason && !first.showed_reasoning && !second.showed_reasoning {
            Doubtful("it showed no reasoning, though `thinking` is set".into(), "raise `effort`, or check the gateway")
        } else if has_reasoned {
            Works("with reasoning, which it took back".into())
        } else {
            Works("without reasoning".into())
        })
    }

    async fn image(&self) -> Probed {
        const REMEDY: &str = "choose a model that sees, or set `media: []` so that none is sent";
        if self.abilities.sees == Some(false) {
            return Ok(Skipped("it takes no images".into()));
        }
        let mut png = Cursor::new(Vec::new());
        let drawn = RgbImage::from_pixel(64, 64, Rgb([0, 0, 255])).write_to(&mut png, ImageFormat::Png);
        drawn.map_err(|fault| Skipped(format!("no image could be made: {fault}")))?;
        let content = Content::Blocks(vec![
            json!({ "type": "text", "text": "What colour is this image? Answer in one English word." }),
            json!({ "type": "image", "mime_type": "image/png", "base64": BASE64_STANDARD.encode(png.get_ref()) }),
        ]);
        let reply = self.ask(&self.request(content), REMEDY).await?;
        let fault = if reply.generation.withheld.new_media {
            "it refused the image"
        } else if reply.message.text().to_lowercase().contains("blue") {
            return Ok(Works("it named the colour".into()));
        } else {
            "it did not see the image's colour"
        };
        Ok(lacking(self.abilities.sees, fault.into(), REMEDY))
    }

    /// In the way that an agent's `response_format` would be asked for.
    async fn structured_output(&self) -> Probed {
        let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } }, "required": ["city"] });
        let (answer, way, remedy) = if self.resolved.model.info().can_enforce(&schema) {
            let remedy = "set `structured_output: false`, so that it answers with a tool";
            let question = self.request("Which city is the capital of France?");
            let reply =
                self.ask(&ModelRequest { response_schema: Some(schema.clone().into()), ..question }, remedy).await?;
            (serde_json::from_str(&reply.message.text()).ok(), "by the provider", remedy)
        } else {
            let remedy = "change `forced_tool_choice`, or set `structured_output: true` if its server has that";
            let request = ModelRequest {
                tools: vec![ToolSpec::new("send_city", "Give your final answer.", schema.clone()).into()],
                must_call_tool: true,
                ..self.request("Use send_city to send Paris.")
            };
            let reply = self.ask(&request, remedy).await?;
            (reply.generation.calls.first().map(|call| Value::from(call.args.clone())), "with a tool", remedy)
        };
        let answer = answer.ok_or_else(|| Failed("it answered in prose".into(), remedy))?;
        let fits = Schema::new(schema).and_then(|schema| schema.check(&answer));
        fits.map_err(|fault| Failed(format!("its answer does not fit the schema: {fault}"), remedy))?;
        Ok(Works(way.into()))
    }

    async fn prompt_cache(&self) -> Probed {
        const REMEDY: &str = "turn caching on at the provider, and make any gateway pass its marks and counts on";
        if self.abilities.caches == Some(false) {
            return Ok(Skipped("it has none".into()));
        }
        let window = self.resolved.model.info().context_window;
        let tokens = window.map_or(CACHED_TOKENS, |window| CACHED_TOKENS.min(window / 2));
        // Ten tokens, with any tokenizer.
        let filler = "This line is here to make the prompt long. ".repeat(tokens as usize / 10);
        let request = ModelRequest {
            system: vec![PromptPart::new(filler)],
            cache: Some(CacheTtl::default()),
            ..self.request("Say hello, in a few words.")
        };
        for _ in 0..CACHE_CALLS {
            let reply = self.ask(&request, "set the model's `context_window`, if it is a small one").await?;
            let usage = reply.generation.usage.unwrap_or_default();
            // Some servers count the few tokens of their own template.
            if usage.cache_read > tokens / 4 {
                return Ok(Works(format!("{} of {} tokens were read from it", usage.cache_read, usage.input)));
            }
        }
        let what = format!("no hit in {CACHE_CALLS} equal calls, so long runs will cost more");
        Ok(lacking(self.abilities.caches, what, REMEDY))
    }
}

/// Not every model has every ability, so the lack of one is a failure only where it was `expected`.
fn lacking(expected: Option<bool>, what: String, remedy: &'static str) -> Finding {
    if expected == Some(true) { Failed(what, remedy) } else { Doubtful(what, remedy) }
}

struct ReasoningWatcher(bool);

impl ReplyStream for ReasoningWatcher {
    fn push(&mut self, delta: Delta) {
        self.0 |= matches!(delta, Delta::Reasoning(_));
    }

    fn restart(&mut self) {
        self.0 = false;
    }
}
