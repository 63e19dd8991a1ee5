//! `edit_file`: literal replacement that keeps a file's line endings.

use memchr::memmem;

use super::tools::{flag, text};
use crate::{
    agent::Runtime,
    base::Object,
    fairness::offload_if_large,
    files::{Author, FileError, FilePath, Files, Refusal},
    middleware::text::with_lf,
    thread::Splice,
};

/// Beyond this many replacements, those that are near each other share a splice, which has a cost of its own.
const MANY_SPLICES: usize = 1_000;
const NEAR_BYTES: usize = 256;

pub(super) async fn edit(files: &Files, runtime: &Runtime, path: &FilePath, args: &Object) -> Result<String, Refusal> {
    let edit = Edit::new(files, path, args);
    Ok(match files.edit(runtime, path, Author::Model, |file| edit.splices(file)).await? {
        1 => format!("Made 1 replacement in {path}"),
        count => format!("Made {count} replacements in {path}"),
    })
}

/// Refuses to replace a file that is not UTF-8 by a text that still has the marks which stood for its invalid bytes.
/// A model that cannot edit such a file is likely to try that next.
pub(super) async fn check_not_damaging(
    files: &Files,
    runtime: &Runtime,
    path: &FilePath,
    content: &str,
) -> Result<(), FileError> {
    if content.contains(char::REPLACEMENT_CHARACTER)
        && let Ok(old) = files.read(runtime, path).await
        && offload_if_large(old.content.len(), || old.decode().is_ok_and(|old| old.replaced)).await
    {
        return Err(FileError::Undecodable);
    }
    Ok(())
}

/// What the edit would make of a text, unless it would fail.
pub(super) fn preview(files: &Files, path: &FilePath, args: &Object, old: &str) -> Option<String> {
    Splice::apply(&Edit::new(files, path, args).splices(old).ok()?.0, old)
}

struct Edit<'a> {
    old: &'a str,
    new: &'a str,
    all: bool,
    max_bytes: u64,
}

impl<'a> Edit<'a> {
    fn new(files: &Files, path: &FilePath, args: &'a Object) -> Self {
        Self {
            old: text(args, "old_string"),
            new: text(args, "new_string"),
            all: flag(args, "replace_all"),
            max_bytes: files.max_file_bytes(path),
        }
    }

    /// The splices, and how many replacements they make.
    fn splices(&self, file: &str) -> Result<(Vec<Splice>, usize), FileError> {
        // `read_file` shows every line ending as LF, so that is what is searched, unless the model
        // has spelt out a CR itself.
        let as_shown = file.contains('\r') && !self.old.contains('\r');
        let searched = if as_shown { with_lf(file) } else { file.into() };
        self.check(&searched)?;
        let dropped_crs: Vec<_> = match as_shown {
            true => file.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier).collect(),
            false => Vec::new(),
        };
        let in_file = |at: usize| at + dropped_crs.partition_point(|dropped| *dropped < at);
        let usual_ending = line_ending(file).unwrap_or("\n");
        let (mut splices, mut count) = (Vec::<Splice>::new(), 0);
        for at in memmem::find_iter(searched.as_bytes(), self.old) {
            let (start, end) = (in_file(at), in_file(at + self.old.len()));
            let text = match as_shown {
                true => with_lf(self.new).replace('\n', line_ending(&file[start..end]).unwrap_or(usual_ending)),
                false => self.new.to_owned(),
            };
            count += 1;
            match splices.last_mut() {
                Some(last) if count > MANY_SPLICES && start - last.end <= NEAR_BYTES => {
                    last.text.extend([&file[last.end..start], &text]);
                    last.end = end;
                }
                _ => splices.push(Splice { start, end, text }),
            }
        }
        Ok((splices, count))
    }

    fn check(&self, file: &str) -> Result<(), FileError> {
        let only_newline_differs =
            || self.old.strip_suffix('\n').is_some_and(|old| !old.is_empty() && file.ends_with(old));
        Err(FileError::Other(match memmem::find_iter(file.as_bytes(), self.old).count() {
            _ if self.old.is_empty() => "`old_string` is empty; use `write_file` to replace a whole file".to_owned(),
            0 if only_newline_differs() => {
                "`old_string` ends in a newline, but the file ends without one; leave that newline out".to_owned()
            }
            0 => "`old_string` is not in the file; read it again and copy the text exactly".to_owned(),
            count if count > 1 && !self.all => {
                format!("`old_string` matches {count} times; add the lines around it, or set `replace_all`")
            }
            // Found out here, before the replacements take that much memory.
            count if self.new.len() > self.old.len() && (count as u64) * (self.new.len() as u64) > self.max_bytes => {
                return Err(FileError::TooLarge(self.max_bytes));
            }
            _ => return Ok(()),
        }))
    }
}

/// The first one in a text.
fn line_ending(text: &str) -> Option<&'static str> {
    let rest = &text[text.find(['\r', '\n'])?..];
    ["\r\n", "\r", "\n"].into_iter().find(|ending| rest.starts_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(file: &str, old: &str, new: &str) -> Result<String, FileError> {
        let (splices, _) = Edit { old, new, all: true, max_bytes: 100 }.splices(file)?;
        Ok(Splice::apply(&splices, file).unwrap())
    }

    #[test]
    fn line_endings_are_kept_wherever_a_match_starts_or_ends() {
        assert_eq!(edited("a\r\nb\r\nc\r\n", "b", "x\ny").unwrap(), "a\r\nx\r\ny\r\nc\r\n");
        assert_eq!(edited("a\r\nb\r\nc\r\n", "\nb\n", "-").unwrap(), "a-c\r\n");
        assert_eq!(edited("é\r\nb\nc\rd", "b\nc", "1\n2").unwrap(), "é\r\n1\n2\rd");
        assert_eq!(edited("a\r\nb\r\n", "\r\n", "\n").unwrap(), "a\nb\n");
    }

    #[test]
    fn very_many_replacements_share_their_splices() {
        let file = "a-".repeat(50_000);
        let (splices, count) = Edit { old: "a", new: "b", all: true, max_bytes: 100 }.splices(&file).unwrap();
        assert_eq!((splices.len(), count), (MANY_SPLICES, 50_000));
        assert_eq!(Splice::apply(&splices, &file), Some("b-".repeat(50_000)));
    }

    #[test]
    fn a_missing_final_newline_is_pointed_out() {
        assert!(edited("a\nb", "b\n", "c\n").unwrap_err().to_string().contains("ends without one"));
    }

    #[test]
    fn replacements_cannot_multiply_past_the_size_limit() {
        assert_eq!(edited(&"a".repeat(20), "a", "123456"), Err(FileError::TooLarge(100)));
    }
}
