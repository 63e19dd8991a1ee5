//! From files to one tree.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::{
    Faults, Position,
    node::{Node, Scalar, Shape},
    variables::{Environment, expand},
};

/// With each alias counted as all that it stands for.
const MAX_VALUES: usize = 200_000;

pub(super) const NO_BREAK_SPACE: char = '\u{a0}';
const RETYPE_SPACES: &str = "this line has a no-break space, as text copied from a page may; retype its spaces";

/// Sections in which a later file may add to an earlier one's entry.
const LAYERED: [&str; 2] = ["provider_profiles", "harness_profiles"];

/// Reads a file, or the YAML files directly in a folder. `None` if any of them is not YAML.
pub(super) fn read(path: &Path, environment: Environment<'_>, faults: &mut Faults) -> Option<Node> {
    let at = Position::of_file(path);
    let files = faults.accept(&at, files_at(path))?;
    let trees = files.iter().map(|file| {
        let text = faults.accept(&Position::of_file(file), text_of(file))?;
        parse(&text, file, environment, faults)
    });
    let trees: Option<Vec<_>> = trees.collect::<Vec<_>>().into_iter().collect();
    Some(Node::new(at, Shape::Mapping(merge(&trees?, faults))))
}

pub(super) fn files_at(path: &Path) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| format!("cannot list this folder: {error}"))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    files.sort();
    if files.is_empty() { Err("this folder has no .yaml file; `harnessd init` writes one".into()) } else { Ok(files) }
}

fn text_of(file: &Path) -> Result<String, String> {
    match fs::read_to_string(file) {
        Ok(text) if !text.contains('\0') => Ok(text),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("there is no such file; check the path, or write a config with `harnessd init`".to_owned())
        }
        Err(error) if error.kind() != io::ErrorKind::InvalidData => Err(format!("cannot read this file: {error}")),
        _ => Err("this file is not UTF-8 text; save it as UTF-8".to_owned()),
    }
}

/// Joins the top-level keys of several files. A section such as `agents` may be spread over them.
fn merge(files: &[Node], faults: &mut Faults) -> Vec<(Node, Node)> {
    let mut merged: Vec<(Node, Node)> = Vec::new();
    for (key, value) in files.iter().flat_map(Node::entries) {
        let Some((first_key, first)) = merged.iter_mut().find(|(first, _)| first.text() == key.text()) else {
            merged.push((key.clone(), value.clone()));
            continue;
        };
        match (first.shape(), value.shape()) {
            _ if value.is_null() => {}
            _ if first.is_null() => *first = value.clone(),
            (Shape::Mapping(earlier), Shape::Mapping(later)) => {
                let mut entries = earlier.clone();
                for (name, entry) in later {
                    if LAYERED.contains(&key.text()) || is_new(name, &entries, faults) {
                        entries.push((name.clone(), entry.clone()));
                    }
                }
                *first = Node::new(first.position().clone(), Shape::Mapping(entries));
            }
            _ => report_repeat(key, first_key, faults),
        }
    }
    merged
}

fn is_new(key: &Node, entries: &[(Node, Node)], faults: &mut Faults) -> bool {
    let first = entries.iter().find(|(first, _)| first.text() == key.text());
    first.inspect(|(first, _)| report_repeat(key, first, faults)).is_none()
}

fn report_repeat(key: &Node, first: &Node, faults: &mut Faults) {
    faults.add(key.position(), format!("`{}` is already set at {}; keep one of them", key.text(), first.position()));
}

/// The tree of one file, which is a mapping.
pub(super) fn parse(text: &str, file: &Path, environment: Environment<'_>, faults: &mut Faults) -> Option<Node> {
    // What editors add unseen must not reach a prompt through a block of text.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let text: String = text.split_terminator(['\n', '\r']).flat_map(|line| [line.trim_ascii_end(), "\n"]).collect();
    let events = Parser::new_from_str(&text);
    let mut builder =
        Builder { text: &text, events, file: file.into(), anchors: HashMap::new(), values: 0, environment, faults };
    builder.document().map_err(|(at, message)| faults.add(&at, message)).ok()
}

/// Whether a line, or plain text, has a no-break space where its writer meant YAML to see a space.
fn has_false_space(text: &str) -> bool {
    let opening = text.trim_start_matches([' ', '-']);
    let after_key = opening.split_once(':').filter(|(key, _)| !key.contains(' ')).map_or("", |(_, rest)| rest);
    opening.starts_with(NO_BREAK_SPACE) || after_key.starts_with(NO_BREAK_SPACE)
}

type Stop = (Position, String);

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    file: Arc<Path>,
    /// Each with the number of values in it.
    anchors: HashMap<usize, (Node, usize)>,
    values: usize,
    environment: Environment<'a>,
    faults: &'a mut Faults,
}

