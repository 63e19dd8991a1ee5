//! The seven file tools: what the model is told of them, and what every call goes through.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{edit, grep, read, search};
use crate::{
    agent::{Runtime, Tool, ToolEffect, ToolError, ToolOutput},
    base::Object,
    files::{Access, Author, FilePath, Host, Mode, Operation, PathError, Permissions, Refusal},
    model::ToolSpec,
    thread::{Content, FileData},
};

/// The most that one result holds, so that none needs to be evicted.
pub(super) const MAX_OUTPUT_CHARS: usize = 80_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileTool {
    Ls,
    Read,
    Write,
    Edit,
    Delete,
    Glob,
    Grep,
}

impl FileTool {
    pub(super) const ALL: [Self; 7] =
        [Self::Ls, Self::Read, Self::Write, Self::Edit, Self::Delete, Self::Glob, Self::Grep];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ls => "ls",
            Self::Read => "read_file",
            Self::Write => "write_file",
            Self::Edit => "edit_file",
            Self::Delete => "delete",
            Self::Glob => "glob",
            Self::Grep => "grep",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Ls => "list",
            Self::Read => "read",
            Self::Write => "write",
            Self::Edit => "edit",
            Self::Delete => "delete",
            Self::Glob | Self::Grep => "search",
        }
    }

    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Ls | Self::Read | Self::Glob | Self::Grep => Operation::Read,
            Self::Write | Self::Edit | Self::Delete => Operation::Write,
        }
    }

    /// The path that a call is about. The gate and the tool both read it here, so they cannot differ.
    pub fn path(self, args: &Object) -> Result<FilePath, PathError> {
        let field = if matches!(self, Self::Ls | Self::Glob | Self::Grep) { "path" } else { "file_path" };
        FilePath::parse(text(args, field))
    }

    pub(super) fn needs_approval(self, permissions: &Permissions, args: &Object) -> bool {
        let Ok(path) = self.path(args) else { return false };
        match (self, permissions.mode(self.operation(), &path)) {
            (_, Mode::Deny) | (Self::Read | Self::Write | Self::Edit, Mode::Allow) => false,
            (_, Mode::Interrupt) => true,
            (_, Mode::Allow) => permissions.may_interrupt_within(self.operation(), &path),
        }
    }

    pub(super) fn on(self, access: Access) -> Arc<dyn Tool> {
        Arc::new(Bound { tool: self, access })
    }

    fn description(self) -> &'static str {
        match self {
            Self::Ls => "List a directory. Paths are absolute, and directories end in `/`.",
            Self::Read => {
                "Read a file, 100 lines at a time unless you set `limit`. The first line of the result, between `@@`, \
                 is not part of the file: it gives the range shown and the next `offset`. Read several files in one \
                 reply when you can. Also reads large tool results that were saved to a file, and images, audio, \
                 video and PDFs."
            }
            Self::Write => {
                "Create a file, with its directories, or replace all of it. To change part of a file, use `edit_file`."
            }
            Self::Edit => {
                "Replace exact text in a file. Read the file first, and copy `old_string` with its exact indentation. \
                 It must match just once unless `replace_all` is set, so include enough of the lines around it."
            }
            Self::Delete => "Delete a file, or a directory with all it holds. This cannot be undone.",
            Self::Glob => {
                "Find files by name. `*` and `?` match within a name, `**` across directories; `[abc]` and `{a,b}` \
                 work too. A pattern without `/` matches names at any depth, and one with `/` matches the path below \
                 `path`. Wildcards skip names that start with a dot."
            }
            Self::Grep => {
                "Search the lines of text files, saved tool results included. `pattern` is one literal string unless \
                 `regex` is set. `output_mode` gives the paths (`files_with_matches`, the default), the numbered \
                 lines (`content`) or how many lines match in each file (`count`)."
            }
        }
    }

    fn parameters(self) -> Value {
        let (string, flag) = (json!({ "type": "string" }), json!({ "type": "boolean" }));
        let integer = |description: &str| json!({ "type": "integer", "description": description });
        let optional = |description: &str| json!({ "type": ["string", "null"], "description": description });
        let (properties, required) = match self {
            Self::Ls => (json!({ "path": string }), &["path"][..]),
            Self::Read => (
                json!({
                    "file_path": string,
                    "offset": integer("Lines to skip"),
                    "limit": integer("Lines to read"),
                    "column": integer("Characters to skip in the first line, to go on with one that was cut"),
                }),
                &["file_path"][..],
            ),
            Self::Write => (json!({ "file_path": string, "content": string }), &["file_path", "content"][..]),
            Self::Edit => (
                json!({ "file_path": string, "old_string": string, "new_string": string, "replace_all": flag }),
                &["file_path", "old_string", "new_string"][..],
            ),
            Self::Delete => (json!({ "file_path": string }), &["file_path"][..]),
            Self::Glob => (json!({ "pattern": string, "path": optional("A directory. Default: /") }), &["pattern"][..]),
            Self::Grep => (
                json!({
                    "pattern": string,
                    "path": optional("A directory or a file. Default: /"),
                    "glob": optional("Only files that match this pattern, as in `glob`"),
                    "output_mode": { "type": "string", "enum": ["files_with_matches", "content", "count"] },
                    "max_count": {
                        "type": ["integer", "null"],
                        "minimum": 1,
                        "description": "The most matching lines in all. Default: 1000",
                    },
                    "regex": flag,
                    "ignore_case": flag,
                    "context": { "type": "integer", "minimum": 0, "description": "Lines around each match, in `content`" },
                }),
                &["pattern"][..],
            ),
        };
        json!({ "type": "object", "properties": properties, "required": required })
    }
}

