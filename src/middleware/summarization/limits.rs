//! The options, worked out for one model's window.

use super::options::{Size, SummarizationOptions, Trigger};
use crate::{base::OptionFault, model::ModelInfo};

pub(super) struct Limits {
    pub trigger: Threshold,
    pub keep: Keep,
    pub shorten: Option<Shortening>,
}

pub(super) struct Shortening {
    pub trigger: Threshold,
    pub keep: Keep,
    pub max_chars: usize,
}

/// Least tokens and least messages. It is reached when any one pair is.
pub(super) struct Threshold(Vec<(u64, usize)>);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Tokens(u64),
    Messages(usize),
}

impl Shortening {
    /// How many of the `old` messages to shorten. Shortening one more for each request would change the cached prefix
    /// each time, so their number grows in steps.
    pub fn in_steps(&self, old: usize) -> usize {
        const STEP: usize = 20;
        // With a tighter `keep`, the first few may be so large that they cannot wait.
        let can_wait = old >= STEP || matches!(self.keep, Keep::Messages(STEP..));
        if can_wait { old - old % STEP } else { old }
    }
}

impl Threshold {
    pub fn is_reached(&self, tokens: u64, messages: usize) -> bool {
        self.0.iter().any(|&(least_tokens, least_messages)| tokens >= least_tokens && messages >= least_messages)
    }
}

/// The most tokens that a request to this model should have.
pub(super) fn budget(model: &ModelInfo) -> Option<u64> {
    let window = model.context_window?;
    // A default output limit can be as large as a small window.
    Some(share(window, 0.95) - model.max_output_tokens.unwrap_or(0).min(window / 2))
}

pub(super) fn share(tokens: u64, fraction: f64) -> u64 {
    (tokens as f64 * fraction) as u64
}

impl Limits {
    pub fn new(options: &SummarizationOptions, window: Option<u64>) -> Result<Self, OptionFault> {
        let messages = |count| Size { messages: Some(count), ..Size::default() };
        let tokens = |count| Size { tokens: Some(count), ..Size::default() };
        let default = |fraction, otherwise| window.map_or(otherwise, |window| tokens(share(window, fraction)));
        let arguments = &options.truncate_args;
        let shortening = |max_chars| {
            Ok(Shortening {
                trigger: threshold(arguments.trigger.as_ref(), default(0.85, messages(20)), window)?,
                keep: keep(arguments.keep.unwrap_or(default(0.1, messages(20))), window)?,
                max_chars,
            })
        };
        Ok(Self {
            trigger: threshold(options.trigger.as_ref(), default(0.85, tokens(170_000)), window)?,
            keep: keep(options.keep.unwrap_or(default(0.1, messages(6))), window)?,
            shorten: (arguments.max_length.map(shortening).transpose())
                .map_err(|fault: OptionFault| fault.under("truncate_args"))?,
        })
    }
}

fn threshold(given: Option<&Trigger>, default: Size, window: Option<u64>) -> Result<Threshold, OptionFault> {
    let clause = |size: &Size| {
        let least = (size.tokens.max(fraction_in_tokens(size, window)?).unwrap_or(0), size.messages.unwrap_or(0));
        if least == (0, 0) { Err("give `tokens`, `messages` or `fraction`, above 0") } else { Ok(least) }
    };
    let sizes = match given {
        None => std::slice::from_ref(&default),
        Some(Trigger::One(size)) => std::slice::from_ref(size),
        Some(Trigger::Any(sizes)) => sizes,
    };
    sizes
        .iter()
        .map(clause)
        .collect::<Result<_, _>>()
        .map(Threshold)
        .map_err(|fault| OptionFault::new("trigger", fault))
}

fn keep(size: Size, window: Option<u64>) -> Result<Keep, OptionFault> {
    let fraction = fraction_in_tokens(&size, window).map_err(|fault| OptionFault::new("keep", fault))?;
    match (size.tokens, fraction, size.messages) {
        (Some(tokens), None, None) | (None, Some(tokens), None) => Ok(Keep::Tokens(tokens)),
        (None, None, Some(messages)) => Ok(Keep::Messages(messages)),
        _ => Err(OptionFault::new("keep", "give exactly one of `tokens`, `messages` and `fraction`")),
    }
}

fn fraction_in_tokens(size: &Size, window: Option<u64>) -> Result<Option<u64>, &'static str> {
    match (size.fraction, window) {
        (None, _) => Ok(None),
        (Some(_), None) => Err("`fraction` needs the model's `context_window`, which is not known; set it"),
        (Some(fraction), Some(window)) if fraction > 0.0 && fraction <= 1.0 => Ok(Some(share(window, fraction))),
        _ => Err("`fraction` must be above 0 and at most 1"),
    }
}
