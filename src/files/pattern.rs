//! Glob patterns, matched one segment at a time. Glob libraries only say whether a whole path
//! matches; permissions and searches also ask whether anything below a directory could.

use regex::Regex;

use super::FilePath;

const MAX_BYTES: usize = 1024;
/// With its braces written out. This bounds the time that a pattern takes to compile.
const MAX_EXPANDED_BYTES: usize = 8 << 10;

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// One for each way to read the braces.
    alternatives: Vec<Vec<Segment>>,
    wildcards_match_dot_names: bool,
}

#[derive(Debug, Clone)]
enum Segment {
    Literal(String),
    Wildcard { regex: Regex, starts_with_dot: bool },
    AnyDepth,
}

impl Pattern {
    /// For `glob` and `grep`. Without a `/` it matches a name at any depth.
    pub fn for_search(text: &str) -> Result<Self, String> {
        let anchored = |text: String| if text.contains('/') { text } else { format!("**/{text}") };
        let alternatives = expand(text)?.into_iter().map(|text| segments(&anchored(text)));
        Ok(Self { alternatives: alternatives.collect::<Result<_, _>>()?, wildcards_match_dot_names: false })
    }

    /// For a permission rule.
    pub fn for_rule(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err("a pattern must start with `/`".to_owned());
        }
        let alternatives = expand(text)?.into_iter().map(|text| match text.split('/').any(|segment| segment == "~") {
            true => Err("a pattern may not have a `~` segment".to_owned()),
            false => segments(&text),
        });
        Ok(Self { alternatives: alternatives.collect::<Result<_, _>>()?, wildcards_match_dot_names: true })
    }

    /// How many segments it has, with its braces written out. Each is tried on each name of a path.
    pub fn size(&self) -> usize {
        self.alternatives.iter().map(Vec::len).sum()
    }

    pub fn matches(&self, path: &FilePath) -> bool {
        self.reaches(path, false, self.wildcards_match_dot_names)
    }

    pub fn could_match_below(&self, directory: &FilePath) -> bool {
        self.reaches(directory, true, self.wildcards_match_dot_names)
    }

    /// Whether only a name's leading dot keeps it from matching a file, or from entering a directory.
    pub fn skips_for_a_dot(&self, path: &FilePath, is_directory: bool) -> bool {
        self.reaches(path, is_directory, true) && !self.reaches(path, is_directory, self.wildcards_match_dot_names)
    }

    fn reaches(&self, path: &FilePath, is_directory: bool, match_dot_names: bool) -> bool {
        self.alternatives.iter().any(|segments| {
            let reached = Self::reached(segments, path, match_dot_names);
            if is_directory { reached[..segments.len()].contains(&true) } else { reached[segments.len()] }
        })
    }

    /// Paths that between them contain every match.
    pub fn literal_prefixes(&self) -> impl Iterator<Item = FilePath> {
        self.alternatives.iter().map(|segments| {
            let names = segments.iter().map_while(|segment| match segment {
                Segment::Literal(name) => Some(name),
                _ => None,
            });
            names.fold(FilePath::root(), |prefix, name| prefix.child(name).unwrap_or(prefix))
        })
    }

    /// For each position in the pattern, whether matching `path` can end there.
    fn reached(segments: &[Segment], path: &FilePath, match_dot_names: bool) -> Vec<bool> {
        let skip_any_depth = |mut reached: Vec<bool>| {
            for (at, segment) in segments.iter().enumerate() {
                reached[at + 1] |= reached[at] && matches!(segment, Segment::AnyDepth);
            }
            reached
        };
        let start = skip_any_depth((0..=segments.len()).map(|at| at == 0).collect());
        path.segments().fold(start, |reached, name| {
            let visible = match_dot_names || !name.starts_with('.');
            let mut next = vec![false; reached.len()];
            for (at, segment) in segments.iter().enumerate().filter(|(at, _)| reached[*at]) {
                match segment {
                    Segment::AnyDepth => next[at] |= visible,
                    Segment::Literal(literal) => next[at + 1] |= literal == name,
                    Segment::Wildcard { regex, starts_with_dot } => {
                        next[at + 1] |= (visible || *starts_with_dot) && regex.is_match(name);
                    }
                }
            }
            skip_any_depth(next)
        })
    }
}

