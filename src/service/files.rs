//! A thread's files, on whatever backend its agent has.

use std::sync::{Arc, LazyLock};

use super::{Result, Service, ServiceError, threads::RACES};
use crate::{
    base::{AssistantId, Object, RunId, ThreadId, ThreadKey, Timestamp},
    domain::{ErrorCode, Page, RunInfo, RunSpec, Scope, Thread, ThreadStatus, WaitRecord, WrittenFile},
    engine::{CommitBuilder, FileHost, Staged},
    fairness::{Held, Locks, Permit, offload_if_large},
    files::{ClientFiles, Fetched, FileError, FilePath, Files, Host, Listed, Refusal, Upload, Walk},
    store::StatusUpdate,
    thread::{Entry, FileSeen, Next, Source, ThreadState, WaitKind},
};

/// A node makes a thread's changes one at a time, since all but one of those that raced would have to be made again.
static CHANGING: LazyLock<Locks<ThreadKey>> = LazyLock::new(Locks::default);

/// An upload to the state or a store is in memory as bytes, as base64, and as the JSON that is stored.
const COPIES_OF_AN_UPLOAD: usize = 4;

/// How many files [`Service::files_written`] gives, and how many bytes of them in all.
const WRITTEN_FILES: usize = 100;
const WRITTEN_BYTES: usize = 4 << 20;

/// A path among the files of a thread.
pub(crate) struct FileAddress {
    pub thread: ThreadId,
    /// Whose files they are, if the thread has not run.
    pub assistant: Option<String>,
    pub path: FilePath,
}

/// The most bytes that an upload may have, and the setting that says so.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UploadLimit(u64, &'static str);

impl UploadLimit {
    pub fn check(self, bytes: u64) -> Result<()> {
        let Self(most, setting) = self;
        if bytes > most {
            return Err(ServiceError::too_large(format!("the file is larger than {most} bytes (`{setting}`)")));
        }
        Ok(())
    }
}

/// A thread's files, as they stood when it was read.
struct Opened {
    thread: Thread,
    state: Held<Arc<ThreadState>>,
    host: Arc<FileHost>,
    files: ClientFiles,
}

impl Service {
    /// A page of a directory's children, or of the files at any depth below it.
    pub async fn list_files(
        &self,
        scope: &Scope,
        at: &FileAddress,
        recursive: bool,
        page: Page,
    ) -> Result<Vec<Listed>> {
        let files = self.open_files(scope, at).await?.files;
        let listing = if recursive { files.files_below(&at.path).await } else { files.children(&at.path).await };
        let mut page: Vec<_> =
            listing.map_err(at.refused("list"))?.into_iter().skip(page.offset).take(page.limit).collect();
        files.describe(&mut page).await;
        Ok(page)
    }

    /// A file, or an archive of a directory. What it keeps in memory counts against the caller until it is dropped.
    pub async fn fetch_file(&self, scope: &Scope, at: &FileAddress) -> Result<Held<Fetched>> {
        let Opened { files, state, .. } = self.open_files(scope, at).await?;
        let permit = if files.streams(&at.path) { None } else { Some(Permit::wait().await?) };
        let fetched = files.fetch(&at.path).await.map_err(at.refused("get"))?;
        let weight = match &fetched {
            Fetched::File(download) => download.weight(),
            Fetched::Archive { weight, .. } => weight + Held::weight(&state),
        };
        // What is streamed is not asked for first, so that a slow disk or bucket keeps no one else from their turn.
        let permit = if let Some(permit) = permit { permit } else { Permit::for_about(weight).await? };
        Ok(permit.hold(fetched, weight))
    }

