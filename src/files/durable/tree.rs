//! What a workspace holds, and how that is stored: as pages of entries, and a root that lists the pages.
//!
//! A page ends after a path whose hash says so. A change to one entry then makes one new page, however the files are
//! spread over directories.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    ops::Bound,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::chunks::{ChunkStore, Content, Piece, Sink, pieces_of, read_values};
use crate::{base::ChunkId, fairness::offload_if_large, files::FileError, thread::Workspace};

/// A page ends at about one path in this many.
const USUAL_PAGE: u8 = 64;
const LONGEST_PAGE: usize = 256;
/// More than the root of the largest tree takes, even if each page has one entry.
const MAX_ROOT_BYTES: usize = 16 << 20;

/// From the top of the workspace, with no slash at either end. A command can make a name of any bytes.
pub(in crate::files) type RawPath = Vec<u8>;

/// This is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::files) enum Node {
    Directory { mode: u32 },
    File { mode: u32, modified_micros: i64, content: Content },
    Link { target: Vec<u8> },
}

/// This is a stored format. A new one takes a new variant.
#[derive(Serialize, Deserialize)]
enum Root {
    V1 { pages: Vec<Piece> },
}

type Page = Vec<(RawPath, Node)>;

/// Each directory comes before what it holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::files) struct Tree(pub BTreeMap<RawPath, Node>);

impl Node {
    pub fn content(&self) -> Option<Content> {
        if let Self::File { content, .. } = self { Some(*content) } else { None }
    }
}

impl Tree {
    pub async fn load(store: &Arc<dyn ChunkStore>, workspace: Option<Workspace>) -> Result<Self, FileError> {
        let Some(workspace) = workspace else { return Ok(Self::default()) };
        let pages = read_values::<Page>(store, pages_of(store, workspace.root).await?).await?;
        let weight = pages.iter().map(|page| size_of_val(&**page)).sum();
        Ok(Self(offload_if_large(weight, || pages.into_iter().flatten().collect()).await))
    }

    /// Gives its root.
    pub fn save(&self, sink: &Sink) -> io::Result<ChunkId> {
        let (mut pages, mut page) = (Vec::new(), Vec::new());
        for entry @ (path, _) in &self.0 {
            page.push(entry);
            if page.len() == LONGEST_PAGE || ChunkId::of(path).first_byte().is_multiple_of(USUAL_PAGE) {
                pages.push(sink.add_value(&std::mem::take(&mut page))?);
            }
        }
        if !page.is_empty() {
            pages.push(sink.add_value(&page)?);
        }
        Ok(sink.add_value(&Root::V1 { pages })?.id)
    }

    /// The bytes in its files.
    pub fn size(&self) -> u64 {
        self.0.values().filter_map(Node::content).map(|content| content.size).sum()
    }

    /// The bytes in its paths and in the targets of its links.
    pub fn name_bytes(&self) -> usize {
        let of_target = |node: &Node| if let Node::Link { target } = node { target.len() } else { 0 };
        self.0.iter().map(|(path, node)| path.len() + of_target(node)).sum()
    }

    /// About what it takes in memory.
    pub fn weight(&self) -> usize {
        self.0.len() * size_of::<(RawPath, Node)>() + self.name_bytes()
    }

    /// All that a directory holds, at any depth.
    pub fn below(&self, directory: &[u8]) -> impl Iterator<Item = (&RawPath, &Node)> {
        let prefix = if directory.is_empty() { Vec::new() } else { [directory, b"/"].concat() };
        let from_prefix = self.0.range::<[u8], _>((Bound::Included(prefix.as_slice()), Bound::Unbounded));
        from_prefix.take_while(move |(path, _)| path.starts_with(&prefix))
    }
}

async fn pages_of(store: &Arc<dyn ChunkStore>, root: ChunkId) -> Result<Vec<Piece>, FileError> {
    let roots = read_values(store, vec![Piece { id: root, size: MAX_ROOT_BYTES }]).await?;
    Ok(roots.into_iter().flat_map(|Root::V1 { pages }| pages).collect())
}

/// Every chunk that any of these trees is made of. What they share is read once.
pub(crate) async fn chunks_of(
    store: &Arc<dyn ChunkStore>,
    roots: HashSet<ChunkId>,
) -> Result<HashSet<ChunkId>, FileError> {
    // Apart from `used`, since a file may have the very bytes of a page or a list.
    let (mut read_pages, mut read_files) = (HashSet::new(), HashSet::new());
    let mut used = HashSet::new();
    for root in roots {
        let mut pages = pages_of(store, root).await?;
        pages.retain(|page| read_pages.insert(page.id));
        used.extend(pages.iter().map(|page| page.id).chain([root]));

        let entries = read_values::<Page>(store, pages).await?.into_iter().flatten();
        let mut files: Vec<_> = entries.filter_map(|(_, node)| node.content()).collect();
        files.retain(|file| read_files.insert((file.chunk, file.is_list)));
        used.extend(files.iter().map(|file| file.chunk));
        used.extend(pieces_of(store, &files).await?.into_iter().map(|piece| piece.id));
    }
    Ok(used)
}

#[cfg(test)]
#[test]
fn the_stored_format_is_as_it_was() {
    let id = ChunkId::of(b"");
    let file = Node::File { mode: 0o644, modified_micros: 1, content: Content { size: 300, chunk: id, is_list: true } };
    let nodes = [Node::Directory { mode: 0o755 }, file, Node::Link { target: b"to".into() }];
    let page: Page = nodes.map(|node| (b"p".into(), node)).into();
    let root = Root::V1 { pages: vec![Piece { id, size: 5 }] };

    assert_eq!(
        hex::encode(postcard::to_stdvec(&page).unwrap()),
        format!("03017000ed03017001a40302ac02{id}0101700202746f")
    );
    assert_eq!(hex::encode(postcard::to_stdvec(&root).unwrap()), format!("0001{id}05"));
}
