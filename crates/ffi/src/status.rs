//! How a call ends.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use topicroute::{OpenError, PublishError, SessionEnded, SubscribeError};

/// TOPICROUTE_OK, or one of the errors that follow it. A later release may add more.
pub type Status = c_int;

/// The call has done its job.
pub const TOPICROUTE_OK: Status = 0;
/// A pointer is null, or a number is out of range.
pub const TOPICROUTE_BAD_ARGUMENT: Status = 1;
/// A topic name, a topic filter or a client id is not valid.
pub const TOPICROUTE_BAD_TEXT: Status = 2;
/// The router refuses it, as at a limit or for a reserved topic.
pub const TOPICROUTE_REFUSED: Status = 3;
/// The session has ended, or another handle has taken it over. The handle must still be freed.
pub const TOPICROUTE_SESSION_ENDED: Status = 4;
/// The library has a bug. Free the handles that the call was given.
pub const TOPICROUTE_INTERNAL_ERROR: Status = 5;

/// MQTT's "Implementation specific error".
const NOT_THE_CLIENTS_FAULT: u8 = 0x83;

/// It is boxed, to keep results small.
pub(crate) struct Error(Box<Details>);

struct Details {
    status: Status,
    reason_code: u8,
    message: CString,
}

thread_local! {
    static LAST: RefCell<Option<Error>> = const { RefCell::new(None) };
}

impl Error {
    #[cold]
    pub(crate) fn new(status: Status, reason_code: u8, message: impl Display) -> Self {
        let message = CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default();
        Self(Details { status, reason_code, message }.into())
    }

    #[cold]
    pub(crate) fn bad_argument(message: impl Display) -> Self {
        Self::new(TOPICROUTE_BAD_ARGUMENT, NOT_THE_CLIENTS_FAULT, message)
    }

    /// Makes it this thread's last.
    #[cold]
    pub(crate) fn report(self) -> Status {
        let status = self.0.status;
        // A thread's own destructors may call the library after this one has run.
        _ = LAST.try_with(|last| last.replace(Some(self)));
        status
    }
}

impl From<OpenError> for Error {
    fn from(cause: OpenError) -> Self {
        Self::new(TOPICROUTE_REFUSED, cause.reason_code(), cause)
    }
}

impl From<PublishError> for Error {
    fn from(cause: PublishError) -> Self {
        Self::new(TOPICROUTE_REFUSED, cause.reason_code(), cause)
    }
}

impl From<SessionEnded> for Error {
    fn from(cause: SessionEnded) -> Self {
        Self::new(TOPICROUTE_SESSION_ENDED, cause.reason_code(), cause)
    }
}

impl From<SubscribeError> for Error {
    fn from(cause: SubscribeError) -> Self {
        match cause {
            SubscribeError::Ended(cause) => cause.into(),
            _ => Self::new(TOPICROUTE_REFUSED, cause.reason_code(), cause),
        }
    }
}

/// Runs the body of an exported function, and lets no panic out.
#[inline]
pub(crate) fn call(body: impl FnOnce() -> Result<(), Error>) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TOPICROUTE_OK,
        Ok(Err(error)) => error.report(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            let message = format_args!("topicroute has a bug: {text}");
            Error::new(TOPICROUTE_INTERNAL_ERROR, NOT_THE_CLIENTS_FAULT, message).report()
        }
    }
}

fn read_last<T>(read: impl FnOnce(&Details) -> T) -> Option<T> {
    LAST.try_with(|last| last.borrow().as_ref().map(|error| read(&error.0))).ok()?
}

/// Why this thread's last failed call failed, in UTF-8 with a NUL at its end. It is never null, and lasts
/// until another call fails on this thread, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_error_message() -> *const c_char {
    read_last(|last| last.message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The MQTT 5.0 reason code to give the client for that failure, or 0 if there has been none.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_error_reason_code() -> u8 {
    read_last(|last| last.reason_code).unwrap_or(0)
}
