//! What C cannot bring about. `tests/interface.c` has the rest.

use std::ffi::CStr;

use crate::router::NoPayload;
use crate::status::call;
use crate::*;

#[test]
fn a_panic_becomes_a_status_with_its_message() {
    assert_eq!(call(|| panic!("a\0b {}", 1 + 1)), TOPICROUTE_INTERNAL_ERROR);
    // SAFETY: It ends with a NUL, and no call comes between.
    let message = unsafe { CStr::from_ptr(topicroute_error_message()) };
    assert_eq!((message, topicroute_error_reason_code()), (c"topicroute has a bug: a\\0b 2", 0x83));
}

#[test]
fn handles_are_as_thread_safe_as_the_header_says() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(Trie, Router, Session)>();
    sent::<(Matcher, topicroute::Publisher<NoPayload>)>();
}