    /// The files that clients may see and whose last change passes a test, without the harness's own. The first have
    /// their bytes with them, as far as there is room.
    pub(super) async fn files_written(
        &self,
        scope: &Scope,
        thread: ThreadId,
        is_in_time: impl Fn(Timestamp) -> bool,
    ) -> Result<Held<Vec<WrittenFile>>> {
        let root = FileAddress { thread, assistant: None, path: FilePath::root() };
        let listing = async {
            let files = self.open_files(scope, &root).await?.files;
            Ok::<_, ServiceError>((files.files_below(&root.path).await.map_err(root.refused("list"))?, files))
        };
        let (listed, files) = match listing.await {
            Err(hidden) if matches!(hidden.code, ErrorCode::Forbidden | ErrorCode::NotFound) => {
                return Ok(Held::default());
            }
            listing => listing?,
        };
        let is_wanted = |file: &Listed| {
            let modified_at = file.modified_at.or(file.data.as_ref().map(|data| data.modified_at));
            modified_at.is_some_and(&is_in_time) && !files.is_of_the_harness(&file.path)
        };
        let (mut written, mut room) = (Vec::new(), WRITTEN_BYTES);
        for Listed { path, size, .. } in listed.into_iter().filter(is_wanted).take(WRITTEN_FILES) {
            let may_fit = size.is_none_or(|size| size <= room as u64);
            let bytes = if may_fit { files.bytes_up_to(&path, room).await } else { None };
            room -= bytes.as_ref().map_or(0, Vec::len);
            written.push(WrittenFile { path: path.to_string(), bytes });
        }
        let weight = WRITTEN_BYTES - room;
        Ok(Permit::for_about(weight).await?.hold(written, weight))
    }

    /// For a test of an agent: what its backend or else the state has at a path, whatever clients may see of it.
    pub async fn text_of_any_file(&self, scope: &Scope, thread: ThreadId, path: &str) -> Result<Option<String>> {
        let path = FilePath::parse(path).map_err(|fault| ServiceError::invalid(format!("`{path}`: {fault}")))?;
        let at = FileAddress { thread, assistant: None, path };
        let opened = self.open_files(scope, &at).await?;
        let known = self.agent(scope, opened.agent())?;
        let files = &known.agent.files.files;
        let is_directory = async || {
            files
                .list(&*opened.host, &at.path, &Walk::children())
                .await
                .is_ok_and(|listing| !listing.entries.is_empty())
        };
        match files.read(&*opened.host, &at.path).await {
            Ok(file) => Ok(Some(file.content.clone())),
            Err(FileError::NotFound) if is_directory().await => Err(at.refused("get")(FileError::IsDirectory.into())),
            Err(FileError::NotFound) => Ok(opened.host.state_files().get(&*at.path).map(|file| file.content.clone())),
            Err(error) => Err(at.refused("get")(error.into())),
        }
    }

    /// For each request of an approval, whether its file is no longer as the run saw it, whatever clients may see of
    /// it. `None` if it has no file, or that cannot be read.
    pub(super) async fn changes_to_files(&self, approval: &WaitRecord, spec: &RunSpec) -> Result<Vec<Option<bool>>> {
        let files: Vec<_> = approval.wait.requests().iter().map(|request| request.review.file.as_ref()).collect();
        let mut changes = vec![None; files.len()];
        if files.iter().all(Option::is_none) {
            return Ok(changes);
        }
        let scope = Scope::of(approval.owner.clone());
        let thread = self.thread(&scope, approval.thread_id).await?;
        let state = self.held_state(&thread).await?;
        let opened = self.files_of_run(&scope, thread, state, (approval.run_id, spec.clone()));
        let (Some(known), Ok(opened)) = (self.catalog.agent(&scope, &spec.agent), opened) else { return Ok(changes) };
        for (change, seen) in changes.iter_mut().zip(files) {
            let Some(seen) = seen else { continue };
            *change = has_changed(&known.agent.files.files, &opened.host, seen).await;
        }
        Ok(changes)
    }

    /// Refuses an upload that would be refused whatever its bytes, or else says how many it may have.
    pub async fn admit_upload(&self, scope: &Scope, at: &FileAddress) -> Result<UploadLimit> {
        let files = self.open_files_to_change(scope, at).await?.files;
        files.check_put(&at.path).await.map_err(at.refused("put"))?;
        let limits = self.limits();
        let bytes = if files.streams(&at.path) { limits.streamed_file_bytes() } else { limits.file_bytes() };
        let of_server = UploadLimit(bytes, "limits.file_mb");
        Ok(files
            .upload_limit(&at.path)
            .map_or(of_server, |(bytes, setting)| of_server.min(UploadLimit(bytes, setting))))
    }

