//! `read_file`: a page of a text file, or a media file whole.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::tools::{MAX_OUTPUT_CHARS, integer};
use crate::{
    agent::Runtime,
    base::{Decoded, Object, PDF, UNKNOWN_TYPE, binary_type, split_chars, unmistakable_type},
    fairness::offload_if_large,
    files::{FileError, FilePath, Files, Refusal},
    middleware::text::with_lf,
    thread::{Content, FileData},
};

const DEFAULT_LIMIT: i64 = 100;
/// Leaves room for the header.
const MAX_PAGE_CHARS: usize = MAX_OUTPUT_CHARS - 200;

/// Their bytes always say what they are, so a file that does not is something else.
const SIGNED_TYPES: [&str; 5] = ["image/png", "image/jpeg", "image/gif", "image/webp", PDF];

pub(in crate::middleware) const MEDIA_TYPES: [(&str, &str); 25] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("webp", "image/webp"),
    ("gif", "image/gif"),
    ("heic", "image/heic"),
    ("heif", "image/heif"),
    ("wav", "audio/wav"),
    ("mp3", "audio/mpeg"),
    ("aiff", "audio/aiff"),
    ("aac", "audio/aac"),
    ("ogg", "audio/ogg"),
    ("flac", "audio/flac"),
    ("mp4", "video/mp4"),
    ("mpeg", "video/mpeg"),
    ("mpg", "video/mpeg"),
    ("mov", "video/quicktime"),
    ("avi", "video/x-msvideo"),
    ("flv", "video/x-flv"),
    ("webm", "video/webm"),
    ("wmv", "video/x-ms-wmv"),
    ("3gpp", "video/3gpp"),
    ("pdf", "application/pdf"),
    ("ppt", "application/vnd.ms-powerpoint"),
    ("pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
];

pub(super) async fn read(files: &Files, runtime: &Runtime, path: &FilePath, args: &Object) -> Result<Content, Refusal> {
    let file = files.read(runtime, path).await?;
    offload_if_large(file.content.len(), || show(files, &file, path, args, runtime.is_in_program())).await
}

/// The bytes decide whether it is text, since names are often wrong.
fn show(files: &Files, file: &FileData, path: &FilePath, args: &Object, for_program: bool) -> Result<Content, Refusal> {
    match file.decode() {
        Ok(decoded) if unmistakable_type(decoded.text.as_bytes()).is_none() => match for_program {
            true => bare_text(&decoded, args),
            false => show_text(&decoded, path, args),
        },
        Ok(_) | Err(FileError::Binary) => show_whole(files, file, path),
        Err(fault) => Err(fault.into()),
    }
}

/// All the lines, unless the call asks for fewer, and no header. Damaged text, of which that would warn, is an error.
fn bare_text(decoded: &Decoded, args: &Object) -> Result<Content, Refusal> {
    if decoded.replaced {
        return Err(Refusal::BadArgument(format!("some of its bytes are not valid {}", decoded.encoding.name())));
    }
    let number = |name| integer(args, name).map(|number| number.max(0) as usize);
    let text = with_lf(&decoded.text);
    let lines = text.split_inclusive('\n').skip(number("offset").unwrap_or(0));
    Ok(lines.take(number("limit").unwrap_or(usize::MAX)).collect::<String>().into())
}

fn show_text(decoded: &Decoded, path: &FilePath, args: &Object) -> Result<Content, Refusal> {
    if decoded.text.trim().is_empty() {
        return Ok(format!("{path} exists, but is empty or holds only white space.").into());
    }
    let number = |name| integer(args, name);
    let (offset, limit) = (number("offset").unwrap_or(0), number("limit").unwrap_or(DEFAULT_LIMIT));
    let column = number("column").unwrap_or(0).max(0) as usize;
    let mut page = page(&decoded.text, offset, limit, column).map_err(Refusal::BadArgument)?;
    if let Some((warning, end_of_header)) = decoded.warning().zip(page.find(" @@\n")) {
        page.insert_str(end_of_header, &format!(" | {warning}"));
    }
    Ok(page.into())
}

