//! The real code under loom, with one stripe, two slots in a bucket and an epoch that never ends.
//!
//! Run with `RUSTFLAGS="--cfg loom" cargo test --release -p topicroute-trie --lib`.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread::{self, JoinHandle};

use super::{Sub, filter, name, sub};
use crate::Trie;
use crate::level::Keys;

/// Every level hashes alike, so that siblings compete for the same slots.
const COLLIDING: u64 = 0;

struct Race(Arc<Trie<Sub>>);

/// Explores every schedule with up to three preemptions, starting from these subscriptions.
fn model(hash_mask: u64, standing: &'static [(&str, u32)], run: fn(&Race)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.max_branches = 100_000;
    builder.check(move || {
        // Loom's first thread has a stack too small for a walk.
        let main = spawn(move || {
            let race = Race(Arc::new(Trie::with_keys(Keys::fixed(hash_mask))));
            for &(text, id) in standing {
                race.0.insert(filter(text), sub(id));
            }
            run(&race);
        });
        main.join().unwrap();
        crate::sync::end_epoch();
    });
}

fn spawn(run: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap()
}

impl Race {
    fn meanwhile(&self, write: impl FnOnce(&Trie<Sub>) + Send + 'static) -> JoinHandle<()> {
        let trie = Arc::clone(&self.0);
        spawn(move || write(&trie))
    }

    fn ids(&self, topic: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.0.for_each_match(name(topic), |value| ids.push(value.id));
        ids.sort();
        ids
    }
}

#[test]
fn insert_against_prune() {
    model(u64::MAX, &[("a/+/c/old", 1)], |race| {
        let pruner =
            race.meanwhile(|trie| assert!(trie.remove(filter("a/+/c/old"), &sub(1)).is_some()));
        race.0.insert(filter("a/+/c/new"), sub(2));
        assert_eq!(race.ids("a/b/c/new"), [2]);
        pruner.join().unwrap();
        assert_eq!((race.ids("a/b/c/new"), race.0.stats().nodes), (vec![2], 3));
    });
}

#[test]
fn two_writers_create_one_filter() {
    model(u64::MAX, &[], |race| {
        let other = race.meanwhile(|trie| assert!(trie.insert(filter("+/b/c"), sub(1)).is_none()));
        race.0.insert(filter("+/b/c"), sub(2));
        assert!(race.ids("a/b/c").contains(&2));
        other.join().unwrap();
        assert_eq!((race.ids("a/b/c"), race.0.stats().nodes), (vec![1, 2], 2));
    });
}

#[test]
fn a_long_level_is_taken_while_its_last_user_leaves() {
    model(u64::MAX, &[("a/longer-than-a-symbol/#", 1)], |race| {
        let leaver =
            race.meanwhile(|trie| _ = trie.remove(filter("a/longer-than-a-symbol/#"), &sub(1)));
        race.0.insert(filter("b/longer-than-a-symbol/#"), sub(2));
        leaver.join().unwrap();
        assert_eq!(race.ids("b/longer-than-a-symbol"), [2]);
        assert_eq!(race.0.stats().interned_levels, 1);
    });
}

#[test]
fn a_write_and_a_read_during_a_table_copy() {
    // The table is full, so whichever insert comes first copies it.
    model(u64::MAX, &[("a/1", 1)], |race| {
        let other = race.meanwhile(|trie| _ = trie.insert(filter("a/2"), sub(2)));
        assert_eq!(race.ids("a/1"), [1]);
        race.0.insert(filter("a/3"), sub(3));
        other.join().unwrap();
        assert_eq!(["a/1", "a/2", "a/3"].map(|topic| race.ids(topic)), [[1], [2], [3]]);
    });
}

#[test]
fn a_leaf_changes_form_under_a_reader() {
    model(u64::MAX, &[("a/b", 1)], |race| {
        let writer = race.meanwhile(|trie| {
            // Copied twice as it grows, and then appended to.
            (2..=4).for_each(|id| _ = trie.insert(filter("a/b"), sub(id)));
        });
        let ids = race.ids("a/b");
        assert!(!ids.is_empty() && [1, 2, 3, 4].starts_with(&ids), "{ids:?}");
        writer.join().unwrap();
    });
}