    pub async fn put_file(&self, scope: &Scope, at: &FileAddress, upload: &Upload) -> Result<()> {
        self.change_files(scope, at, Some(upload)).await
    }

    /// A directory goes with all that it holds.
    pub async fn delete_file(&self, scope: &Scope, at: &FileAddress) -> Result<()> {
        self.change_files(scope, at, None).await
    }

    /// Without an upload, it deletes.
    async fn change_files(&self, scope: &Scope, at: &FileAddress, upload: Option<&Upload>) -> Result<()> {
        // By its key, so that no one can hold up a thread that is not theirs.
        let _alone = CHANGING.lock(self.thread(scope, at.thread).await?.key).await;
        for _ in 0..RACES {
            let opened = self.open_files_to_change(scope, at).await?;
            let files = &opened.files;
            let in_memory = upload.filter(|_| !files.streams(&at.path)).map_or(0, |it| it.size() as usize);
            let _memory = Permit::for_about(in_memory).await?.hold((), in_memory * COPIES_OF_AN_UPLOAD);
            let changing = async {
                match upload {
                    Some(upload) => files.put(&at.path, upload).await?,
                    None => files.delete(&at.path).await?,
                }
                Ok(files.save().await?)
            };
            changing.await.map_err(at.refused(if upload.is_some() { "put" } else { "delete" }))?;
            let was_first = self.commit_files(&opened).await?;
            if was_first {
                return Ok(());
            }
        }
        Err(ServiceError::thread_busy(at.thread))
    }

    /// False if something else has changed the thread or the items first.
    async fn commit_files(&self, Opened { thread, state, host, .. }: &Opened) -> Result<bool> {
        let Staged { update, pinned, items } = host.take_staged();
        if update.is_empty() {
            return Ok(items.is_empty() || self.store().write_items(&items).await?);
        }
        let mut builder = CommitBuilder::after((***state).clone(), thread.epoch.next());
        offload_if_large(update.weight() + Held::weight(state), || builder.push_change(update)).await;
        builder.check_files(state, self.limits()).map_err(ServiceError::too_large)?;
        let next = if builder.state.main().next() == Next::Start { Next::End } else { builder.still_due() };
        builder.push_root(Entry::checkpoint(Source::Update, next));
        let status = StatusUpdate::of(&builder.state, state.waits().next().is_some());
        Ok(self.store().amend(thread, &builder.commit, &pinned, &status).await?)
    }

    async fn open_files_to_change(&self, scope: &Scope, at: &FileAddress) -> Result<Opened> {
        let opened = self.open_files(scope, at).await?;
        if opened.thread.status == ThreadStatus::Busy {
            return Err(ServiceError::thread_busy(at.thread));
        }
        if let Some(named) = &at.assistant {
            let (named, actual) = (self.catalog.assistant(scope, named).await?.settings.agent, opened.agent());
            if named != actual {
                let detail =
                    format!("the thread's files are those of `{actual}`, which ran last, and not of `{named}`");
                return Err(ServiceError::forbidden(detail));
            }
        }
        // Otherwise what was approved, such as a script, could be swapped before it runs.
        if opened.state.blocking_waits().any(|(_, wait)| wait.kind() == WaitKind::Approval) {
            let detail = format!("thread `{}` waits for an approval; change its files once that is decided", at.thread);
            return Err(ServiceError::new(ErrorCode::ThreadBusy, detail));
        }
        Ok(opened)
    }

    async fn open_files(&self, scope: &Scope, at: &FileAddress) -> Result<Opened> {
        let thread = self.thread(scope, at.thread).await?;
        let state = self.held_state(&thread).await?;
        let run = self.run_behind_files(scope, &thread, &state, at.assistant.as_deref()).await?;
        self.files_of_run(scope, thread, state, run)
    }

