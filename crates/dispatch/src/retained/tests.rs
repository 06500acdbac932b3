//! The index from filters to stored topics.

use topicroute_topic::{TopicFilter, TopicName};

use super::index::TopicIndex;
use crate::types::cursor::Cursor;

/// Every text of one to `depth` of these levels.
fn paths(levels: &[&str], depth: usize) -> Vec<String> {
    let mut all: Vec<String> = levels.iter().map(|level| level.to_string()).collect();
    let mut deepest = all.clone();
    for _ in 1..depth {
        deepest = deepest
            .iter()
            .flat_map(|path| levels.iter().map(move |l| format!("{path}/{l}")))
            .collect();
        all.extend(deepest.clone());
    }
    all
}

fn index_of<'a>(names: impl IntoIterator<Item = &'a TopicName>) -> TopicIndex<String> {
    let index = TopicIndex::new();
    names.into_iter().for_each(|name| assert!(index.insert(name, name.to_string()).is_none()));
    index
}

/// What the cursor finds, sorted, and in how many pages.
fn read(index: &TopicIndex<String>, mut cursor: Cursor, limit: usize) -> (Vec<String>, usize) {
    let (mut found, mut pages) = (Vec::new(), 0);
    while !cursor.is_finished() {
        let before = found.len();
        index.read_page(&mut cursor, limit, |value| found.push(value.clone()));
        assert!(found.len() - before <= limit);
        pages += 1;
    }
    found.sort();
    (found, pages)
}

fn cursor(filter: &str) -> Cursor {
    Cursor::new(TopicFilter::new(filter).unwrap())
}

#[test]
fn every_small_filter_finds_just_what_it_matches() {
    // Levels that sort on either side of `/`, of `$` and of each other's children.
    let mut texts = paths(&["", "a", "a\u{1}", "a!", "b", "$", "%", "ü"], 3);
    texts.sort();
    for keep_one_in in [1, 3, 17] {
        let names = texts.iter().step_by(keep_one_in).filter_map(|text| TopicName::new(text).ok());
        let index = index_of(names.clone());
        for text in paths(&["", "a", "b", "$", "+", "#"], 4) {
            let Ok(filter) = TopicFilter::new(&text) else { continue };
            let expected = names.clone().filter(|name| filter.matches(name));
            let expected: Vec<_> = expected.map(TopicName::to_string).collect();
            for limit in [1, 1000] {
                assert_eq!(read(&index, Cursor::new(filter), limit).0, expected, "{text}");
            }
        }
        assert_eq!(read(&index, Cursor::all(), 7).0.len(), names.count());
    }
}

#[test]
fn a_narrow_filter_skips_what_it_cannot_match() {
    let texts: Vec<_> = (0..30_000).map(|n| format!("site-{}/dev-{n}/state", n % 10)).collect();
    let index = index_of(texts.iter().map(|text| TopicName::new(text).unwrap()));
    for filter in ["site-7/dev-17/state", "+/dev-17/#", "site-7/dev-17/+"] {
        assert_eq!(read(&index, cursor(filter), 10), (vec![texts[17].clone()], 1), "{filter}");
    }
    for filter in ["+/+/other", "site-7/+/other/#", "+/+", "+/+/state/+"] {
        assert_eq!(read(&index, cursor(filter), 10), (vec![], 1), "{filter}");
    }
}

#[test]
fn a_long_and_fruitless_search_is_paged() {
    let texts = Vec::from_iter((0..30_000).map(|n| format!("{n}/{}", ["a/x", "x/b"][n % 2])));
    let index = index_of(texts.iter().map(|text| TopicName::new(text).unwrap()));
    let (found, pages) = read(&index, cursor("+/a/b"), 10);
    assert!(found.is_empty() && pages > 50, "{pages}");
}

#[test]
fn a_cursor_outlives_the_name_that_it_stopped_at() {
    let [a, b, c, d] = ["t/a", "t/b", "t/c", "t/d"].map(|text| TopicName::new(text).unwrap());
    let (index, mut first) = (index_of([b, d]), cursor("t/+"));
    index.read_page(&mut first, 1, |value| assert_eq!(value, "t/b"));
    assert_eq!(index.remove(b).as_deref(), Some("t/b"));
    [a, c].into_iter().for_each(|name| _ = index.insert(name, name.to_string()));
    assert_eq!(index.insert(d, d.to_string()).as_deref(), Some("t/d"));
    assert_eq!((index.get(a).as_deref(), index.get(b)), (Some("t/a"), None));
    assert_eq!(read(&index, cursor("t/+").after(first.last.as_deref()), 1).0, ["t/c", "t/d"]);
    assert_eq!(read(&index, first, 1).0, ["t/c", "t/d"]);
}
