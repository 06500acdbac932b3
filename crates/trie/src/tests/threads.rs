//! Real threads, with hashes as they come and with most of them colliding.

use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use super::{Sub, filter, name, sub};
use crate::Trie;
use crate::hash::Keys;
use crate::shapes::SLOTS;

const LONG: &str = "a-level-that-is-long-enough-to-be-interned";

/// With a table for every shape, for a few and for none. Each comes with a number of neighbours.
fn tries() -> [(Trie<Sub>, u32); 5] {
    let spread = |slots| (Trie::with(Keys::random(), slots), 1500);
    let colliding = |slots| (Trie::with(Keys::fixed(0xc000_0001), slots), 150);
    [spread(SLOTS), spread(3), spread(0), colliding(SLOTS), colliding(1)]
}

/// Sets the flag even when its thread panics, so that a failure is not a hang.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_standing_subscription_is_matched_once_while_its_neighbours_churn() {
    for (trie, neighbours) in tries() {
        let topic = format!("site/{LONG}/pump/rpm");
        let standing = [&topic, "site/+/pump/#", "+/+/+/rpm", "#", &format!("site/{LONG}/#")];
        for (id, text) in (0..).zip(standing) {
            trie.insert(filter(text), sub(id));
        }
        let before = trie.stats();
        let expected: Vec<u32> = (0..standing.len() as u32).collect();
        let expect_standing = |mut ids: Vec<u32>| {
            ids.retain(|&id| id < 100);
            ids.sort();
            assert_eq!(ids, expected);
        };

        let churn = |first: u32| {
            let neighbour = |id: u32| match id % 4 {
                0 => standing[id as usize / 4 % standing.len()].to_owned(),
                1 => format!("site/{id}/pump/rpm"),
                2 => format!("site/{LONG}/{id}/#"),
                _ => format!("+/{LONG}/+/{id}/{LONG}{}", id % 8),
            };
            for version in 0..12 {
                for id in first..first + neighbours {
                    assert!(trie.insert(filter(&neighbour(id)), sub(id)).is_none());
                    let at = id as usize % standing.len();
                    let replacement = Sub { id: at as u32, version };
                    assert!(trie.insert(filter(standing[at]), replacement).is_some());
                }
                for id in first..first + neighbours {
                    assert!(trie.remove(filter(&neighbour(id)), &sub(id)).is_some());
                }
                trie.reclaim();
            }
        };

        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _done = Done(&done);
                thread::scope(|writers| {
                    writers.spawn(|| churn(100));
                    churn(100_000);
                });
            });
            let mut matcher = trie.matcher();
            for round in 0.. {
                let mut ids = Vec::new();
                match round % 64 {
                    0 => trie.for_each(|_, value| ids.push(value.id)),
                    1..20 => trie.for_each_match(name(&topic), |value| ids.push(value.id)),
                    20..40 => matcher.for_each_match(name(&topic), |value| ids.push(value.id)),
                    _ => matcher.for_each_match_in_batch(&[name(&topic)], |_, v| ids.push(v.id)),
                }
                expect_standing(ids);
                if round >= 64 && done.load(SeqCst) {
                    break;
                }
            }
        });
        let after = trie.stats();
        assert_eq!((after.nodes, after.interned_levels), (before.nodes, before.interned_levels));
    }
}

#[test]
fn two_subscribers_to_a_new_filter_both_stay_while_its_sibling_leaves() {
    for (trie, _) in tries() {
        let (new, sibling) = (filter("plant/+/line/new"), filter("plant/+/line/old"));
        let barrier = Barrier::new(3);
        for _ in 0..400 {
            trie.insert(sibling, sub(3));
            thread::scope(|scope| {
                for id in [1, 2] {
                    let (trie, barrier) = (&trie, &barrier);
                    scope.spawn(move || (barrier.wait(), trie.insert(new, sub(id))));
                }
                barrier.wait();
                trie.remove(sibling, &sub(3));
            });
            let mut sum = 0;
            trie.for_each_match(name("plant/hall/line/new"), |value| sum += value.id);
            assert_eq!(sum, 3);
            assert!(trie.remove(new, &sub(1)).and(trie.remove(new, &sub(2))).is_some());
            assert_eq!(trie.stats().nodes, 0);
        }
    }
}

#[test]
fn two_writers_make_and_prune_the_same_branches() {
    let trie = Trie::with(Keys::random(), 0);
    // These split the leaves' table, so that the writers seldom wait for each other's lock.
    (0..200).for_each(|id| _ = trie.insert(filter(&id.to_string()), sub(id)));
    thread::scope(|scope| {
        for (id, text) in [(1, "a/b/c/d/+/f/+"), (2, "a/b/c/d/e/+/g/#")] {
            let trie = &trie;
            scope.spawn(move || {
                for _ in 0..30_000 {
                    assert!(trie.insert(filter(text), sub(id)).is_none());
                    let mut seen = 0;
                    trie.for_each_match(name("a/b/c/d/e/f/g"), |it| seen += u32::from(it.id == id));
                    assert_eq!(seen, 1);
                    assert!(trie.remove(filter(text), &sub(id)).is_some());
                }
            });
        }
    });
    (0..200).for_each(|id| _ = trie.remove(filter(&id.to_string()), &sub(id)));
    assert!(trie.index.admits_nothing());
}

#[test]
fn a_filter_that_moves_between_a_table_and_the_tree_is_never_met_twice() {
    let trie = Trie::with(Keys::random(), 1);
    let (mover, rival, done) = (filter("a/+/c/#"), filter("+/b/c"), AtomicBool::new(false));
    trie.insert(filter(&["+"; 40].join("/")), sub(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _done = Done(&done);
            for _ in 0..10_000 {
                // Whichever comes first takes the one slot.
                for order in [[(mover, 1), (rival, 2)], [(rival, 2), (mover, 1)]] {
                    order.iter().for_each(|&(it, id)| assert!(trie.insert(it, sub(id)).is_none()));
                    order.iter().for_each(|&(it, id)| assert!(trie.remove(it, &sub(id)).is_some()));
                }
            }
        });
        while !done.load(SeqCst) {
            let mut seen = [0; 3];
            trie.for_each_match(name("a/b/c"), |value| {
                seen[value.id as usize] += 1;
                // Gives the writer time between the tables and the tree.
                (0..100).for_each(|_| std::hint::spin_loop());
            });
            assert!(matches!(seen, [0, 0..=1, 0..=1]), "{seen:?}");
        }
    });
}

#[test]
fn a_cache_never_gives_what_was_replaced_before_the_match_began() {
    let trie = Trie::new();
    let (finished, done) = (AtomicU32::new(0), AtomicBool::new(false));
    trie.insert(filter("feed/+"), sub(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _done = Done(&done);
            for version in 1..=20_000 {
                trie.insert(filter("feed/+"), Sub { id: 0, version });
                finished.store(version, SeqCst);
                // Leaves the reader time for hits, without which its cache would step aside.
                (0..50).for_each(|_| std::hint::spin_loop());
            }
        });
        let mut matcher = trie.matcher();
        while !done.load(SeqCst) || matcher.cache_stats().hits == 0 {
            let (oldest, mut seen) = (finished.load(SeqCst), Vec::new());
            matcher.for_each_match(name("feed/ab"), |value| seen.push(value.version));
            assert!(matches!(seen[..], [version] if version >= oldest), "{seen:?} after {oldest}");
        }
    });
}