    fn files_of_run(
        &self,
        scope: &Scope,
        thread: Thread,
        state: Held<Arc<ThreadState>>,
        (id, mut spec): (RunId, RunSpec),
    ) -> Result<Opened> {
        spec.context = self.catalog.opened(&spec.context)?;
        let known = self.catalog.agent(scope, &spec.agent).ok_or_else(|| {
            ServiceError::forbidden(format!("the thread's agent, `{}`, is not one that you may use here", spec.agent))
        })?;
        let run = RunInfo { id, thread_id: thread.id, owner: thread.owner.clone(), spec };
        let host = Arc::new(FileHost::for_request(self.store().clone(), run, &thread, &state));
        Ok(Opened { files: ClientFiles::new(&known.agent.files, host.clone()), thread, state, host })
    }

    /// The thread's latest run, whose agent and context say where its files are, or else one like it.
    /// A client cannot choose another agent, and with it laxer rules, for a thread that has run.
    async fn run_behind_files(
        &self,
        scope: &Scope,
        thread: &Thread,
        state: &ThreadState,
        named: Option<&str>,
    ) -> Result<(RunId, RunSpec)> {
        // An owner reaches what their claims allow now, and an admin what the latest run's did.
        let own_claims = (thread.owner == scope.owner).then(|| scope.who.claims.clone());
        if let Some(latest) = self.store().latest_run(thread.key).await? {
            let claims = own_claims.unwrap_or(latest.run.spec.claims);
            return Ok((latest.run.id, RunSpec { claims, ..latest.run.spec }));
        }
        let claims = own_claims.unwrap_or_default();
        let spec = |assistant_id: AssistantId, agent: String, context: Object| RunSpec {
            assistant_id,
            context,
            claims,
            ..RunSpec::of_agent(&agent)
        };
        // A copy has its source's journal, but not its runs.
        if let Some(header) = &state.run {
            return Ok((header.run_id, spec(header.assistant_id, header.agent.clone(), Object::new())));
        }
        let name = named.or_else(|| thread.metadata.get("graph_id")?.as_str()).ok_or_else(|| {
            ServiceError::invalid("the thread has not run, so name the agent whose files these are in `assistant_id`")
        })?;
        let assistant = self.catalog.assistant(scope, name).await?;
        Ok((RunId::generate(), spec(assistant.id, assistant.settings.agent, assistant.settings.context)))
    }
}

/// `None` if the file cannot be read.
async fn has_changed(files: &Files, host: &FileHost, seen: &FileSeen) -> Option<bool> {
    let file = match files.read(host, &FilePath::parse(&seen.path).ok()?).await {
        Err(FileError::NotFound) => None,
        found => Some(found.ok()?),
    };
    let bytes = file.as_ref().map_or(0, |file| file.content.len());
    let now = offload_if_large(bytes, || FileSeen::new(seen.path.clone(), file.as_deref())).await;
    Some(now != *seen)
}

impl Opened {
    fn agent(&self) -> &str {
        &self.host.run().spec.agent
    }
}

impl FileAddress {
    fn refused(&self, verb: &'static str) -> impl Fn(Refusal) -> ServiceError {
        move |refusal| {
            let code = match &refusal {
                Refusal::File(FileError::Suspended(_)) => return ServiceError::thread_busy(self.thread),
                Refusal::File(FileError::Unavailable(cause)) => return ServiceError::files_unavailable(cause),
                Refusal::File(error) => code_of(error),
                Refusal::Denied(_) | Refusal::GatedTarget(_) | Refusal::NeedsApproval => ErrorCode::Forbidden,
                Refusal::BadArgument(_) => ErrorCode::Invalid,
            };
            ServiceError::new(code, format!("cannot {verb} `{}`: {refusal}", self.path))
        }
    }
}

fn code_of(error: &FileError) -> ErrorCode {
    match error {
        FileError::NotFound => ErrorCode::NotFound,
        FileError::ReadOnly | FileError::NotExposed | FileError::OutsideRoot => ErrorCode::Forbidden,
        FileError::TooLarge(_) | FileError::TooMany(_) | FileError::TooManyToList | FileError::WorkspaceFull(_) => {
            ErrorCode::TooLarge
        }
        FileError::Damaged(_) => ErrorCode::Unreadable,
        _ => ErrorCode::Invalid,
    }
}