fn show_whole(files: &Files, file: &FileData, path: &FilePath) -> Result<Content, Refusal> {
    if file.size() > files.max_file_bytes(path) {
        return Err(FileError::TooLarge(files.max_file_bytes(path)).into());
    }
    let bytes = file.bytes()?;
    let by_name = type_by_extension(path).filter(|mime_type| !SIGNED_TYPES.contains(mime_type));
    let mime_type = binary_type(&bytes).or(by_name).unwrap_or(UNKNOWN_TYPE);
    let kind = mime_type.split('/').next().filter(|kind| *kind != "application").unwrap_or("file");
    Ok(Content::Blocks(vec![json!({ "type": kind, "base64": BASE64_STANDARD.encode(bytes), "mime_type": mime_type })]))
}

fn type_by_extension(path: &FilePath) -> Option<&'static str> {
    let (_, extension) = path.name().rsplit_once('.')?;
    MEDIA_TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|(_, mime_type)| *mime_type)
}

fn page(text: &str, offset: i64, limit: i64, column: usize) -> Result<String, String> {
    let text = with_lf(text);
    let (total, first) = (text.lines().count(), offset.max(0) as usize);
    if limit <= 0 {
        return Ok(format!("Nothing was read, because `limit` is {limit}. The file has {total} lines."));
    }
    let mut lines = text.lines().skip(first).take(limit as usize);
    let line = lines.next().ok_or_else(|| format!("offset {first} is past its end; it has {total} lines"))?;
    let (_, from_column) = split_chars(line, column);
    if column > 0 && from_column.is_empty() {
        return Err(format!("column {column} is past the end of a line of {} characters", line.chars().count()));
    }
    let (shown, rest_of_line) = split_chars(from_column, MAX_PAGE_CHARS);
    let (mut body, mut size, mut end) = (shown.to_owned(), shown.chars().count(), first + 1);

    let mut notes = String::new();
    if offset < 0 {
        notes.push_str(" | read from the start, as the offset was negative");
    }
    if shown.len() < line.len() {
        notes += &format!(" | line {end}: characters {}-{} of {}", column + 1, column + size, line.chars().count());
    }
    if rest_of_line.is_empty() {
        for line in lines {
            size += line.chars().count() + 1;
            if size > MAX_PAGE_CHARS {
                notes.push_str(" | cut at the size limit");
                break;
            }
            body.extend(["\n", line]);
            end += 1;
        }
        if end < total {
            notes += &format!(" | next offset {end}");
        }
    } else {
        notes += &format!(" | for the rest, read with offset {first} and column {}", column + size);
    }
    Ok(format!("@@ lines {}-{end} of {total}{notes} @@\n{body}", first + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_gives_the_range_and_the_next_offset() {
        assert_eq!(page("a\r\nb\rc\n", 0, 2, 0).unwrap(), "@@ lines 1-2 of 3 | next offset 2 @@\na\nb");
        assert_eq!(page("a\nb\nc", 2, 100, 0).unwrap(), "@@ lines 3-3 of 3 @@\nc");
        assert!(page("a\nb\nc\n", 3, 1, 0).unwrap_err().contains("3 lines"));
        assert!(page("a\nb", -4, 1, 0).unwrap().ends_with("negative | next offset 1 @@\na"));
        assert!(page("a", 0, 0, 0).unwrap().starts_with("Nothing was read"));
    }

    #[test]
    fn a_page_ends_at_a_line_end_and_gives_the_true_next_offset() {
        let text = format!("{}\n", "é".repeat(30_000)).repeat(4);
        let page = page(&text, 0, 100, 0).unwrap();
        assert!(page.starts_with("@@ lines 1-2 of 4 | cut at the size limit | next offset 2 @@\n"));
    }
}
