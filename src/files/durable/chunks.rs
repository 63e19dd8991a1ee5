//! Bytes as content-addressed chunks: cutting a file up, saving what is new, and reading it back.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    sync::Arc,
};

use async_trait::async_trait;
use fastcdc::v2020::StreamCDC;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::ChunkId,
    fairness::{current_owner, offload_if_large, on_own_thread, spawn_for},
    files::{FileError, Unavailable},
};

/// A file up to this size is one chunk.
const SMALL_FILE: u64 = 32 << 10;
/// A file above this size gets large chunks, which take fewer rows and requests.
const LARGE_FILE: u64 = 16 << 20;
/// The least, the usual and the greatest size of a chunk.
const SMALL_CHUNKS: [usize; 3] = [8 << 10, 16 << 10, 64 << 10];
const LARGE_CHUNKS: [usize; 3] = [128 << 10, 256 << 10, 1 << 20];

/// What goes to or comes from the store at once.
const BATCH_BYTES: usize = 2 << 20;
const BATCH_CHUNKS: usize = 256;
/// How many batches are on their way while one is used.
const READ_AHEAD: usize = 2;

/// The first byte of a packed chunk says what follows. A new format takes a new byte.
const RAW: u8 = 1;
const ZSTD: u8 = 2;

/// One owner's chunks, as one thread uses them.
///
/// A chunk that is pinned is not swept. A pin lapses, unless a commit of the thread keeps it.
#[async_trait]
pub(crate) trait ChunkStore: Send + Sync {
    /// Pins those that the owner has, and gives the others.
    async fn pin(&self, ids: Vec<ChunkId>) -> Result<Vec<ChunkId>, Unavailable>;

    /// Stores packed chunks, and pins them.
    async fn put(&self, chunks: Vec<(ChunkId, Vec<u8>)>) -> Result<(), Unavailable>;

    /// The packed chunks, without any that are missing.
    async fn get(&self, ids: Vec<ChunkId>) -> Result<HashMap<ChunkId, Vec<u8>>, Unavailable>;
}

/// Where a file's bytes are. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::files) struct Content {
    pub size: u64,
    pub chunk: ChunkId,
    /// The chunk holds the list of the file's pieces, and not its bytes.
    pub is_list: bool,
}

/// A chunk, and its size when it is unpacked. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::files) struct Piece {
    pub id: ChunkId,
    pub size: usize,
}

/// Takes chunks from work on a thread of its own, no faster than they are saved.
pub(in crate::files) struct Sink(mpsc::Sender<(ChunkId, Vec<u8>)>);

impl Sink {
    pub(super) fn add(&self, bytes: Vec<u8>) -> io::Result<Piece> {
        let piece = Piece { id: ChunkId::of(&bytes), size: bytes.len() };
        self.0.blocking_send((piece.id, bytes)).map_err(|_| io::Error::other("nobody waits for it any more"))?;
        Ok(piece)
    }

    pub(super) fn add_value(&self, value: &impl Serialize) -> io::Result<Piece> {
        self.add(postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    /// Cuts up to `size` bytes where their content says, so that a change leaves the other chunks as they were.
    pub fn add_file(&self, source: impl Read, size: u64) -> io::Result<Content> {
        let mut source = source.take(size);
        if size <= SMALL_FILE {
            let mut bytes = Vec::with_capacity(size as usize);
            source.read_to_end(&mut bytes)?;
            return self.add(bytes).map(|piece| Content { size: piece.size as u64, chunk: piece.id, is_list: false });
        }
        let [least, usual, most] = if size > LARGE_FILE { LARGE_CHUNKS } else { SMALL_CHUNKS };
        let cuts = StreamCDC::new(source, least, usual, most);
        let pieces = cuts.map(|cut| self.add(cut?.data)).collect::<io::Result<Vec<_>>>()?;
        let size = pieces.iter().map(|piece| piece.size as u64).sum();
        Ok(Content { size, chunk: self.add_value(&pieces)?.id, is_list: true })
    }
}

/// Saves the chunks of one change to a workspace.
pub(in crate::files) struct Saver {
    store: Arc<dyn ChunkStore>,
    seen: HashSet<ChunkId>,
    batch: HashMap<ChunkId, Vec<u8>>,
    batch_bytes: usize,
}

impl Saver {
    pub fn new(store: Arc<dyn ChunkStore>) -> Self {
        Self { store, seen: HashSet::new(), batch: HashMap::new(), batch_bytes: 0 }
    }

    /// Does `work` on a thread of its own, and takes the chunks that it makes.
    pub async fn take_from<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Sink) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T, FileError> {
        let (sender, mut chunks) = mpsc::channel(4);
        let making = on_own_thread(move || work(&Sink(sender)))?;
        while let Some((id, bytes)) = chunks.recv().await {
            self.add(id, bytes).await?;
        }
        making.await
    }

    async fn add(&mut self, id: ChunkId, bytes: Vec<u8>) -> Result<(), FileError> {
        let is_new = self.seen.insert(id);
        if is_new {
            self.batch_bytes += bytes.len();
            self.batch.insert(id, bytes);
        }
        if self.batch_bytes >= BATCH_BYTES || self.batch.len() >= BATCH_CHUNKS { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<(), FileError> {
        let (mut batch, bytes) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.batch_bytes));
        let missing = self.store.pin(batch.keys().copied().collect()).await?;
        let new: Vec<_> = missing.iter().filter_map(|id| batch.remove_entry(id)).collect();
        let packed = offload_if_large(bytes, || pack_all(new)).await?;
        Ok(self.store.put(packed).await?)
    }

    /// Gives all the chunks that it was given, whose pins the change's commit has to keep.
    pub async fn finish(mut self) -> Result<Vec<ChunkId>, FileError> {
        self.flush().await?;
        Ok(self.seen.into_iter().collect())
    }
}

fn pack_all(chunks: Vec<(ChunkId, Vec<u8>)>) -> io::Result<Vec<(ChunkId, Vec<u8>)>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    let pack = |(id, bytes): (ChunkId, Vec<u8>)| {
        let compressed = compressor.compress(&bytes)?;
        let (format, kept) = if compressed.len() < bytes.len() { (ZSTD, compressed) } else { (RAW, bytes) };
        Ok((id, [&[format], &*kept].concat()))
    };
    chunks.into_iter().map(pack).collect()
}

