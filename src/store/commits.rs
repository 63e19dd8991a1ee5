//! Reading the journal. A chain with a missing link is an error, never a shorter thread.
//!
//! A small journal comes whole, in one query. Of a large one only the links come, and then its commits
//! as they are asked for, a page of bytes at a time.

use std::ops::{Bound, ControlFlow, Range, RangeBounds, RangeInclusive};

use super::{
    Result, Store, StoreError, codec,
    db::{Db, Tx},
    sql::{Row, sql},
};
use crate::{
    base::{EntryId, Head, ThreadKey},
    fairness::{LARGE, Permit, offload_if_large},
    thread::{Commit, Record},
};

/// A page holds this many stored bytes, or one commit.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_COMMITS: usize = 512;

/// To fetch a commit and decode it costs about as much as this many more bytes of it would.
const PER_COMMIT: usize = 1 << 10;

/// How much JSON is decoded in one turn at the cores, beside the commit that passes this.
const BYTES_PER_TURN: usize = 4 << 20;

/// The columns that [`head_from`] reads, for a statement about `threads`.
macro_rules! head_columns {
    () => {
        "(SELECT max(id) FROM @commits WHERE thread = threads.key) AS head, \
         (SELECT stamp FROM @commits WHERE thread = threads.key ORDER BY id DESC LIMIT 1) AS head_stamp"
    };
}
pub(super) use head_columns;

/// A commit, without its entries.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Link {
    pub head: Head,
    pub parent: Option<EntryId>,
    stored_bytes: usize,
}

/// A thread's commits on all branches, up to its newest. A commit's place is its rank by id.
pub(crate) struct Commits {
    links: Vec<Link>,
    /// The parent and the place of each commit that has a parent, sorted.
    followers: Vec<(EntryId, usize)>,
    content: Content,
    /// The entry that they were read after, unless they are the whole journal.
    known: Option<EntryId>,
}

enum Content {
    Decoded(Vec<Commit>),
    Paged(Pages),
}

struct Pages {
    db: Db,
    thread: ThreadKey,
    /// The place of each page's first commit.
    starts: Vec<usize>,
    /// The places of the page that was read last, and its commits as they are stored.
    current: (Range<usize>, Vec<Vec<u8>>),
}

impl Store {
    /// A thread's commits, or `None` if they are large. Given `known`, they start with the one that holds that
    /// entry, and only what follows the entry can be read.
    pub async fn small_journal(&self, thread: ThreadKey, known: Option<EntryId>) -> Result<Option<Commits>> {
        // The sum is the one row of the left side, so that a large journal is told from an empty one.
        let select = "SELECT total, id, stamp, parent, CAST(length(entries) AS bigint) AS bytes, \
             CASE WHEN id > $2 THEN entries END AS entries FROM (SELECT CAST(coalesce(sum(length(entries) + $4), 0) \
             AS bigint) AS total FROM @commits WHERE thread = $1 AND id > $2) AS journal \
             LEFT JOIN @commits ON thread = $1 AND id >= $2 AND total < $3 ORDER BY id";
        let rows = self.db.all(sql!(select, thread, known.unwrap_or_default(), LARGE, PER_COMMIT)).await?;
        let (mut links, mut stored) = (Vec::new(), Vec::new());
        for row in &rows {
            if row.get::<i64>("total")? >= LARGE as i64 {
                return Ok(None);
            }
            if row.optional::<EntryId>("id")?.is_some() {
                links.push(link_from(row)?);
                stored.push(row.optional::<Vec<u8>>("entries")?);
            }
        }
        if stored.iter().flatten().map(|bytes| codec::unpacked_size(bytes)).sum::<usize>() >= LARGE {
            return Ok(None);
        }
        let commits = links.iter().zip(stored).map(|(link, bytes)| match bytes {
            Some(bytes) => decode(link, &bytes),
            None => Ok(Commit { parent: link.parent, first: link.head.id.plus(1), records: Vec::new() }),
        });
        let content = Content::Decoded(commits.collect::<Result<_>>()?);
        Commits::new(links, content, known).checked().map(Some)
    }

    /// The same commits, whatever their size.
    pub async fn paged_journal(&self, thread: ThreadKey, known: Option<EntryId>) -> Result<Commits> {
        let select = "SELECT id, stamp, parent, CAST(length(entries) AS bigint) AS bytes FROM @commits \
             WHERE thread = $1 AND id >= $2 ORDER BY id";
        let rows = self.db.all(sql!(select, thread, known.unwrap_or_default())).await?;
        let links = rows.iter().map(link_from).collect::<Result<Vec<_>>>()?;
        let pages = Pages { db: self.db.clone(), thread, starts: page_starts(&links), current: Default::default() };
        Commits::new(links, Content::Paged(pages), known).checked()
    }