#[test]
fn a_replacement_is_seen_once() {
    // There is room for one more entry, so the first replacement appends and the second copies.
    model(u64::MAX, &[("a/b", 1), ("a/b", 2), ("a/b", 3)], |race| {
        let writer = race.meanwhile(|trie| {
            (1..=2).for_each(|version| _ = trie.insert(filter("a/b"), Sub { id: 2, version }));
        });
        assert_eq!(race.ids("a/b"), [1, 2, 3]);
        writer.join().unwrap();
        assert_eq!(race.0.remove(filter("a/b"), &sub(2)).unwrap().version, 2);
    });
}

#[test]
fn a_slot_is_reused_under_a_reader() {
    // The third leaf has overflowed the bucket that the first leaves and the fourth takes.
    model(COLLIDING, &[("+/1", 1), ("+/2", 2), ("+/3", 3)], |race| {
        let writer = race.meanwhile(|trie| {
            trie.remove(filter("+/1"), &sub(1));
            trie.insert(filter("+/4"), sub(4));
        });
        assert!(matches!(race.ids("a/1")[..], [] | [1]));
        assert_eq!(race.ids("a/3"), [3]);
        writer.join().unwrap();
    });
}

#[test]
fn a_removal_moves_a_standing_subscriber() {
    // The second removal compacts the leaf, which moves the third value to the front.
    model(u64::MAX, &[("a/b", 1), ("a/b", 2), ("a/b", 3)], |race| {
        let writer =
            race.meanwhile(|trie| (1..=2).for_each(|id| _ = trie.remove(filter("a/b"), &sub(id))));
        assert_eq!(race.ids("a/b").iter().filter(|&&id| id == 3).count(), 1);
        writer.join().unwrap();
    });
}

/// Fills a cache during `write`, and expects `after` from each match that starts once it is over.
fn expect_fresh_cache(race: &Race, write: fn(&Trie<Sub>), after: &[u32]) {
    let over = Arc::new(AtomicBool::new(false));
    let signal = Arc::clone(&over);
    let writer = race.meanwhile(move |trie| {
        write(trie);
        signal.store(true, Ordering::Release);
    });
    let mut matcher = race.0.matcher_with_cache(1024);
    let mut check = || {
        let (is_over, mut ids) = (over.load(Ordering::Acquire), Vec::new());
        matcher.for_each_match(name("a/b"), |value| ids.push(value.id));
        assert!(!is_over || ids == after, "{ids:?}");
    };
    check();
    writer.join().unwrap();
    check();
}

#[test]
fn an_insert_invalidates_a_cache_that_is_being_filled() {
    model(u64::MAX, &[], |race| {
        expect_fresh_cache(race, |trie| _ = trie.insert(filter("a/+"), sub(1)), &[1]);
    });
}

#[test]
fn a_literal_invalidates_a_cache_that_is_being_filled() {
    model(u64::MAX, &[], |race| {
        expect_fresh_cache(race, |trie| _ = trie.insert(filter("a/b"), sub(1)), &[1]);
    });
}

#[test]
fn a_removal_invalidates_a_cache_that_is_being_filled() {
    model(u64::MAX, &[("+/b", 1)], |race| {
        expect_fresh_cache(race, |trie| _ = trie.remove(filter("+/b"), &sub(1)), &[]);
    });
}

#[test]
fn the_loser_of_two_removals_leaves_no_stale_cache() {
    model(u64::MAX, &[("a/+/c", 1)], |race| {
        let mut matcher = race.0.matcher_with_cache(1024);
        matcher.for_each_match(name("a/b/c"), |_| ());
        let other = race.meanwhile(|trie| _ = trie.remove(filter("a/+/c"), &sub(1)));
        race.0.remove(filter("a/+/c"), &sub(1));
        matcher.for_each_match(name("a/b/c"), |value| panic!("{value:?} was removed"));
        other.join().unwrap();
    });
}