/// Some chunks as the store gave them.
pub(in crate::files) struct Batch {
    pieces: Vec<Piece>,
    packed: HashMap<ChunkId, Vec<u8>>,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.size).sum()
    }

    /// The bytes of each piece, checked against its name.
    pub fn unpack(&self) -> Result<Vec<Vec<u8>>, FileError> {
        let mut decompressor = zstd::bulk::Decompressor::new()?;
        let mut unpack = |Piece { id, size }: &Piece| {
            let bytes = match self.packed.get(id)?.split_first()? {
                (&RAW, bytes) => bytes.to_vec(),
                (&ZSTD, compressed) => decompressor.decompress(compressed, *size).ok()?,
                _ => return None,
            };
            (ChunkId::of(&bytes) == *id).then_some(bytes)
        };
        self.pieces.iter().map(|piece| unpack(piece).ok_or(FileError::Damaged(piece.id))).collect()
    }
}

/// Fetches pieces in order, a batch at a time.
pub(in crate::files) fn fetch(
    store: Arc<dyn ChunkStore>,
    pieces: Vec<Piece>,
) -> impl Stream<Item = Result<Batch, FileError>> + use<> {
    let owner = current_owner();
    // In tasks of their own, since a reader that pauses must not keep a connection to the database.
    let fetch = move |pieces: Vec<Piece>| {
        let store = store.clone();
        let fetching = AbortOnDropHandle::new(spawn_for(owner.clone(), async move {
            let packed = store.get(pieces.iter().map(|piece| piece.id).collect()).await?;
            Ok(Batch { pieces, packed })
        }));
        async move { fetching.await.map_err(io::Error::from)? }
    };
    stream::iter(in_batches(pieces)).map(fetch).buffered(READ_AHEAD)
}

fn in_batches(pieces: Vec<Piece>) -> Vec<Vec<Piece>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for piece in pieces {
        match batches.last_mut() {
            Some(batch) if bytes < BATCH_BYTES && batch.len() < BATCH_CHUNKS => {
                bytes += piece.size;
                batch.push(piece);
            }
            _ => {
                bytes = piece.size;
                batches.push(vec![piece]);
            }
        }
    }
    batches
}

/// What [`Sink::add_value`] was given for each of these.
pub(super) async fn read_values<T: DeserializeOwned + Send>(
    store: &Arc<dyn ChunkStore>,
    pieces: Vec<Piece>,
) -> Result<Vec<T>, FileError> {
    let (mut values, mut batches) = (Vec::new(), std::pin::pin!(fetch(store.clone(), pieces)));
    while let Some(batch) = batches.next().await.transpose()? {
        let decode = || {
            let decode = |(bytes, piece): (Vec<u8>, &Piece)| {
                postcard::from_bytes(&bytes).map_err(|_| FileError::Damaged(piece.id))
            };
            batch.unpack()?.into_iter().zip(&batch.pieces).map(decode).collect::<Result<Vec<T>, _>>()
        };
        values.extend(offload_if_large(batch.packed.values().map(Vec::len).sum(), decode).await?);
    }
    Ok(values)
}

/// The pieces of some files, one file after another.
pub(in crate::files) async fn pieces_of(
    store: &Arc<dyn ChunkStore>,
    files: &[Content],
) -> Result<Vec<Piece>, FileError> {
    let lists = files.iter().filter(|file| file.is_list).map(Content::list).collect();
    let mut lists = read_values::<Vec<Piece>>(store, lists).await?.into_iter();
    let pieces = files.iter().flat_map(|file| match file.is_list {
        true => lists.next().unwrap_or_default(),
        false => vec![Piece { id: file.chunk, size: file.size as usize }],
    });
    Ok(pieces.collect())
}

impl Content {
    /// The chunk that lists its pieces, with the most that such a list can take.
    fn list(&self) -> Piece {
        let [least, ..] = if self.size > LARGE_FILE { LARGE_CHUNKS } else { SMALL_CHUNKS };
        Piece { id: self.chunk, size: (self.size as usize / least + 2) * size_of::<Piece>() }
    }
}