impl<'a> Builder<'a> {
    fn document(&mut self) -> Result<Node, Stop> {
        let Some(root) = self.value(None)?.filter(|root| !root.is_null()) else {
            return Ok(Node::new(Position::of_file(&self.file), Shape::Mapping(Vec::new())));
        };
        let Shape::Mapping(entries) = root.shape() else {
            return Err((root.position().clone(), "a config is a mapping; start with a key such as `agents:`".into()));
        };
        if let Some(second) = self.value(None)?.filter(|second| !second.is_null()) {
            return Err((second.position().clone(), "a second document begins here; give it its own file".into()));
        }
        // As in Compose files, `x-` keys only hold anchors.
        let settings = entries.iter().filter(|(key, _)| !key.text().starts_with("x-")).cloned();
        Ok(Node::new(root.position().clone(), Shape::Mapping(settings.collect())))
    }

    fn position(&self, marker: &Marker) -> Position {
        Position { file: self.file.clone(), line: marker.line(), column: marker.col() + 1 }
    }

    /// The next event that starts a value, or `None` at the end of a list, a mapping or the file.
    fn start(&mut self) -> Result<Option<(Event<'a>, Position)>, Stop> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| {
                let remedy = "check the indentation, and put quotes around text that holds `: `, `#` or brackets";
                let at = self.position(error.marker());
                // The parser trips over such a space on its line or the next.
                let mut nearby = (1..).zip(self.text.lines()).take(at.line).skip(at.line.saturating_sub(2));
                match nearby.find(|(_, text)| has_false_space(text)) {
                    Some((line, _)) => (Position { line, column: 1, ..at }, RETYPE_SPACES.to_owned()),
                    None => (at, format!("this is not valid YAML ({}); {remedy}", error.info())),
                }
            })?;
            match event {
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if has_false_space(&value) => {
                    return Err((self.position(&span.start), RETYPE_SPACES.to_owned()));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => break,
                event if event.is_node() => return Ok(Some((event, self.position(&span.start)))),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A list or a mapping is placed at its key, which is where a reader looks for it.
    fn value(&mut self, key: Option<&Node>) -> Result<Option<Node>, Stop> {
        let Some((event, start)) = self.start()? else { return Ok(None) };
        let outer = key.map_or(&start, Node::position).clone();
        let (anchor, values_before) = (event.anchor_id(), self.values);
        let is_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            self.faults.add(&start, "YAML tags are not supported; put quotes around text that starts with `!`");
        }
        let (node, values) = match event {
            Event::Scalar { value, style, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !is_text;
                let at = if value.is_empty() || !plain && value.contains('\n') { outer } else { start };
                (self.scalar(value.into_owned(), plain, at), 1)
            }
            Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                Some(anchored) => anchored.clone(),
                None => return Err((start, "this alias is inside its own anchor; move it out".into())),
            },
            Event::SequenceStart { .. } => {
                let items = std::iter::from_fn(|| self.value(None).transpose()).collect::<Result<_, _>>()?;
                (Node::new(outer, Shape::List(items)), 1)
            }
            _ => (Node::new(outer, Shape::Mapping(self.entries()?)), 1),
        };
        self.values += values;
        if self.values > MAX_VALUES {
            return Err((
                node.position().clone(),
                format!("this file has over {MAX_VALUES} values; use fewer aliases"),
            ));
        }
        self.anchors.extend(anchor.map(|anchor| (anchor, (node.clone(), self.values - values_before))));
        Ok(Some(node))
    }

    fn scalar(&mut self, text: String, plain: bool, at: Position) -> Node {
        if !text.contains("${") {
            return Node::new(at, Shape::Scalar(Scalar { text, unexpanded: None, plain }));
        }
        let expanded = self.faults.accept(&at, expand(&text, self.environment));
        let scalar = expanded.map(|expanded| Scalar { text: expanded, unexpanded: Some(text), plain });
        Node::new(at, scalar.map_or(Shape::Faulty, Shape::Scalar))
    }

    fn entries(&mut self) -> Result<Vec<(Node, Node)>, Stop> {
        let (mut entries, mut inherited) = (Vec::new(), Vec::new());
        while let Some((event, at)) = self.start()? {
            let Event::Scalar { value, .. } = event else {
                return Err((at, "a key must be text; put quotes around a value that starts with `{` or `[`".into()));
            };
            let key = Node::new(at, Shape::Scalar(Scalar { text: value.into_owned(), ..Scalar::default() }));
            let value = self.value(Some(&key))?.unwrap_or_default();
            match (key.text(), value.shape()) {
                ("<<", Shape::Mapping(_)) => inherited.push(value),
                ("<<", Shape::List(mappings)) => inherited.extend(mappings.iter().cloned()),
                _ if is_new(&key, &entries, self.faults) => entries.push((key, value)),
                _ => {}
            }
        }
        for (key, value) in inherited.iter().flat_map(Node::entries) {
            if entries.iter().all(|(own, _)| own.text() != key.text()) {
                entries.push((key.clone(), value.clone()));
            }
        }
        Ok(entries)
    }
}
