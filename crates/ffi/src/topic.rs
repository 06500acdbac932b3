//! Names and filters on their own.

use std::mem::MaybeUninit;

use crate::pointer::{Text, required};
use crate::status::{Status, call};

/// Checks a PUBLISH's topic name: up to 65,535 bytes of UTF-8 in up to 128 levels, with no wildcard or NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_check_topic(topic: Text) -> Status {
    // SAFETY: The header asks for texts that stay valid during the call.
    call(|| unsafe { topic.read("topic") }?.topic().map(drop))
}

/// Checks a SUBSCRIBE's topic filter, which may be `$share/NAME/FILTER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_check_filter(filter: Text) -> Status {
    // SAFETY: The header asks for texts that stay valid during the call.
    call(|| unsafe { filter.read("filter") }?.subscription().map(drop))
}

/// Says whether one filter matches one topic. Of `$share/NAME/FILTER` it takes the FILTER.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_filter_matches(
    filter: Text,
    topic: Text,
    matches: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        let matches = required(matches, "matches")?.write(false);
        // SAFETY: The header asks for texts that stay valid during the call.
        let (filter, topic) = unsafe { (filter.read("filter")?, topic.read("topic")?) };
        *matches = filter.subscription()?.filter().matches(topic.topic()?);
        Ok(())
    })
}