/// Every reading of the braces. A brace that is never closed is an ordinary character.
fn expand(text: &str) -> Result<Vec<String>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("a pattern may have at most {MAX_BYTES} bytes"));
    }
    let (mut plain, mut pending) = (Vec::new(), vec![text.replace('\\', "/")]);
    while let Some(text) = pending.pop() {
        let group = text.match_indices('}').find_map(|(close, _)| Some((text[..close].rfind('{')?, close)));
        match group {
            Some((open, close)) => {
                let choices = text[open + 1..close].split(',');
                pending.extend(choices.map(|choice| [&text[..open], choice, &text[close + 1..]].concat()));
            }
            None => plain.push(text),
        }
        if plain.iter().chain(&pending).map(|text| text.len() + 1).sum::<usize>() > MAX_EXPANDED_BYTES {
            return Err("the braces of the pattern give too many alternatives".to_owned());
        }
    }
    Ok(plain)
}

/// A final `/` stands for the directory with all it holds.
fn segments(text: &str) -> Result<Vec<Segment>, String> {
    let names = text.split('/').filter(|name| !matches!(*name, "" | ".")).chain(text.ends_with('/').then_some("**"));
    names.map(segment).collect()
}

fn segment(name: &str) -> Result<Segment, String> {
    match name {
        ".." => Err("a pattern may not have a `..` segment".to_owned()),
        "**" => Ok(Segment::AnyDepth),
        _ if !name.contains(['*', '?', '[']) => Ok(Segment::Literal(name.to_owned())),
        _ => {
            let regex = Regex::new(&as_regex(name)).map_err(|_| format!("`{name}` has a range that is not valid"))?;
            Ok(Segment::Wildcard { regex, starts_with_dot: name.starts_with('.') })
        }
    }
}

fn as_regex(name: &str) -> String {
    let literal = |c: char| format!(r"\x{{{:x}}}", u32::from(c));
    let mut regex = "(?s)^".to_owned();
    let mut rest = name.chars();
    while let Some(c) = rest.next() {
        match (c, class(rest.as_str())) {
            ('*', _) => regex.push_str(".*"),
            ('?', _) => regex.push('.'),
            ('[', Some((negated, members, after))) => {
                regex.push_str(if negated { "[^" } else { "[" });
                for (at, member) in members.char_indices() {
                    let is_range = member == '-' && at > 0 && at + 1 < members.len() && !regex.ends_with('-');
                    regex.push_str(&if is_range { "-".to_owned() } else { literal(member) });
                }
                regex.push(']');
                rest = after.chars();
            }
            _ => regex.push_str(&literal(c)),
        }
    }
    regex + "$"
}

/// Reads what follows a `[`: whether the class is negated, its members, and the text after it.
fn class(text: &str) -> Option<(bool, &str, &str)> {
    let members = text.strip_prefix(['!', '^']).unwrap_or(text);
    let (end, _) = members.char_indices().skip(1).find(|(_, c)| *c == ']')?;
    Some((members.len() < text.len(), &members[..end], &members[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_pattern_follows_the_glob_rules() {
        let cases = [
            ("*.{py,{rs,go}}", "/a/b.go", true),
            ("{*.py,src/*.rs}", "/lib/src/a.rs", false),
            ("?.md", "/é.md", true),
            ("[!a-c]x", "/bx", false),
            ("[]-]x", "/-x", true),
            ("[[]id].tsx", "/[id].tsx", true),
            ("a{b[", "/a{b[", true),
            ("*.yml", "/.github/ci.yml", false),
            (".github/**", "/.github/ci.yml", true),
            ("src/", "/src/a/b", true),
            ("./*.rs", "/src/a.rs", false),
        ];
        for (pattern, path, expected) in cases {
            let matches = Pattern::for_search(pattern).unwrap().matches(&FilePath::parse(path).unwrap());
            assert_eq!(matches, expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn a_pattern_that_would_take_long_to_compile_is_refused() {
        assert!(Pattern::for_search(&"{a,b}".repeat(100)).unwrap_err().contains("too many"));
    }
}