    /// The same commits, of which large ones wait for their owner's turn.
    pub async fn journal(&self, thread: ThreadKey, known: Option<EntryId>) -> Result<(Commits, Permit)> {
        if let Some(commits) = self.small_journal(thread, known).await? {
            return Ok((commits, Permit::default()));
        }
        let permit = Permit::wait().await?;
        Ok((self.paged_journal(thread, known).await?, permit))
    }
}

impl Commits {
    fn new(links: Vec<Link>, content: Content, known: Option<EntryId>) -> Self {
        let mut followers: Vec<_> =
            links.iter().enumerate().filter_map(|(place, link)| Some((link.parent?, place))).collect();
        followers.sort_unstable();
        Self { links, followers, content, known }
    }

    #[cfg(test)]
    pub fn at_hand(commits: Vec<Commit>) -> Self {
        let head = |commit: &Commit| Head { id: commit.last(), stamp: Default::default() };
        let links = commits.iter().map(|commit| Link { head: head(commit), parent: commit.parent, stored_bytes: 0 });
        Self::new(links.collect(), Content::Decoded(commits), None)
    }

    /// Finds the gaps that show without decoding anything. A fold finds any other that is on its way.
    fn checked(self) -> Result<Self> {
        let is_missing = |(parent, place): &&(EntryId, usize)| self.place_of(*parent).is_none_or(|at| at >= *place);
        match self.followers.iter().filter(|_| self.known.is_none()).find(is_missing) {
            Some((parent, _)) => Err(StoreError::missing_entry(*parent)),
            None => Ok(self),
        }
    }

    /// Whether an entry comes after the one that they were read after, if any.
    pub fn covers(&self, entry: EntryId) -> bool {
        self.known < Some(entry)
    }

    pub fn is_small(&self) -> bool {
        matches!(self.content, Content::Decoded(_))
    }

    /// About how much memory it takes, if it is not small.
    pub fn weight(&self) -> usize {
        let Content::Paged(pages) = &self.content else { return 0 };
        size_of_val(&*self.links) + size_of_val(&*self.followers) + pages.current.1.iter().map(Vec::len).sum::<usize>()
    }

    pub fn head(&self) -> Option<Head> {
        self.links.last().map(|link| link.head)
    }

