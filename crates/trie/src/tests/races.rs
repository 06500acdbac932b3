//! The real code under loom, with two nodes in a bucket, two buckets in a segment, and an epoch that
//! never ends.
//!
//! `.ci/run` runs them, and `scripts/plant_bugs.py` shows that each can fail.

use std::sync::{Arc, Mutex};

use loom::thread::{self, JoinHandle};

use super::{Sub, filter, name, sub};
use crate::hash::Keys;
use crate::{Matcher, Trie};

/// The bits that hashes keep, and the slots for shapes.
type Setting = (u32, usize);

const TABLES: Setting = (u32::MAX, 2);
const ONE_TABLE: Setting = (u32::MAX, 1);
const TREE: Setting = (u32::MAX, 0);
/// Every level hashes alike, so that filters compete for the same places in a bucket.
const COLLIDING: Setting = (0, 2);

struct World {
    trie: Trie<Sub>,
    /// Only one side of a race uses it, so loom need not see this lock.
    matcher: Mutex<Matcher<Sub>>,
}

impl World {
    fn add(&self, text: &str, id: u32) {
        assert!(self.trie.insert(filter(text), sub(id)).is_none());
    }

    fn remove(&self, text: &str, id: u32) -> Option<Sub> {
        self.trie.remove(filter(text), &sub(id))
    }

    fn ids(&self, topic: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.trie.for_each_match(name(topic), |value| ids.push(value.id));
        ids.sort();
        ids
    }

    fn cached_ids(&self, topic: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.matcher.lock().unwrap().for_each_match(name(topic), |value| ids.push(value.id));
        ids
    }
}

type Step = fn(&World);

/// Explores the schedules of the two `sides` with up to three preemptions.
fn race((hash_mask, slots): Setting, before: Step, sides: [Step; 2], after: Step) {
    // Loom remembers only the last access to an atomic, so a writer's load hides an earlier
    // reader's from it. Letting each side go first brings out the schedules that this would lose.
    for [first, second] in [sides, [sides[1], sides[0]]] {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.max_branches = 100_000;
        builder.check(move || {
            let run = move || {
                let trie = Trie::with(Keys::fixed(hash_mask), slots);
                let world = Arc::new(World { matcher: trie.matcher_with_cache(2048).into(), trie });
                before(&world);
                let shared = Arc::clone(&world);
                let other = spawn(move || second(&shared));
                first(&world);
                other.join().unwrap();
                after(&world);
            };
            spawn(run).join().unwrap();
            crate::sync::end_epoch();
        });
    }
}

/// Loom's usual stack is too small for a walk.
fn spawn(run: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().stack_size(1 << 16).spawn(run).unwrap()
}

fn nothing(_: &World) {}

/// A leaf with room for one more entry.
fn three_on_one_filter(world: &World) {
    (1..=3).for_each(|id| world.add("a/+", id));
}

#[test]
fn insert_against_prune() {
    let insert: Step = |world| {
        world.add("a/+/c/new", 2);
        assert_eq!(world.ids("a/b/c/new"), [2]);
    };
    race(
        TREE,
        |world| world.add("a/+/c/old", 1),
        [insert, |world| assert!(world.remove("a/+/c/old", 1).is_some())],
        |world| assert_eq!((world.ids("a/b/c/new"), world.trie.stats().nodes), (vec![2], 2)),
    );
}

#[test]
fn two_writers_create_one_filter() {
    for setting in [TREE, TABLES] {
        let insert: Step = |world| {
            world.add("+/b/c", 2);
            assert!(world.ids("a/b/c").contains(&2));
        };
        race(setting, nothing, [insert, |world| world.add("+/b/c", 1)], |world| {
            assert_eq!((world.ids("a/b/c"), world.trie.stats().filters), (vec![1, 2], 1));
        });
    }
}

#[test]
fn a_new_shape_is_whole_before_a_second_writer_finds_it() {
    let insert: Step = |world| {
        world.add("+/b/#", 2);
        assert_eq!(world.ids("a/b"), [2]);
    };
    race(TABLES, nothing, [insert, |world| world.add("+/c/#", 1)], nothing);
}

