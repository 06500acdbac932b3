//! From the caller's pointers to references. Each `name` is the parameter's, for an error's message.

use std::ffi::c_char;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use topicroute::{SubscriptionFilter, TopicFilter, TopicName};

use crate::status::{Error, TOPICROUTE_BAD_TEXT, call};

/// Bytes that need no NUL at their end. `data` may be null if `length` is 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text {
    /// The first byte.
    pub data: *const c_char,
    /// How many there are.
    pub length: usize,
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self { data: text.as_ptr().cast(), length: text.len() }
    }
}

/// A parameter that the function sets. The header's generator needs it spelt out.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[inline]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T, Error> {
    pointer.ok_or_else(|| is_null(name))
}

// These two are apart so that a call which succeeds prepares no message.
#[cold]
#[inline(never)]
fn is_null(name: &str) -> Error {
    Error::bad_argument(format_args!("{name} is null"))
}

#[cold]
#[inline(never)]
fn is_too_long(name: &str, count: usize) -> Error {
    Error::bad_argument(format_args!("{name} cannot have a length of {count}"))
}

/// For a result that the caller need not ask for.
pub(crate) fn set<T>(out: Out<'_, T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// Gives the caller a handle, or null if `make` fails.
pub(crate) fn create<T>(
    out: Out<'_, *mut T>,
    name: &str,
    make: impl FnOnce() -> Result<T, Error>,
) -> Result<(), Error> {
    let out = required(out, name)?.write(ptr::null_mut());
    *out = Box::into_raw(make()?.into());
    Ok(())
}

pub(crate) fn free<T>(handle: Option<Box<T>>) {
    call(|| {
        drop(handle);
        Ok(())
    });
}

/// `None` for an array with no items, whose pointer may be anything.
#[inline]
pub(crate) fn check_array<T>(
    first: *const T,
    count: usize,
    name: &str,
) -> Result<Option<()>, Error> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(is_too_long(name, count));
    }
    (count > 0).then(|| required((!first.is_null()).then_some(()), name)).transpose()
}

/// # Safety
///
/// Unless `first` is null, it leads to `count` items that do not change for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(
    first: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T], Error> {
    // SAFETY: It is not null, its size can be an object's, and the caller vouches for the rest.
    Ok(check_array(first, count, name)?
        .map_or(&[], |()| unsafe { slice::from_raw_parts(first, count) }))
}

/// Bytes from the caller, which have yet to be checked as text.
#[derive(Clone, Copy)]
pub(crate) struct Unchecked<'a>(&'a [u8], &'static str);

impl Text {
    /// # Safety
    ///
    /// As for [`array()`].
    #[inline]
    pub(crate) unsafe fn read<'a>(self, name: &'static str) -> Result<Unchecked<'a>, Error> {
        // SAFETY: The caller vouches for it.
        Ok(Unchecked(unsafe { array(self.data.cast(), self.length, name) }?, name))
    }
}

impl<'a> Unchecked<'a> {
    #[inline(always)]
    pub(crate) fn topic(self) -> Result<&'a TopicName, Error> {
        TopicName::from_bytes(self.0).map_err(|cause| invalid(self.1, 0x90, cause))
    }

    pub(crate) fn filter(self) -> Result<&'a TopicFilter, Error> {
        TopicFilter::from_bytes(self.0).map_err(|cause| invalid(self.1, 0x8F, cause))
    }

    pub(crate) fn subscription(self) -> Result<&'a SubscriptionFilter, Error> {
        SubscriptionFilter::from_bytes(self.0).map_err(|cause| invalid(self.1, 0x8F, cause))
    }

    #[inline]
    pub(crate) fn client_id(self) -> Result<&'a str, Error> {
        str::from_utf8(self.0).map_err(|cause| invalid(self.1, 0x85, cause))
    }
}

#[cold]
#[inline(never)]
fn invalid(name: &str, reason_code: u8, cause: impl Display) -> Error {
    Error::new(TOPICROUTE_BAD_TEXT, reason_code, format_args!("{name}: {cause}"))
}