    /// The ids of the commits, oldest first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = EntryId> + ExactSizeIterator {
        self.links.iter().map(|link| link.head.id)
    }

    pub fn link(&self, place: usize) -> &Link {
        &self.links[place]
    }

    pub fn has(&self, commit: Head) -> bool {
        self.place_of(commit.id).is_some_and(|place| self.links[place].head == commit)
    }

    /// The only commit that can hold an entry.
    pub fn place_of(&self, entry: EntryId) -> Option<usize> {
        Some(self.links.partition_point(|link| link.head.id < entry)).filter(|place| *place < self.links.len())
    }

    /// The commits that can hold any of these entries.
    pub fn places_of(&self, entries: &impl RangeBounds<EntryId>) -> Range<usize> {
        let place = |bound: Bound<&EntryId>| match bound {
            Bound::Included(entry) | Bound::Excluded(entry) => Some(self.place_of(*entry).unwrap_or(self.links.len())),
            Bound::Unbounded => None,
        };
        let end = place(entries.end_bound()).map_or(self.links.len(), |last| self.links.len().min(last + 1));
        place(entries.start_bound()).unwrap_or(0)..end
    }

    /// The places of the commits that go on from an entry.
    pub fn followers_of(&self, entry: EntryId) -> impl Iterator<Item = usize> {
        let first = self.followers.partition_point(|(parent, _)| *parent < entry);
        self.followers[first..].iter().take_while(move |(parent, _)| *parent == entry).map(|(_, place)| *place)
    }

    /// The ids of all commits but those at some places, which are in order.
    pub fn all_but(&self, places: &[usize]) -> Vec<RangeInclusive<EntryId>> {
        let others = Vec::from_iter((0..self.links.len()).filter(|place| places.binary_search(place).is_err()));
        let ids = |run: &[usize]| Some(self.links[*run.first()?].head.id..=self.links[*run.last()?].head.id);
        others.chunk_by(|place, next| place + 1 == *next).filter_map(ids).collect()
    }

    pub async fn holds(&mut self, entry: EntryId) -> Result<bool> {
        let Some(place) = self.place_of(entry) else { return Ok(false) };
        let mut holds = self.links[place].head.id == entry;
        if !holds {
            self.visit(&[place], 0, |_, commit| {
                holds = commit.first <= entry;
                ControlFlow::Break(())
            })
            .await?;
        }
        Ok(holds)
    }

    pub async fn commit(&mut self, place: usize) -> Result<Option<Commit>> {
        let mut found = None;
        self.visit(&[place], 0, |_, commit| {
            found = Some(commit.clone());
            ControlFlow::Break(())
        })
        .await?;
        Ok(found)
    }

    /// Shows `visitor` the commits at some places, in the order given, until it breaks. One is decoded at a
    /// time. `extra_work` is in bytes, and counts toward whether this is done off the async workers.
    pub async fn visit(
        &mut self,
        mut places: &[usize],
        extra_work: usize,
        mut visitor: impl FnMut(&Link, &Commit) -> ControlFlow<()> + Send,
    ) -> Result<()> {
        let links = &self.links;
        let pages = match &mut self.content {
            Content::Paged(pages) => pages,
            Content::Decoded(commits) => {
                let visit_all = || places.iter().any(|place| visitor(&links[*place], &commits[*place]).is_break());
                offload_if_large(extra_work, visit_all).await;
                return Ok(());
            }
        };
        while let Some(next) = places.first() {
            pages.turn_to(*next, links).await?;
            let (count, bytes) = pages.one_turn_of(places);
            let now;
            (now, places) = places.split_at(count);
            let visit_some = || {
                for place in now {
                    if visitor(&links[*place], &decode(&links[*place], pages.stored(*place))?).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Ok::<_, StoreError>(ControlFlow::Continue(()))
            };
            if offload_if_large(extra_work.saturating_add(bytes), visit_some).await?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Pages {
    /// Reads the page that holds a commit, unless it is the current one.
    async fn turn_to(&mut self, place: usize, links: &[Link]) -> Result<()> {
        if self.current.0.contains(&place) {
            return Ok(());
        }
        self.current = Default::default();
        let next = self.starts.partition_point(|start| *start <= place);
        let places = self.starts[next - 1]..self.starts.get(next).copied().unwrap_or(links.len());
        let select = "SELECT id, stamp, parent, CAST(length(entries) AS bigint) AS bytes, entries FROM @commits \
             WHERE thread = $1 AND id BETWEEN $2 AND $3 ORDER BY id";
        let (first, last) = (links[places.start].head.id, links[places.end - 1].head.id);
        let rows = self.db.all(sql!(select, self.thread, first, last)).await?;
        if rows.iter().map(link_from).collect::<Result<Vec<_>>>()? != links[places.clone()] {
            return Err(StoreError::Unavailable("the thread was pruned, rolled back or deleted as it was read".into()));
        }
        self.current = (places, rows.iter().map(|row| row.get("entries")).collect::<Result<_>>()?);
        Ok(())
    }

    fn stored(&self, place: usize) -> &[u8] {
        &self.current.1[place - self.current.0.start]
    }

    /// How many of these places to decode in one turn, from the current page, and how much JSON they hold.
    fn one_turn_of(&self, places: &[usize]) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        while bytes < BYTES_PER_TURN
            && let Some(place) = places.get(count).filter(|place| self.current.0.contains(place))
        {
            bytes += codec::unpacked_size(self.stored(*place));
            count += 1;
        }
        (count, bytes)
    }
}

fn page_starts(links: &[Link]) -> Vec<usize> {
    let (mut starts, mut bytes) = (Vec::new(), 0);
    for (place, link) in links.iter().enumerate() {
        bytes += link.stored_bytes;
        if starts.last().is_none_or(|start| bytes > PAGE_BYTES || place - start >= PAGE_COMMITS) {
            starts.push(place);
            bytes = link.stored_bytes;
        }
    }
    starts
}

pub(super) async fn head(tx: &mut Tx, thread: ThreadKey) -> Result<Option<Head>> {
    let newest = sql!("SELECT id, stamp FROM @commits WHERE thread = $1 ORDER BY id DESC LIMIT 1", thread);
    tx.one(newest).await?.as_ref().map(end_of).transpose()
}

pub(super) fn head_from(row: &Row) -> Result<Option<Head>> {
    Ok(row.optional("head")?.zip(row.optional("head_stamp")?).map(|(id, stamp)| Head { id, stamp }))
}

fn end_of(commit: &Row) -> Result<Head> {
    Ok(Head { id: commit.get("id")?, stamp: commit.get("stamp")? })
}

fn link_from(row: &Row) -> Result<Link> {
    let stored_bytes = usize::try_from(row.get::<i64>("bytes")?).unwrap_or(0);
    Ok(Link { head: end_of(row)?, parent: row.optional("parent")?, stored_bytes })
}

fn decode(link: &Link, stored: &[u8]) -> Result<Commit> {
    let records: Vec<Record> = codec::unpack(stored)?;
    Ok(Commit { parent: link.parent, first: EntryId(link.head.id.0 + 1 - records.len() as i64), records })
}
