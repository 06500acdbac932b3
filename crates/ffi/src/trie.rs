//! The trie, with 64-bit values.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use topicroute::{TopicName, trie};

use crate::pointer::{Text, array, check_array, create, free, required, set};
use crate::status::{Error, Status, TOPICROUTE_OK, call};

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
        // SAFETY: The same goes for the topics.
        let topics = unsafe { array(topics, count, "topics") }
            .inspect_err(|_| matches.fill(MaybeUninit::new(Matches::NONE)))?;
        values.clear();
        let room = values.capacity();
        for (topics, matches) in topics.chunks(BATCH).zip(matches.chunks_mut(BATCH)) {
            // SAFETY: The header asks for texts that stay valid during the call.
            unsafe { match_together(matcher, topics, values, matches) };
        }
        if values.capacity() != room {
            let mut next = values.as_ptr();
            // SAFETY: Each has just been set.
            for matches in unsafe { matches.assume_init_mut() } {
                (matches.values, next) = (next, next.wrapping_add(matches.count));
            }
        }
        Ok(())
    })
}

/// Adds the values of up to [`BATCH`] topics to `values`, and sets their `matches`. Those hold unless
/// `values` has grown.
///
/// # Safety
///
/// As for [`Text::read`].
#[inline]
unsafe fn match_together(
    matcher: &mut trie::Matcher<u64>,
    topics: &[Text],
    values: &mut Vec<u64>,
    matches: &mut [MaybeUninit<Matches>],
) {
    let mut names = [MaybeUninit::<&TopicName>::uninit(); BATCH];
    for (topic, name) in topics.iter().zip(&mut names) {
        // SAFETY: The caller vouches for it.
        match unsafe { topic.read("topics") }.and_then(|topic| topic.topic()) {
            Ok(topic) => _ = name.write(topic),
            // SAFETY: The same.
            Err(error) => return unsafe { match_apart(error, matcher, topics, values, matches) },
        }
    }
    // SAFETY: One has been written for each topic.
    let names = unsafe { names[..topics.len()].assume_init_ref() };
    let first = values.as_ptr();
    matcher.collect_batch(names, values, |index, place| {
        let (values, count) = (first.wrapping_add(place.start), place.len());
        matches[index].write(Matches { values, count, status: TOPICROUTE_OK });
    });
}

/// [`match_together`] for topics of which one has this error. It has the same conditions.
#[cold]
unsafe fn match_apart(
    error: Error,
    matcher: &mut trie::Matcher<u64>,
    topics: &[Text],
    values: &mut Vec<u64>,
    matches: &mut [MaybeUninit<Matches>],
) {
    if let [only] = matches {
        only.write(Matches { status: error.report(), ..Matches::NONE });
        return;
    }
    for (topic, matches) in topics.chunks(1).zip(matches.chunks_mut(1)) {
        // SAFETY: The caller vouches for it.
        unsafe { match_together(matcher, topic, values, matches) };
    }
}
