//! What the allocator sees. There is one test, since the counts are for the whole process.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use topicroute_topic::{TopicFilter, TopicName};
use topicroute_trie::Trie;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn held(region: &Region<System>) -> isize {
    region.change().bytes_allocated as isize - region.change().bytes_deallocated as isize
}

/// Each type of visitor would compile the match again.
type Visitor<'a> = &'a mut dyn FnMut(u64);
type BatchVisitor<'a> = &'a mut dyn FnMut(usize, u64);

fn settle(trie: &Trie<u64>) {
    (0..200).for_each(|_| trie.reclaim());
}

#[test]
fn memory_follows_use() {
    // Another crate's pin in crossbeam's default collector must not hold our memory.
    let _foreign_pin = crossbeam_epoch::pin();
    a_small_trie_takes_a_few_kib();
    matches_allocate_nothing_and_removals_give_everything_back();
    a_batch_among_many_shapes_allocates_nothing();
}

fn a_small_trie_takes_a_few_kib() {
    settle(&Trie::new());
    let region = Region::new(ALLOCATOR);
    let trie = Trie::new();
    assert!(held(&region) < 5 << 10, "an empty one takes {}", held(&region));

    trie.insert(TopicFilter::new("eu/plant-7/dev-31/cmd/#").unwrap(), 1);
    let mut matcher = trie.matcher();
    (0..100).for_each(|_| {
        matcher.for_each_match(
            TopicName::new("eu/plant-7/dev-31/cmd/ping").unwrap(),
            &mut drop as Visitor,
        )
    });
    assert_eq!(matcher.cache_stats().hits, 99);
    assert!(held(&region) < 20 << 10, "with a filter and a cache, it takes {}", held(&region));
}

fn a_batch_among_many_shapes_allocates_nothing() {
    let trie = Trie::new();
    let mix = |mix: u64| {
        Vec::from_iter((0..5).map(|bit| if mix >> bit & 1 == 1 { "+" } else { "a" })).join("/")
    };
    (0..32).for_each(|id| _ = trie.insert(TopicFilter::new(&mix(id)).unwrap(), id));
    let names = ["a/a/b/b/b"; 64].map(|text| TopicName::new(text).unwrap());
    let (mut matcher, mut found) = (trie.matcher_with_cache(0), 0);
    matcher.for_each_match_in_batch(&names, &mut (|_, _| ()) as BatchVisitor);
    let matching = Region::new(ALLOCATOR);
    matcher.for_each_match_in_batch(&names, &mut (|_, _| found += 1) as BatchVisitor);
    assert_eq!(
        (found, matching.change().allocations, matching.change().reallocations),
        (4 * 64, 0, 0)
    );
}

fn matches_allocate_nothing_and_removals_give_everything_back() {
    let text =
        |id: u64| format!("inbox/a-level-too-long-for-a-symbol-or-literal-{id}/{}/reply", id % 7);
    let texts = Vec::from_iter((0..20_000).map(text));
    let names = Vec::from_iter(texts.iter().map(|text| TopicName::new(text).unwrap()));

    let whole = Region::new(ALLOCATOR);
    let trie = Trie::new();
    for id in 0..20_000 {
        trie.insert(TopicFilter::new(&text(id)).unwrap(), id);
    }
    settle(&trie);
    assert!(held(&whole).abs_diff(trie.stats().bytes as isize) < 16 << 10, "stats count the bytes");

    let mut matcher = trie.matcher();
    let mut pass = || {
        let mut found = 0;
        for name in &names {
            // The check of a name allocates nothing either.
            let name = TopicName::new(name.as_str()).unwrap();
            trie.for_each_match(name, &mut (|_| found += 1) as Visitor);
            matcher.for_each_match(name, &mut (|_| found += 1) as Visitor);
        }
        matcher.for_each_match_in_batch(&names, &mut (|_, _| found += 1) as BatchVisitor);
        assert_eq!(found, 3 * names.len());
    };
    pass();
    let matching = Region::new(ALLOCATOR);
    pass();
    assert_eq!((matching.change().allocations, matching.change().reallocations), (0, 0));

    drop(matcher);
    for id in 0..10_000 {
        trie.remove(TopicFilter::new(&text(id)).unwrap(), &id);
    }
    settle(&trie);
    assert!(held(&whole).abs_diff(trie.stats().bytes as isize) < 16 << 10, "removal frees");
    drop(trie);
    assert!(held(&whole) < 16 << 10, "dropping frees");
}