#[test]
fn insert_against_the_eviction_of_its_shape() {
    let leave_idle: Step = |world| {
        world.add("a/+", 1);
        world.remove("a/+", 1);
    };
    race(
        ONE_TABLE,
        leave_idle,
        [|world| world.add("a/+", 1), |world| world.add("+/b", 2)],
        |world| {
            assert_eq!(world.ids("a/b"), [1, 2]);
        },
    );
}

#[test]
fn a_filter_is_added_while_its_shape_gets_a_table() {
    let free_and_take: Step = |world| {
        world.remove("x", 9);
        world.add("a/+", 2);
    };
    race(
        ONE_TABLE,
        |world| world.add("x", 9),
        [|world| world.add("a/+", 1), free_and_take],
        |world| {
            assert_eq!((world.ids("a/b"), world.trie.stats().filters), (vec![1, 2], 1));
        },
    );
}

#[test]
fn a_class_stays_while_another_thread_counts_it() {
    race(
        TABLES,
        |world| world.add("a/old/#", 1),
        [|world| _ = world.remove("a/old/#", 1), |world| world.add("a/new/#", 2)],
        |world| assert_eq!(world.ids("a/new"), [2]),
    );
}

fn meets_one_at_most(world: &World) {
    assert!(world.ids("a/b").iter().filter(|&&id| id == 1).count() <= 1);
}

#[test]
fn a_filter_that_moves_to_the_tree_is_met_once() {
    let fill: Step = |world| {
        world.add("a/+", 1);
        world.add("#", 8);
    };
    let lose_the_slot: Step = |world| {
        world.remove("a/+", 1);
        world.add("x", 9);
        world.add("a/+", 1);
    };
    race(ONE_TABLE, fill, [meets_one_at_most, lose_the_slot], nothing);
}

#[test]
fn a_filter_that_moves_to_a_table_is_met_once() {
    let fill: Step = |world| {
        world.add("x", 9);
        world.add("a/+", 1);
        world.remove("x", 9);
        world.add("z/+", 7);
    };
    let come_back: Step = |world| {
        world.remove("a/+", 1);
        world.add("a/+", 1);
    };
    // Every level is of one class, so the sieve lets the name through before the filter is there.
    race((0, 1), fill, [meets_one_at_most, come_back], nothing);
}

#[test]
fn a_slot_changes_hands_under_a_reader() {
    let replace_the_shape: Step = |world| {
        world.remove("a/#", 1);
        world.add("a/+/+", 2);
    };
    let read: Step = |world| assert!(!world.ids("a/b").contains(&2));
    race(ONE_TABLE, |world| world.add("a/#", 1), [read, replace_the_shape], read);
}

#[test]
fn a_long_level_is_taken_while_its_last_user_leaves() {
    const OLD: &str = "a/forty-bytes-and-so-stored-apart--------1/#";
    const NEW: &str = "forty-bytes-and-so-stored-apart--------1/+";
    race(
        TABLES,
        |world| world.add(OLD, 1),
        [|world| world.add(NEW, 2), |world| _ = world.remove(OLD, 1)],
        |world| {
            assert_eq!(world.ids(&NEW.replace('+', "b")), [2]);
            assert_eq!(world.trie.stats().interned_levels, 1);
        },
    );
}

#[test]
fn a_read_and_a_write_during_a_resize() {
    // The segment is full, so whichever insert comes first copies it, and the second splits it.
    let read_and_write: Step = |world| {
        assert_eq!(world.ids("a/1"), [1]);
        world.add("a/3", 3);
    };
    race(
        TABLES,
        |world| world.add("a/1", 1),
        [read_and_write, |world| world.add("a/2", 2)],
        |world| assert_eq!(["a/1", "a/2", "a/3"].map(|topic| world.ids(topic)), [[1], [2], [3]]),
    );
}

#[test]
fn a_read_and_a_write_during_a_merge() {
    // The first three split the segment, and leave `a/1` and `a/3` in different halves.
    let fill: Step = |world| {
        (1..=3).for_each(|id| world.add(&format!("a/{id}"), id));
        world.remove("a/2", 2);
    };
    let read_and_write: Step = |world| {
        assert_eq!(world.ids("a/3"), [3]);
        world.add("a/4", 4);
    };
    race(TABLES, fill, [read_and_write, |world| _ = world.remove("a/1", 1)], |world| {
        assert_eq!(
            (["a/3", "a/4"].map(|topic| world.ids(topic)).concat(), world.trie.stats().filters),
            (vec![3, 4], 2)
        );
    });
}

