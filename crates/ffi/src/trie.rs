//! The trie, with 64-bit values.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use topicroute::{TopicName, trie};

use crate::pointer::{Text, array, check_array, create, free, required, set};
use crate::status::{Status, TOPICROUTE_OK, call};

/// The topics whose matches overlap. More gain nothing.
const BATCH: usize = 16;

/// Filters, each with a set of 64-bit values. Any threads may use it at once.
pub struct Trie(trie::Trie<u64>);

/// One thread's way to match against a trie, with its own cache. Threads may take turns at it.
pub struct Matcher {
    matcher: trie::Matcher<u64>,
    values: Vec<u64>,
}

/// The value of each subscription that matches one topic, in no set order. A value comes once for each of
/// its filters that match. They last until the next call on their matcher.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matches {
    /// The matcher owns them.
    pub values: *const u64,
    /// How many there are.
    pub count: usize,
    /// TOPICROUTE_OK, unless this topic is not valid.
    pub status: Status,
}

impl Matches {
    const NONE: Self = Self { values: ptr::dangling(), count: 0, status: TOPICROUTE_OK };
}

/// Makes an empty trie.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_trie_new(trie: Option<&mut MaybeUninit<*mut Trie>>) -> Status {
    call(|| create(trie, "trie", || Ok(Trie(trie::Trie::new()))))
}

/// Its memory goes once its matchers have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_trie_free(trie: Option<Box<Trie>>) {
    free(trie);
}

/// Subscribes `value` to `filter`. The trie knows nothing of `$share`. `is_new` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_trie_insert(
    trie: Option<&Trie>,
    filter: Text,
    value: u64,
    is_new: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let filter = unsafe { filter.read("filter") }?.filter()?;
        set(is_new, required(trie, "trie")?.0.insert(filter, value).is_none());
        Ok(())
    })
}

/// Unsubscribes it. `was_there` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_trie_remove(
    trie: Option<&Trie>,
    filter: Text,
    value: u64,
    was_there: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let filter = unsafe { filter.read("filter") }?.filter()?;
        set(was_there, required(trie, "trie")?.0.remove(filter, &value).is_some());
        Ok(())
    })
}

/// Makes a matcher. It sees every change to the trie that ended before a match began.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_matcher_new(
    trie: Option<&Trie>,
    matcher: Option<&mut MaybeUninit<*mut Matcher>>,
) -> Status {
    let make = || Ok(Matcher { matcher: required(trie, "trie")?.0.matcher(), values: Vec::new() });
    call(|| create(matcher, "matcher", make))
}

/// Its matches go with it.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_matcher_free(matcher: Option<Box<Matcher>>) {
    free(matcher);
}

/// Matches one topic. It takes no lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_match(
    matcher: Option<&mut Matcher>,
    topic: Text,
    matches: Option<&mut MaybeUninit<Matches>>,
) -> Status {
    let Some(matches) = matches else { return call(|| required(None, "matches")) };
    let matches = matches.write(Matches::NONE);
    matches.status = call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let topic = unsafe { topic.read("topic") }?.topic()?;
        let (values, _) = required(matcher, "matcher")?.matcher.arranged_matches(topic, |_| true);
        (matches.values, matches.count) = (values.as_ptr(), values.len());
        Ok(())
    });
    matches.status
}

/// Matches `count` topics, and sets as many `matches`. Their cache misses overlap, and 16 are enough for the
/// whole gain. A topic that is not valid has its own status, and does not fail the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_match_batch(
    matcher: Option<&mut Matcher>,
    topics: *const Text,
    count: usize,
    matches: *mut Matches,
) -> Status {
    call(|| {
        let Matcher { matcher, values } = required(matcher, "matcher")?;
        let Some(()) = check_array(matches, count, "matches")? else { return Ok(()) };
        // SAFETY: The header asks for two separate arrays of `count` items, and this one is not null.
        let matches =
            unsafe { slice::from_raw_parts_mut(matches.cast::<MaybeUninit<Matches>>(), count) };
        matches.fill(MaybeUninit::new(Matches::NONE));
        // SAFETY: The same goes for the topics, and each of the matches has just been set.
        let (topics, matches) =
            unsafe { (array(topics, count, "topics")?, matches.assume_init_mut()) };
        values.clear();
        for (topics, matches) in topics.chunks(BATCH).zip(matches.chunks_mut(BATCH)) {
            let (mut names, mut places, mut valid) = ([None::<&TopicName>; BATCH], [0; BATCH], 0);
            for (place, topic) in topics.iter().enumerate() {
                // SAFETY: The header asks for texts that stay valid during the call.
                match unsafe { topic.read("topics") }.and_then(|topic| topic.topic()) {
                    Ok(name) => {
                        (names[valid], places[valid], valid) = (Some(name), place, valid + 1)
                    }
                    Err(error) => matches[place].status = error.report(),
                }
            }
            let Some(first) = names[0] else { continue };
            let mut ends = [0; BATCH];
            let mut start = values.len();
            matcher.for_each_match_in_batch(
                &names.map(|name| name.unwrap_or(first))[..valid],
                |index, value| {
                    values.push(value);
                    ends[index % BATCH] = values.len();
                },
            );
            for (place, end) in places.into_iter().zip(ends).filter(|&(_, end)| end > 0) {
                matches[place].count = end - std::mem::replace(&mut start, end);
            }
        }
        // Only now has the vector stopped moving.
        let mut next = values.as_ptr();
        for matches in matches {
            (matches.values, next) = (next, next.wrapping_add(matches.count));
        }
        Ok(())
    })
}