/// The text of an argument. Arguments fit their schema, so one that is missing is optional.
pub(super) fn text<'a>(args: &'a Object, name: &str) -> &'a str {
    args.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// JSON Schema counts `5.0` as an integer.
pub(super) fn integer(args: &Object, name: &str) -> Option<i64> {
    args.get(name)?.as_f64().map(|number| number as i64)
}

pub(super) fn flag(args: &Object, name: &str) -> bool {
    args.get(name).and_then(Value::as_bool).unwrap_or(false)
}

struct Bound {
    tool: FileTool,
    access: Access,
}

impl Bound {
    async fn run(&self, path: &FilePath, args: &Object, runtime: &Runtime) -> Result<Content, Refusal> {
        let Self { tool, access } = self;
        // Nothing is awaited before this, so the calls of one reply take their turns in call order.
        match tool.operation() {
            Operation::Read => runtime.files_settled().await,
            Operation::Write => runtime.lock_files().await,
        }
        match tool {
            FileTool::Delete => access.check_delete(runtime, path).await?,
            _ => access.check(runtime, tool.operation(), path).await?,
        }
        let files = &access.files;
        Ok(Content::Text(match tool {
            FileTool::Read => return read::read(files, runtime, path, args).await,
            FileTool::Ls => search::ls(access, runtime, path).await?,
            FileTool::Glob => search::glob(access, runtime, path, args).await?,
            FileTool::Grep => grep::grep(access, runtime, path, args).await?,
            FileTool::Edit => edit::edit(files, runtime, path, args).await?,
            FileTool::Write => {
                edit::check_not_damaging(files, runtime, path, text(args, "content")).await?;
                files.write(runtime, path, FileData::text(text(args, "content")), Author::Model).await?;
                format!("Wrote {path}{}", files.warning_for(path))
            }
            FileTool::Delete => {
                files.delete(runtime, path).await?;
                format!("Deleted {path}")
            }
        }))
    }
}

#[async_trait]
impl Tool for Bound {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(self.tool.name(), self.tool.description(), self.tool.parameters())
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let path = self.tool.path(args).map_err(|fault| ToolError::Failed(format!("Bad path: {fault}.")))?;
        let content = self
            .run(&path, args, runtime)
            .await
            .map_err(|refusal| ToolError::of_file(refusal, self.tool.verb(), &path))?;
        Ok(ToolOutput::text(content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seven_tools_cost_a_request_at_most_5000_characters() {
        let as_sent = FileTool::ALL.map(|tool| {
            let function =
                json!({ "name": tool.name(), "description": tool.description(), "parameters": tool.parameters() });
            json!({ "type": "function", "function": function })
        });
        let size = json!(as_sent).to_string().len();
        assert!(size <= 5_000, "{size}");
    }
}