#[test]
fn a_leaf_changes_form_under_a_reader() {
    let read: Step = |world| {
        let ids = world.ids("a/b");
        assert!(!ids.is_empty() && [1, 2, 3, 4].starts_with(&ids), "{ids:?}");
    };
    // Copied twice as it grows, and then appended to.
    let grow: Step = |world| (2..=4).for_each(|id| world.add("a/b", id));
    race(TABLES, |world| world.add("a/b", 1), [read, grow], read);
}

#[test]
fn a_replacement_is_seen_once() {
    // The first replacement appends, and the second copies.
    let replace: Step = |world| {
        (1..=2).for_each(|version| _ = world.trie.insert(filter("a/+"), Sub { id: 2, version }));
    };
    race(
        TABLES,
        three_on_one_filter,
        [|world| assert_eq!(world.ids("a/b"), [1, 2, 3]), replace],
        |world| assert_eq!(world.remove("a/+", 2).unwrap().version, 2),
    );
}

#[test]
fn a_bucket_is_reused_under_a_reader() {
    // The third leaf has overflowed the bucket that the first leaves and the fourth takes.
    let fill: Step = |world| (1..=3).for_each(|id| world.add(&format!("+/{id}"), id));
    let reuse: Step = |world| {
        world.remove("+/1", 1);
        world.add("+/4", 4);
    };
    let read: Step = |world| {
        assert!(matches!(world.ids("a/1")[..], [] | [1]));
        assert_eq!(world.ids("a/3"), [3]);
    };
    race(COLLIDING, fill, [read, reuse], read);
}

#[test]
fn a_removal_moves_a_standing_subscriber() {
    // The second removal compacts the leaf of eight, which moves the last value forward.
    let fill: Step = |world| {
        (1..=5).for_each(|id| world.add("a/+", id));
        world.remove("a/+", 1);
    };
    race(
        TABLES,
        fill,
        [
            |world| assert_eq!(world.ids("a/b").iter().filter(|&&id| id == 5).count(), 1),
            |world| (2..=3).for_each(|id| _ = world.remove("a/+", id)),
        ],
        |world| assert_eq!(world.ids("a/b"), [4, 5]),
    );
}

fn fill_cache(world: &World) {
    world.cached_ids("a/b");
}

#[test]
fn an_insert_invalidates_a_cache_that_is_being_filled() {
    let inserts: [Step; 2] = [|world| world.add("a/+", 1), |world| world.add("a/b", 1)];
    for insert in inserts {
        race(TABLES, nothing, [fill_cache, insert], |world| {
            assert_eq!(world.cached_ids("a/b"), [1]);
        });
    }
}

#[test]
fn a_removal_invalidates_a_cache_that_is_being_filled() {
    race(
        TABLES,
        |world| world.add("+/b", 1),
        [fill_cache, |world| _ = world.remove("+/b", 1)],
        |world| assert_eq!(world.cached_ids("a/b"), []),
    );
}

#[test]
fn an_insert_is_counted_while_the_counters_are_replaced() {
    let grow_and_fill: Step = |world| {
        world.trie.index.counters.watch(4);
        fill_cache(world);
    };
    let warm: Step = |world| {
        world.add("a/+", 1);
        world.trie.index.counters.watch(2);
    };
    race(TABLES, warm, [grow_and_fill, |world| world.add("a/+", 2)], |world| {
        assert_eq!(world.cached_ids("a/b"), [1, 2]);
    });
}

#[test]
fn the_loser_of_two_removals_leaves_no_stale_cache() {
    let warm: Step = |world| {
        world.add("a/+/#", 1);
        fill_cache(world);
    };
    let remove_and_read: Step = |world| {
        world.remove("a/+/#", 1);
        assert_eq!(world.cached_ids("a/b"), []);
    };
    for setting in [TABLES, TREE] {
        race(setting, warm, [remove_and_read, |world| _ = world.remove("a/+/#", 1)], nothing);
    }
}
