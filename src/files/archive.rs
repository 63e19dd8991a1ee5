//! A directory as a tar archive, made as it is sent.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tar::{Builder, EntryType, Header};

use super::{ByteStream, Download, FileError, FilePath, Files, Host, Listed};
use crate::{base::Timestamp, fairness::SMALL};

const BLOCK: u64 = 512;
/// How many small files of a durable workspace are fetched at once, since each takes a round trip.
const FETCHED_AT_ONCE: usize = 16;

/// The entries are named as from `top`, which they lie below.
pub(super) fn archive(files: Arc<Files>, host: Arc<dyn Host>, top: FilePath, entries: Vec<Listed>) -> ByteStream {
    let is_small = |entry: &Listed| entry.is_directory || entry.size.is_some_and(|size| size <= SMALL as u64);
    let mut groups = Vec::<Vec<_>>::new();
    for entry in entries {
        match groups.last_mut() {
            Some(group) if group.len() < FETCHED_AT_ONCE && is_small(&group[0]) && is_small(&entry) => {
                group.push(entry)
            }
            _ => groups.push(vec![entry]),
        }
    }
    let members = stream::iter(groups).flat_map(move |group| {
        let (files, host, top) = (files.clone(), host.clone(), top.clone());
        stream::iter(group)
            .map(move |entry| member(files.clone(), host.clone(), top.clone(), entry))
            .buffered(FETCHED_AT_ONCE)
    });
    members.try_flatten().chain(stream::iter([Ok(zeros(2 * BLOCK))])).boxed()
}

async fn member(files: Arc<Files>, host: Arc<dyn Host>, top: FilePath, entry: Listed) -> Result<ByteStream, FileError> {
    let name = entry.path.strip(&top).ok_or(FileError::OutsideRoot)?;
    if entry.is_directory || entry.link.is_some() {
        return Ok(stream::iter([Ok(header(&name, &entry, None)?)]).boxed());
    }
    let download = match files.download(&*host, &entry.path).await {
        // It has gone since it was listed.
        Err(FileError::NotFound) => return Ok(stream::empty().boxed()),
        download => download?,
    };
    let (header, padding) =
        (header(&name, &entry, Some(&download))?, download.size.next_multiple_of(BLOCK) - download.size);
    let content = match download.size <= SMALL as u64 {
        true => stream::iter(download.all().collect::<Vec<_>>().await).boxed(),
        false => download.all(),
    };
    Ok(stream::iter([Ok(header)]).chain(content).chain(stream::iter([Ok(zeros(padding))])).boxed())
}

/// With the blocks before it that a long name takes.
fn header(name: &FilePath, entry: &Listed, file: Option<&Download>) -> io::Result<Bytes> {
    let (kind, usual_mode) = match (file, &entry.link) {
        (Some(_), _) => (EntryType::Regular, 0o644),
        (None, Some(_)) => (EntryType::Symlink, 0o777),
        (None, None) => (EntryType::Directory, 0o755),
    };
    let modified_at = file.map(|file| file.modified_at).or(entry.modified_at).unwrap_or_else(Timestamp::now);
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(entry.mode.unwrap_or(usual_mode) & 0o777);
    header.set_size(file.map_or(0, |file| file.size));
    header.set_mtime(u64::try_from(modified_at.micros() / 1_000_000).unwrap_or(0));
    header.set_uid(0);
    header.set_gid(0);

    let (mut builder, name) = (Builder::new(Vec::new()), name.trim_start_matches('/'));
    match &entry.link {
        Some(target) => builder.append_link(&mut header, name, target)?,
        None => builder.append_data(&mut header, name, io::empty())?,
    }
    Ok(std::mem::take(builder.get_mut()).into())
}

fn zeros(count: u64) -> Bytes {
    vec![0; count as usize].into()
}
