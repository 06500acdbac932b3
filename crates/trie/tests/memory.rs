//! What the allocator sees. There is one test, since the counts are for the whole process.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use topicroute_topic::{TopicFilter, TopicName, TopicNameBuf};
use topicroute_trie::Trie;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn held(region: &Region<System>) -> isize {
    region.change().bytes_allocated as isize - region.change().bytes_deallocated as isize
}

#[test]
fn matches_allocate_nothing_and_removals_give_everything_back() {
    let text =
        |id: u64| format!("inbox/a-level-too-long-for-a-symbol-or-literal-{id}/{}/reply", id % 7);
    let names: Vec<TopicNameBuf> = (0..20_000).map(|id| text(id).parse().unwrap()).collect();
    let settle = |trie: &Trie<u64>| (0..200).for_each(|_| trie.reclaim());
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
            let name = TopicName::new(name.as_str()).unwrap();
            trie.for_each_match(name, |_| found += 1);
            matcher.for_each_match(name, |_| found += 1);
        }
        matcher.for_each_match_in_batch(&names, |_, _| found += 1);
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
