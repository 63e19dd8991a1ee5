//! From a tree to a workspace on disk. Everything goes through a handle to its directory, and no link is followed.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use cap_std::fs::{Dir, OpenOptions};
use futures_util::StreamExt;
use tokio::sync::mpsc;

use super::{
    chunks::{Batch, ChunkStore, fetch, pieces_of},
    scan::as_path,
    tree::{Node, RawPath, Tree},
};
use crate::{
    fairness::{offload_if_large, on_own_thread},
    files::FileError,
};

/// About what it costs to compare one entry, in bytes of other work.
const PER_ENTRY: usize = 128;

/// Makes a directory that holds `old` hold `new`.
pub(super) async fn restore(
    top: Arc<Dir>,
    store: &Arc<dyn ChunkStore>,
    old: &Tree,
    new: &Tree,
) -> Result<(), FileError> {
    let work = (old.0.len() + new.0.len()) * PER_ENTRY;
    let (gone, added) = offload_if_large(work, || (not_in(new, old), not_in(old, new))).await;
    let files: Vec<_> = added.iter().filter_map(|(_, node)| node.content()).filter(|file| file.size > 0).collect();
    let mut batches = pin!(fetch(store.clone(), pieces_of(store, &files).await?));

    let (sender, receiver) = mpsc::channel(1);
    let writing = on_own_thread(move || {
        remove(&top, &gone)?;
        create(&top, &added, &mut Pieces { batches: receiver, at_hand: Vec::new().into_iter() })
    })?;
    while let Some(batch) = batches.next().await {
        let has_writer_failed = sender.send(batch?).await.is_err();
        if has_writer_failed {
            break;
        }
    }
    drop(sender);
    writing.await
}

/// The entries of `tree` that `other` lacks, or has in another form.
fn not_in(other: &Tree, tree: &Tree) -> Vec<(RawPath, Node)> {
    let differing = tree.0.iter().filter(|(path, node)| other.0.get(*path) != Some(node));
    differing.map(|(path, node)| (path.clone(), node.clone())).collect()
}

/// The bytes of the files that are to be written, in order.
struct Pieces {
    batches: mpsc::Receiver<Batch>,
    at_hand: std::vec::IntoIter<Vec<u8>>,
}

impl Pieces {
    fn next(&mut self) -> Result<Vec<u8>, FileError> {
        loop {
            if let Some(bytes) = self.at_hand.next() {
                return Ok(bytes);
            }
            let batch = self.batches.blocking_recv().ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof))?;
            self.at_hand = batch.unpack()?.into_iter();
        }
    }
}

fn remove(top: &Dir, entries: &[(RawPath, Node)]) -> io::Result<()> {
    entries.iter().rev().try_for_each(|(path, node)| match node {
        Node::Directory { .. } => top.remove_dir(as_path(path)),
        Node::File { .. } | Node::Link { .. } => top.remove_file(as_path(path)),
    })
}

fn create(top: &Dir, entries: &[(RawPath, Node)], pieces: &mut Pieces) -> Result<(), FileError> {
    for (path, node) in entries {
        match node {
            Node::Directory { .. } => top.create_dir(as_path(path))?,
            Node::Link { target } => top.symlink_contents(as_path(target), as_path(path))?,
            Node::File { mode, modified_micros, content } => {
                let mut file =
                    top.open_with(as_path(path), OpenOptions::new().write(true).create_new(true))?.into_std();
                let mut written = 0;
                while written < content.size {
                    let bytes = pieces.next()?;
                    file.write_all(&bytes)?;
                    written += bytes.len() as u64;
                }
                file.set_permissions(Permissions::from_mode(*mode))?;
                file.set_modified(time_of(*modified_micros))?;
            }
        }
    }
    // Last, and from the bottom up, since a directory may be closed even to its owner.
    for (path, node) in entries.iter().rev() {
        if let Node::Directory { mode } = node {
            top.set_permissions(as_path(path), cap_std::fs::Permissions::from_std(Permissions::from_mode(*mode)))?;
        }
    }
    Ok(())
}

fn time_of(micros: i64) -> SystemTime {
    let distance = Duration::from_micros(micros.unsigned_abs());
    if micros < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}
