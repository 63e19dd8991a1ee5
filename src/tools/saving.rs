//! What becomes of a tool's successful result: it is shown to the model, or saved to a file.

use super::body::Body;
use crate::{
    agent::{Runtime, ToolError, ToolOutput},
    base::{Object, redact},
    fairness::offload_if_large,
    files::{Author, FileError, FilePath, Host, Operation, Refusal, SaveTo},
    thread::FileData,
};

/// Where one call's result goes.
pub(super) enum Destination<'a> {
    Model,
    File(FilePath, &'a Runtime),
}

impl<'a> Destination<'a> {
    /// Refuses a path that may not be written before the tool is called, so that it has no effect in vain.
    pub async fn new(save_to: Option<&SaveTo>, args: &Object, runtime: &'a Runtime) -> Result<Self, ToolError> {
        let Some(save_to) = save_to else { return Ok(Self::Model) };
        let refused =
            |cause: String| ToolError::Failed(format!("The tool did not run: its result cannot be saved: {cause}."));
        let (path, access) = (save_to.path(args, runtime.run()).map_err(refused)?, &runtime.agent().files);
        let allowed = match access.files.is_read_only(&path) {
            true => Err(FileError::ReadOnly.into()),
            false => access.check(runtime, Operation::Write, &path).await,
        };
        allowed.map_err(|refusal| refused(format!("`{path}`: {refusal}")))?;
        Ok(Self::File(path, runtime))
    }

    /// `clean` is applied to any text.
    pub async fn take(&self, body: Body<'_>, clean: impl Fn(String) -> String + Send + Sync) -> ToolOutput {
        let (Self::File(path, runtime), size) = (self, body.bytes.len()) else {
            return offload_if_large(body.bytes.len(), || body.output(clean)).await;
        };
        // Refusals, since the tool has had its effect and is not to be retried.
        let not_saved =
            |cause| ToolOutput::refusal(format!("The tool ran, but its result was not saved to {path}: {cause}."));
        if body.cut {
            return not_saved(format!("it is over {size} bytes"));
        }
        let data = offload_if_large(size, || without_secrets(body.bytes.to_vec(), runtime, clean)).await;
        let access = &runtime.agent().files;
        let saved = async {
            // A link may have been made since the first check.
            runtime.lock_files().await;
            access.check(*runtime, Operation::Write, path).await?;
            Ok::<_, Refusal>(access.files.write(*runtime, path, data, Author::Model).await?)
        };
        match saved.await {
            Ok(()) => ToolOutput::success(format!("Saved {size} bytes to {path}{}", access.files.warning_for(path))),
            Err(refusal) => not_saved(refusal.to_string()),
        }
    }
}

/// A file of these bytes. If they are text, it goes through `clean`, and the context's secrets are starred out.
pub(super) fn without_secrets(bytes: Vec<u8>, runtime: &Runtime, clean: impl Fn(String) -> String) -> FileData {
    FileData::from_bytes(match String::from_utf8(bytes) {
        Ok(text) => redact(clean(text), runtime.services().secrets_in(runtime.context())).into_bytes(),
        Err(binary) => binary.into_bytes(),
    })
}
