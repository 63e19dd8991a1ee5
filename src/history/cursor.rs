//! Folds a journal to any of its entries, a commit at a time, from the nearest state that is known.
//!
//! History is read newest first, but a journal folds only forward. So a fold leaves waypoints 1, 2, 4, 8...
//! commits before its end, and going back through N states then holds about log N of them.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use crate::{
    base::{EntryId, Head},
    store::{Commits, Result, StoreError},
    thread::{Record, ThreadState},
};

/// What waypoints may take beside the oldest of them. Past that the oldest go, and are folded again if need be.
const WAYPOINT_BYTES: usize = 64 << 20;

/// A state that a fold can start from.
#[derive(Clone)]
pub(super) struct Waypoint {
    /// The commit that holds its last entry. It is good for as long as the journal has that.
    pub commit: Head,
    pub state: Arc<ThreadState>,
}

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct Waypoints {
    all: Vec<Waypoint>,
    /// What they take together.
    weight: usize,
}

pub(super) struct FoldCursor {
    pub commits: Commits,
    pub waypoints: Waypoints,
}

/// The commits from some state to an entry, oldest first.
#[derive(Default)]
pub(super) struct Route {
    /// `None` is the empty state.
    start: Option<Arc<ThreadState>>,
    pub places: Vec<usize>,
    /// The last entry of each commit that is on the way. A branch can leave from the middle of one.
    pub ends: Vec<EntryId>,
}

impl Waypoints {
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn push(&mut self, waypoint: Waypoint) {
        self.all.push(waypoint);
        self.all.sort_by_key(|waypoint| waypoint.state.head);
        self.all.dedup_by_key(|waypoint| waypoint.state.head);
    }

    /// Weighs them, and drops the oldest while `is_too_much` says so of the oldest's weight and that of the rest.
    fn trim(&mut self, is_too_much: impl Fn(usize, usize) -> bool) {
        let additions: Vec<_> = self.all.windows(2).map(|pair| pair[1].state.weight_beyond(&pair[0].state)).collect();
        let (mut additions, mut rest) = (additions.iter(), additions.iter().sum());
        loop {
            let oldest = self.all.first().map_or(0, |oldest| oldest.state.weight());
            self.weight = oldest + rest;
            if self.all.is_empty() || !is_too_much(oldest, rest) {
                return;
            }
            self.all.remove(0);
            rest -= additions.next().unwrap_or(&0);
        }
    }

    /// The newest ones that fit in this many bytes.
    pub fn within(&self, bytes: usize) -> Self {
        let mut fitting = self.clone();
        fitting.trim(|oldest, rest| oldest + rest > bytes);
        fitting
    }

    pub fn newest(&self) -> Option<&Waypoint> {
        self.all.last()
    }

    pub fn keep_only_newest(&mut self) {
        self.all.drain(..self.all.len().saturating_sub(1));
    }
}

impl FoldCursor {
    pub fn new(commits: Commits) -> Self {
        Self { commits, waypoints: Waypoints::default() }
    }

    /// Takes a state that was folded elsewhere, unless its commit has since been rolled back, pruned or lost.
    pub fn adopt(&mut self, waypoint: &Waypoint) {
        if self.commits.has(waypoint.commit) {
            self.waypoints.push(waypoint.clone());
        }
    }

    pub fn adopt_all(&mut self, waypoints: &Waypoints) {
        waypoints.all.iter().for_each(|waypoint| self.adopt(waypoint));
    }

    /// Whether the commits that were read lead to this entry, from a waypoint or from the thread's beginning.
    pub fn leads_to(&self, entry: EntryId) -> bool {
        self.route(entry, &self.waypoints.all).is_ok()
    }

    /// The way from the thread's beginning.
    pub fn whole_route(&self, to: Option<EntryId>) -> Result<Route> {
        to.map_or(Ok(Route::default()), |to| self.route(to, &[]))
    }

