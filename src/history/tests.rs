//! [`History`] decodes only what it must. It has to answer as [`Tree`] does, which has every commit at hand.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{History, cache::StateCache};
use crate::{
    base::ThreadKey,
    fairness::{Held, Permit},
    store::Commits,
    thread::{
        ChangesQuery, HistoryQuery, Next, Tree, View,
        tests::{Live, moves},
    },
};

fn history_of(tree: &Tree) -> History {
    let commits = Commits::at_hand(tree.commits().to_vec());
    History::new(ThreadKey(1), Permit::default().hold(commits, 0), StateCache::new(1))
}

/// A checkpoint after which nothing is due has no calls to show results on.
fn as_shown(view: View) -> View {
    if view.agent.next() == Next::End { View { results: Default::default(), ..view } } else { view }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_agents_history_reads_as_from_the_whole_tree(moves in moves()) {
        let tree = Live::after(&moves).tree();
        let mut history = history_of(&tree);
        let writers = tree.commits().iter().flat_map(|commit| &commit.records).map(|record| record.0.clone());
        for namespace in std::collections::BTreeSet::from_iter(writers) {
            let checkpoints = block_on(history.checkpoints(&namespace, .., usize::MAX)).unwrap();
            let views: Vec<_> = checkpoints.iter().map(|id| block_on(history.view(&namespace, *id)).unwrap()).collect();
            let query = HistoryQuery { namespace: namespace.clone(), before: None, limit: 1000 };
            prop_assert_eq!(views, tree.history(&query, |_| true).into_iter().map(as_shown).collect::<Vec<_>>());
            for (at, id) in checkpoints.iter().enumerate() {
                prop_assert_eq!(block_on(history.owner_of(*id)).unwrap(), Some(namespace.clone()));
                prop_assert_eq!(&block_on(history.checkpoints(&namespace, ..id.entry, 1000)).unwrap(), &checkpoints[at + 1..]);
            }
        }
    }

    #[test]
    fn changes_and_subagents_read_as_from_the_whole_tree(moves in moves()) {
        let live = Live::after(&moves);
        let tree = live.tree();
        let mut history = history_of(&tree);
        for expected in tree.changes(&ChangesQuery { limit: 1000, ..ChangesQuery::default() }) {
            prop_assert_eq!(block_on(history.difference(expected.checkpoint.id)).unwrap(), Some(expected));
        }
        for message in live.state.main().messages.iter() {
            let expected = tree.change_of(&message.id).map(|difference| difference.checkpoint.id);
            prop_assert_eq!(block_on(history.checkpoint_with(&message.id)).unwrap(), expected);
            for call in message.calls() {
                prop_assert_eq!(block_on(history.delegate_of(&call.id, tree.head())).unwrap().map(Held::release), tree.delegate_of(&call.id));
            }
        }
    }

    #[test]
    fn pruning_keeps_the_same_entries_as_from_the_whole_tree(moves in moves(), keep in 1..4usize) {
        let tree = Live::after(&moves).tree();
        let kept = block_on(history_of(&tree).pruned(keep)).unwrap().map(|pruned| {
            let untouched = tree.commits().iter().filter(|c| !pruned.dropped.iter().any(|ids| ids.contains(&c.last())));
            let mut kept: Vec<_> = untouched.cloned().chain(pruned.rewritten.clone()).collect();
            kept.sort_by_key(|commit| commit.first);
            kept
        });
        let chain = |commits| {
            let tree = Tree::new(commits);
            assert_eq!(tree.missing_link(), None);
            let chain: Vec<_> = tree.ancestry(tree.head()).map(|(id, record)| (id, record.clone())).collect();
            assert_eq!(chain.len(), tree.commits().iter().map(|commit| commit.records.len()).sum::<usize>());
            chain
        };
        prop_assert_eq!(kept.map(chain), tree.pruned(keep).map(chain));
    }
}
