//! `runtime.files`: the agent's files, as one call of a Python tool reads and writes them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::{
    agent::Runtime,
    fairness::offload_if_large,
    files::{Author, FileError, FilePath, Host, Mode, Operation, Refusal},
    thread::FileData,
    tools::saving::without_secrets,
};

/// How much one call may write.
const MOST_BYTES: usize = 64 << 20;

/// Writes are held until the call ends. Otherwise a slow call would keep the turn to change files from all the others.
pub(super) struct CallFiles<'a> {
    runtime: &'a Runtime,
    written: IndexMap<FilePath, Arc<FileData>>,
    written_bytes: usize,
}

impl<'a> CallFiles<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, written: IndexMap::new(), written_bytes: 0 }
    }

    /// Gives the answer for the host.
    pub async fn read(&self, path: &str) -> Value {
        let read = async {
            let path = self.checked(Operation::Read, path).await?;
            let file = match self.written.get(&path) {
                Some(file) => file.clone(),
                None => self.runtime.agent().files.files.read(self.runtime, &path).await?,
            };
            let encode = || Ok::<_, FileError>(BASE64_STANDARD.encode(file.bytes()?));
            Ok(json!({ "base64": offload_if_large(file.content.len(), encode).await? }))
        };
        answer(read.await)
    }

    /// Gives the answer for the host.
    pub async fn write(&mut self, path: &str, base64: &str) -> Value {
        answer(self.hold(path, base64).await.map(|()| json!({})))
    }

    async fn hold(&mut self, path: &str, base64: &str) -> Result<(), Refusal> {
        let (path, files) = (self.checked(Operation::Write, path).await?, &self.runtime.agent().files.files);
        if files.is_read_only(&path) {
            return Err(FileError::ReadOnly.into());
        }
        let decode = || BASE64_STANDARD.decode(base64).map(|bytes| without_secrets(bytes, self.runtime, |text| text));
        let file =
            offload_if_large(base64.len(), decode).await.map_err(|fault| Refusal::BadArgument(fault.to_string()))?;
        if file.size() > files.max_file_bytes(&path) {
            return Err(FileError::TooLarge(files.max_file_bytes(&path)).into());
        }
        let replaced = self.written.get(&path).map_or(0, |earlier| weight(&path, earlier));
        let total = self.written_bytes - replaced + weight(&path, &file);
        if total > MOST_BYTES {
            return Err(Refusal::BadArgument(format!("one call may write at most {} MiB", MOST_BYTES >> 20)));
        }
        self.written_bytes = total;
        self.written.insert(path, file.into());
        Ok(())
    }

    /// The gate has seen the call's arguments, and not the paths that its code uses.
    async fn checked(&self, operation: Operation, path: &str) -> Result<FilePath, Refusal> {
        let path = FilePath::parse(path).map_err(|fault| Refusal::BadArgument(fault.to_string()))?;
        let access = &self.runtime.agent().files;
        if access.permissions.mode(operation, &path) == Mode::Interrupt {
            return Err(Refusal::NeedsApproval);
        }
        access.check(self.runtime, operation, &path).await?;
        Ok(path)
    }

    /// Makes the writes, and says which of them failed.
    pub async fn save(self) -> Vec<String> {
        let mut failures = Vec::new();
        for (path, file) in &self.written {
            let saved = async {
                // A link may have been made since the first check.
                self.runtime.lock_files().await;
                self.checked(Operation::Write, &path.to_string()).await?;
                let files = &self.runtime.agent().files.files;
                Ok::<_, Refusal>(files.write(self.runtime, path, FileData::clone(file), Author::Model).await?)
            };
            failures.extend(saved.await.err().map(|refusal| format!("`{path}` was not saved: {refusal}")));
        }
        failures
    }
}

fn weight(path: &FilePath, file: &FileData) -> usize {
    size_of::<FileData>() + path.to_string().len() + file.content.len()
}

fn answer(outcome: Result<Value, Refusal>) -> Value {
    outcome.unwrap_or_else(|refusal| {
        let kind = match refusal {
            Refusal::File(FileError::NotFound) => "not_found",
            Refusal::File(FileError::ReadOnly)
            | Refusal::Denied(_)
            | Refusal::GatedTarget(_)
            | Refusal::NeedsApproval => "denied",
            Refusal::File(_) | Refusal::BadArgument(_) => "other",
        };
        json!({ "kind": kind, "error": refusal.to_string() })
    })
}
