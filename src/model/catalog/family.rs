//! What a model's name says, also of one that is newer than the table.

/// A model's family and version.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::model) enum Family {
    Claude(Line, Version),
    Gpt(Version),
    Gemini(Version),
    Other,
}

/// The lines of Claude that differ in how they think.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::model) enum Line {
    Haiku,
    Sonnet,
    Other,
}

type Version = (u32, u32);

impl Family {
    pub fn of(model: &str) -> Self {
        let name = bare_name(model);
        let mut words = name.split(['-', '.']);
        let known = match words.next() {
            Some("claude") => {
                let line = words.clone().find_map(Line::named).unwrap_or(Line::Other);
                // The line came after the version until Claude 4.
                version(words.skip_while(|word| word.parse::<u32>().is_err())).map(|at| Self::Claude(line, at))
            }
            Some("gpt") => version(words).map(Self::Gpt),
            Some("gemini") => version(words).map(Self::Gemini),
            _ => None,
        };
        known.unwrap_or(Self::Other)
    }

    pub fn context_window(self, model: &str) -> Option<u64> {
        let is_small = ["-mini", "-nano", "-codex"].iter().any(|size| model.contains(size));
        Some(match self {
            Self::Claude(_, version) if version >= (4, 6) => 1_000_000,
            Self::Claude(..) => 200_000,
            _ if model.contains("-chat") => return None,
            // Of the window of 1,050,000 or 400,000, the last 128,000 are kept for the reply.
            Self::Gpt(version) if version >= (5, 4) && !is_small => 922_000,
            Self::Gpt((5.., _)) => 272_000,
            Self::Gpt((4, 1)) => 1_047_576,
            Self::Gpt((4, 0)) if model.contains("gpt-4o") => 128_000,
            Self::Gemini(version) if version >= (2, 5) && !model.contains("-image") => 1_048_576,
            _ => return None,
        })
    }

    pub fn is_claude_from(self, first: Version) -> bool {
        matches!(self, Self::Claude(_, version) if version >= first)
    }

    pub fn is_gpt_from(self, first: Version) -> bool {
        matches!(self, Self::Gpt(version) if version >= first)
    }
}

impl Line {
    fn named(word: &str) -> Option<Self> {
        match word {
            "haiku" => Some(Self::Haiku),
            "sonnet" => Some(Self::Sonnet),
            _ => None,
        }
    }
}

fn version<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Version> {
    let major = words.next()?.trim_end_matches('o').parse().ok().filter(|major| *major < 30)?;
    // A longer number is a date.
    let minor = words.next().filter(|minor| minor.len() == 1).and_then(|minor| minor.parse().ok());
    Some((major, minor.unwrap_or(0)))
}

/// Whether it is a Claude, of any version or none.
pub(in crate::model) fn is_claude(model: &str) -> bool {
    bare_name(model).starts_with("claude")
}

/// The name that its maker gives a model. Gateways and clouds add to it, as in `anthropic/claude-sonnet-4.6:beta`,
/// `us.anthropic.claude-opus-4-6-v1` and `claude-haiku-4-5@20251001`.
pub(super) fn bare_name(model: &str) -> String {
    let name = model.rsplit('/').next().unwrap_or(model);
    let name = name.split([':', '@']).next().unwrap_or(name);
    match name.find("claude") {
        Some(start) => name[start..].trim_end_matches("-v1").replace('.', "-"),
        None => name.to_owned(),
    }
}