    fn route(&self, to: EntryId, waypoints: &[Waypoint]) -> Result<Route> {
        let (mut route, mut next) = (Route::default(), Some(to));
        while let Some(end) = next {
            let is_earlier = |place: &usize| route.places.last().is_none_or(|later| place < later);
            let place = self.commits.place_of(end).filter(is_earlier).ok_or_else(|| StoreError::missing_entry(end))?;
            let link = self.commits.link(place);
            let start = waypoints.iter().rfind(|start| start.commit == link.head && start.state.head <= Some(end));
            if start.is_none_or(|start| start.state.head < Some(end)) {
                if !self.commits.covers(end) {
                    return Err(StoreError::missing_entry(end));
                }
                route.places.push(place);
                route.ends.push(end);
            }
            route.start = start.map(|start| start.state.clone());
            next = link.parent.filter(|_| start.is_none());
        }
        route.places.reverse();
        route.ends.reverse();
        Ok(route)
    }

    /// The state at an entry, for a caller that wants no other.
    pub async fn fold_once(&mut self, to: Option<EntryId>) -> Result<Arc<ThreadState>> {
        let Some(to) = to else { return Ok(Arc::default()) };
        let route = self.route(to, &self.waypoints.all)?;
        fold(&mut self.commits, route, |_, _| {}, |_, _, _| {}).await
    }

    /// The same, leaving waypoints for the states near it.
    pub async fn fold_to(&mut self, to: EntryId) -> Result<Arc<ThreadState>> {
        self.waypoints.all.retain(|waypoint| waypoint.state.head <= Some(to));
        self.thin_out(to);
        let route = self.route(to, &self.waypoints.all)?;
        let waypoints = &mut self.waypoints;
        let leave_waypoint = |state: &ThreadState, commit, commits_left: usize| {
            if commits_left == 0 || commits_left.is_power_of_two() {
                waypoints.push(Waypoint { commit, state: state.clone().into() });
                waypoints.trim(|_, rest| rest > WAYPOINT_BYTES);
            }
        };
        let state = fold(&mut self.commits, route, |_, _| {}, leave_waypoint).await?;
        self.waypoints.weight = self.waypoints.weight.max(state.weight());
        Ok(state)
    }

    /// Shows `watch` each record on the way to an entry, with the state after it. It gives the last state.
    pub async fn watch_to(
        &mut self,
        end: Option<EntryId>,
        watch: impl FnMut(&ThreadState, &Record) + Send,
    ) -> Result<Arc<ThreadState>> {
        let route = self.whole_route(end)?;
        fold(&mut self.commits, route, watch, |_, _, _| {}).await
    }

    /// Drops each waypoint whose neighbours are near enough to each other, for their distance from an entry.
    fn thin_out(&mut self, from: EntryId) {
        let place = |entry| self.commits.place_of(entry).unwrap_or(0);
        let distance = |waypoint: &Waypoint| place(from).saturating_sub(place(waypoint.commit.id));
        let (all, mut at) = (&mut self.waypoints.all, 1);
        while at + 1 < all.len() {
            if distance(&all[at - 1]) <= 2 * distance(&all[at + 1]) {
                all.remove(at);
            } else {
                at += 1;
            }
        }
    }
}

/// `after_commit` is also told which commit it was, and how many are left.
async fn fold(
    commits: &mut Commits,
    Route { start, places, ends }: Route,
    mut after_record: impl FnMut(&ThreadState, &Record) + Send,
    mut after_commit: impl FnMut(&ThreadState, Head, usize) + Send,
) -> Result<Arc<ThreadState>> {
    let start = start.unwrap_or_default();
    if places.is_empty() {
        return Ok(start);
    }
    // A tiny commit can be much work, as when it edits a large file.
    let extra_work = if commits.is_small() { start.weight() } else { usize::MAX };
    let (mut state, mut ends, mut missing) = ((*start).clone(), ends.into_iter(), None);
    let folding = commits.visit(&places, extra_work, |link, commit| {
        let end = ends.next().unwrap_or(link.head.id);
        if end < commit.first {
            missing = Some(end);
        }
        for (id, record) in commit.entries().take_while(|(id, _)| *id <= end) {
            if Some(id) > state.head {
                state.apply(id, record);
                after_record(&state, record);
            }
        }
        if missing.is_some() {
            return Break(());
        }
        after_commit(&state, link.head, ends.len());
        Continue(())
    });
    folding.await?;
    missing.map_or(Ok(state.into()), |entry| Err(StoreError::missing_entry(entry)))
}
