//! A file of any size on its way from or to a client.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    pin::pin,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use super::{
    ChunkStore, FileError,
    durable::{Content, blocking, fetch, pieces_of},
};
use crate::{
    base::{ChunkId, Timestamp},
    domain::Revision,
    fairness::{LARGE, offload_if_large},
    thread::FileData,
};

/// What is read from a disk, or written to one, at once.
const PIECE_BYTES: usize = 256 << 10;

pub(crate) type ByteStream = BoxStream<'static, Result<Bytes, FileError>>;

/// A file as it was when it was opened.
pub(crate) struct Download {
    pub size: u64,
    pub modified_at: Timestamp,
    /// It differs whenever the bytes do.
    pub version: String,
    source: Source,
}

enum Source {
    Memory(Bytes),
    Disk(File),
    Chunks(Arc<dyn ChunkStore>, Content),
}

impl Download {
    pub(super) fn of_data(data: &FileData) -> Result<Self, FileError> {
        let bytes = Bytes::from(data.bytes()?.into_owned());
        let (size, version) = (bytes.len() as u64, ChunkId::of(&bytes).to_string());
        Ok(Self { size, modified_at: data.modified_at, version, source: Source::Memory(bytes) })
    }

    pub(super) fn of_file(file: File, size: u64, modified_at: Timestamp, revision: Revision) -> Self {
        Self { size, modified_at, version: format!("{:x}", revision.0), source: Source::Disk(file) }
    }

    pub(super) fn of_chunks(store: Arc<dyn ChunkStore>, content: Content, modified_at: Timestamp) -> Self {
        let version = content.chunk.to_string();
        Self { size: content.size, modified_at, version, source: Source::Chunks(store, content) }
    }

    /// The bytes that it holds in memory until it has been sent.
    pub fn weight(&self) -> usize {
        if let Source::Memory(bytes) = &self.source { bytes.len() } else { 0 }
    }

    pub fn all(self) -> ByteStream {
        let size = self.size;
        self.part(0..size)
    }

    /// Exactly these bytes, which lie within the file, or else an error.
    pub fn part(self, range: Range<u64>) -> ByteStream {
        match self.source {
            Source::Memory(bytes) => stream::iter([Ok(bytes.slice(range.start as usize..range.end as usize))]).boxed(),
            Source::Disk(file) => part_of_file(file.into(), range),
            Source::Chunks(store, content) => part_of_chunks(store, content, range).try_flatten_stream().boxed(),
        }
    }
}

fn part_of_file(file: Arc<File>, range: Range<u64>) -> ByteStream {
    let end = range.end;
    let read = move |start: u64| {
        let (file, mut piece) = (file.clone(), vec![0; (end - start).min(PIECE_BYTES as u64) as usize]);
        blocking(move || file.read_exact_at(&mut piece, start).map(|()| Bytes::from(piece))).err_into()
    };
    stream::iter(range.step_by(PIECE_BYTES)).then(read).boxed()
}

async fn part_of_chunks(
    store: Arc<dyn ChunkStore>,
    content: Content,
    range: Range<u64>,
) -> Result<ByteStream, FileError> {
    // Each piece that overlaps the range, and the part of it that does.
    let (mut pieces, mut parts, mut start) = (Vec::new(), Vec::new(), 0);
    for piece in pieces_of(&store, &[content]).await? {
        let end = start + piece.size as u64;
        if start < range.end && range.start < end {
            parts.push((range.start.max(start) - start) as usize..(range.end.min(end) - start) as usize);
            pieces.push(piece);
        }
        start = end;
    }
    let unpacked =
        fetch(store, pieces).and_then(async |batch| offload_if_large(batch.bytes(), || batch.unpack()).await);
    let chunks = unpacked.map_ok(|batch| stream::iter(batch).map(Ok::<_, FileError>)).try_flatten();
    Ok(chunks.zip(stream::iter(parts)).map(|(chunk, part)| Ok(Bytes::from(chunk?).slice(part))).boxed())
}

/// A file that has arrived whole. A large one waits in a temporary file, so a slow client holds up nothing.
#[derive(Clone)]
pub(crate) struct Upload {
    spool: Arc<Mutex<SpooledTempFile>>,
    size: u64,
}

impl Upload {
    pub(super) fn of_bytes(bytes: &[u8]) -> io::Result<Self> {
        let mut spool = SpooledTempFile::new(usize::MAX);
        spool.write_all(bytes)?;
        Ok(Self { spool: Mutex::new(spool).into(), size: bytes.len() as u64 })
    }

    /// `failed` makes the error for a failure of the temporary file.
    pub async fn receive<E>(
        body: impl Stream<Item = Result<Bytes, E>>,
        failed: impl Fn(io::Error) -> E,
    ) -> Result<Self, E> {
        let mut upload = Self { spool: Mutex::new(SpooledTempFile::new(LARGE)).into(), size: 0 };
        let (mut body, mut buffer) = (pin!(body), Vec::new());
        while let Some(bytes) = body.try_next().await? {
            buffer.extend_from_slice(&bytes);
            if buffer.len() >= PIECE_BYTES {
                upload.append(std::mem::take(&mut buffer)).await.map_err(&failed)?;
            }
        }
        upload.append(buffer).await.map_err(failed)?;
        Ok(upload)
    }

    async fn append(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.size += bytes.len() as u64;
        let spool = self.spool.clone();
        blocking(move || spool.lock().write_all(&bytes)).await
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Gives `work` its bytes from the start. Blocks.
    pub(super) fn read<T>(&self, work: impl FnOnce(&mut dyn Read) -> T) -> io::Result<T> {
        let mut spool = self.spool.lock();
        spool.rewind()?;
        Ok(work(&mut *spool))
    }

    /// Blocks.
    pub(super) fn to_data(&self) -> io::Result<FileData> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.read(|source| source.read_to_end(&mut bytes))??;
        Ok(FileData::from_bytes(bytes))
    }
}
