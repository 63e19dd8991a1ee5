//! The one way to the terminal. What is written through it can neither move the cursor nor hide text.

use std::{
    cell::Cell,
    io::{self, IsTerminal, Write},
};

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthChar;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const CYAN: Style = AnsiColor::Cyan.on_default();
pub(super) const GREEN: Style = AnsiColor::Green.on_default();
pub(super) const RED: Style = AnsiColor::Red.on_default();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default();

/// For output that is not a terminal.
const USUAL_WIDTH: usize = 120;

/// The same for a table, whose last column is often what a `grep` looks for.
const PIPED_TABLE_WIDTH: usize = 400;

pub(super) struct Screen {
    stream: Stream,
    colour: bool,
    in_line: Cell<bool>,
}

enum Stream {
    Out,
    Error,
}

impl Screen {
    pub fn stdout() -> Self {
        Self::new(Stream::Out, io::stdout().is_terminal())
    }

    pub fn stderr() -> Self {
        Self::new(Stream::Error, io::stderr().is_terminal())
    }

    fn new(stream: Stream, is_terminal: bool) -> Self {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let colour = is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
        Self { stream, colour, in_line: Cell::new(false) }
    }

    /// Goes on from wherever the last text ended.
    pub fn write(&self, style: Style, text: &str) {
        if text.is_empty() {
            return;
        }
        self.in_line.set(!text.ends_with('\n'));
        let style = if self.colour { style } else { PLAIN };
        let styled = format!("{style}{}{style:#}", inert(text));
        let send = |out: &mut dyn Write| out.write_all(styled.as_bytes()).and_then(|()| out.flush());
        // A reader that has gone is no reason to leave a run halfway.
        drop(match self.stream {
            Stream::Out => send(&mut io::stdout()),
            Stream::Error => send(&mut io::stderr()),
        });
    }

    pub fn end_line(&self) {
        if self.in_line.get() {
            self.write(PLAIN, "\n");
        }
    }

    pub fn line(&self, style: Style, text: &str) {
        self.end_line();
        self.write(style, text);
        self.write(PLAIN, "\n");
    }

    /// One line, cut to the screen's width.
    pub fn summary(&self, parts: &[(Style, &str)]) {
        self.line_within(self.width().unwrap_or(USUAL_WIDTH), parts);
    }

    fn line_within(&self, width: usize, parts: &[(Style, &str)]) {
        self.end_line();
        let mut room = width.saturating_sub(1);
        for (style, text) in parts {
            let mut fitting = String::new();
            for character in text.chars().map(|c| if c.is_whitespace() { ' ' } else { c }) {
                let Some(left) = room.checked_sub(character.width().unwrap_or(1)) else {
                    self.write(*style, &(fitting + "…"));
                    return self.end_line();
                };
                room = left;
                fitting.push(character);
            }
            self.write(*style, &fitting);
        }
        self.end_line();
    }

    /// A line for each row. The last column gets whatever room is left.
    pub fn table<const N: usize>(&self, heading: [&str; N], rows: impl Iterator<Item = [String; N]>) {
        let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(|column| if column + 1 < N { width(column) } else { 0 });
        let room = self.width().unwrap_or(PIPED_TABLE_WIDTH);
        for (at, row) in rows.iter().enumerate() {
            let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            self.line_within(room, &[(if at == 0 { BOLD } else { PLAIN }, padded.trim_end())]);
        }
    }

    /// `None` unless it is a terminal.
    fn width(&self) -> Option<usize> {
        let size = match self.stream {
            Stream::Out => rustix::termios::tcgetwinsize(io::stdout()),
            Stream::Error => rustix::termios::tcgetwinsize(io::stderr()),
        };
        size.ok().map(|size| usize::from(size.ws_col)).filter(|columns| *columns > 0)
    }
}

/// Control characters, and those that reorder text or carry it unseen.
pub(super) fn is_active(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

/// The text, with each active character spelt as JSON would spell it. So JSON stays the same JSON.
pub(in crate::cli) fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Prints what a script reads. Unlike a screen, it fails if that cannot be written.
pub(super) fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(text))
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn inert_json_has_no_active_character_and_reads_the_same(text: Vec<char>) {
        let text = String::from_iter(text);
        let shown = inert(&serde_json::json!(text).to_string());
        assert!(!shown.contains(is_active) && !inert(&text).contains(['\x1b', '\r', '\u{9b}']));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }
}
