//! `harnessd files`, and the `--file` of `run` and `chat`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use reqwest::Body;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{Remote, inert, screen::print};
use crate::{
    base::{Object, ThreadId},
    wire::{Client, FileDownload, FileEntry, ThreadFiles},
};

const PAGE: usize = 1_000;
const PIECE_BYTES: usize = 256 << 10;

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    command: Command,
    /// For a thread that has not run: the agent whose files these are.
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Subcommand)]
enum Command {
    /// List a directory.
    Ls {
        thread: ThreadId,
        #[arg(default_value = "/")]
        path: String,
        /// List the files at any depth.
        #[arg(long, short = 'R')]
        recursive: bool,
        /// Print a JSON list.
        #[arg(long)]
        json: bool,
    },
    /// Download a file, or a directory as a tar archive.
    Get {
        thread: ThreadId,
        path: String,
        /// A file, a folder, or `-` for standard output [default: a new file here, of the same name].
        destination: Option<PathBuf>,
    },
    /// Upload a file.
    Put {
        thread: ThreadId,
        /// A file, or `-` for standard input.
        source: PathBuf,
        /// Its path among the thread's files. One that ends in `/` gets the file's name.
        #[arg(default_value = "/")]
        path: String,
    },
}

pub(in crate::cli) async fn run(Options { command, agent, remote }: Options) -> anyhow::Result<()> {
    let agent = agent.as_deref();
    let work = async |client: &Client| match command {
        Command::Ls { thread, path, recursive, json } => {
            list(&client.files(thread, agent), &path, recursive, json).await
        }
        Command::Get { thread, path, destination } => get(&client.files(thread, agent), &path, destination).await,
        Command::Put { thread, source, path } => put(&client.files(thread, agent), &source, &path).await.map(drop),
    };
    remote.with(work).await
}

async fn list(files: &ThreadFiles<'_>, path: &str, recursive: bool, json: bool) -> anyhow::Result<()> {
    let mut entries = Vec::new();
    loop {
        let page = files.list(path, recursive, entries.len(), PAGE).await?;
        let is_last = page.len() < PAGE;
        entries.extend(page);
        if is_last {
            break;
        }
    }
    if json {
        return Ok(print(&serde_json::to_string(&entries)?)?);
    }
    for FileEntry { path, size, modified_at, is_dir } in entries {
        let size = size.filter(|_| !is_dir).map_or("-".to_owned(), |size| size.to_string());
        let time = modified_at.map(|time| jiff::Timestamp::from(time.0).strftime("%F %R").to_string());
        let name = inert(&path).replace('\n', "\\n");
        print(&format!("{size:>12}  {:16}  {name}{}", time.unwrap_or_default(), if is_dir { "/" } else { "" }))?;
    }
    Ok(())
}

async fn get(files: &ThreadFiles<'_>, path: &str, destination: Option<PathBuf>) -> anyhow::Result<()> {
    let download = files.get(path).await?;
    let name = Path::new(path).file_name().unwrap_or("files".as_ref());
    let name = if download.is_archive() { Path::new(name).with_added_extension("tar") } else { name.into() };
    // A name that the user has not typed replaces nothing.
    let (file, may_replace) = match destination {
        Some(dash) if dash == Path::new("-") => return copy(download, tokio::io::stdout()).await,
        Some(folder) if folder.is_dir() => (folder.join(name), false),
        // Such as `/dev/null` or a pipe, which a rename would replace.
        Some(special) if special.exists() && !special.is_file() => {
            return copy(download, tokio::fs::File::create(special).await?).await;
        }
        Some(file) => (file, true),
        None => (name, false),
    };
    ensure!(may_replace || !file.exists(), "{} exists; name it as the destination to replace it", file.display());
    let saving = async {
        // Under another name until it is whole.
        let usual_mode = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let draft = tempfile::Builder::new().permissions(usual_mode).tempfile_in(file.with_file_name("."))?;
        copy(download, tokio::fs::File::from_std(draft.reopen()?)).await?;
        draft.persist(&file)?;
        anyhow::Ok(())
    };
    saving.await.with_context(|| format!("cannot save {}", file.display()))
}

async fn copy(mut download: FileDownload, mut out: impl AsyncWrite + Unpin) -> anyhow::Result<()> {
    while let Some(piece) = download.next_piece().await? {
        out.write_all(&piece).await?;
    }
    Ok(out.flush().await?)
}

/// Gives the path that it has been given.
async fn put(files: &ThreadFiles<'_>, source: &Path, path: &str) -> anyhow::Result<String> {
    if source == Path::new("-") {
        ensure!(!path.ends_with('/'), "give the file a path, since standard input has no name");
        files.put(path, Body::wrap_stream(ReaderStream::with_capacity(tokio::io::stdin(), PIECE_BYTES)), None).await?;
        return Ok(path.to_owned());
    }
    let (file, size) = open(source).await?;
    let name = source.file_name().unwrap_or_default().to_string_lossy();
    let path = if path.ends_with('/') { format!("{path}{name}") } else { path.to_owned() };
    files.put(&path, Body::wrap_stream(ReaderStream::with_capacity(file, PIECE_BYTES)), size).await?;
    Ok(path)
}

/// With its size, unless it is a pipe or the like.
async fn open(source: &Path) -> anyhow::Result<(tokio::fs::File, Option<u64>)> {
    let file = tokio::fs::File::open(source).await.with_context(|| format!("cannot read {}", source.display()))?;
    let metadata = file.metadata().await?;
    if metadata.is_dir() {
        bail!("{} is a folder; send its files one by one, or an archive of it", source.display());
    }
    Ok((file, metadata.is_file().then_some(metadata.len())))
}

#[derive(Args, Default)]
pub(super) struct Attachments {
    /// Put this file among the agent's, as `/NAME`, and tell the agent of it. It can be repeated.
    #[arg(long = "file", short = 'f', value_name = "PATH")]
    files: Vec<PathBuf>,
}

impl Attachments {
    /// So that a wrong name is found before anything is sent.
    pub fn check(&self) -> anyhow::Result<()> {
        for (at, file) in self.files.iter().enumerate() {
            let metadata = file.metadata().with_context(|| format!("cannot read {}", file.display()))?;
            ensure!(
                !metadata.is_dir(),
                "{} is a folder; send its files one by one, or an archive of it",
                file.display()
            );
            let twin = self.files[..at].iter().find(|other| other.file_name() == file.file_name());
            ensure!(twin.is_none(), "two files are named {}", file.file_name().unwrap_or_default().display());
        }
        Ok(())
    }

    /// Uploads them to a thread, which is made if there is none, and gives the message with their paths.
    pub async fn send(
        &self,
        client: &Client,
        agent: &str,
        thread: &mut Option<ThreadId>,
        message: &str,
    ) -> anyhow::Result<String> {
        if self.files.is_empty() {
            return Ok(message.to_owned());
        }
        let id = thread.unwrap_or_else(ThreadId::generate);
        if thread.replace(id).is_none() {
            client.create_thread(id, &Object::new()).await?;
        }
        let mut paths = Vec::new();
        for file in &self.files {
            paths.push(put(&client.files(id, Some(agent)), file, "/").await?);
        }
        Ok(format!("{message}\n\nAttached files: {}", paths.join(", ")))
    }
}
