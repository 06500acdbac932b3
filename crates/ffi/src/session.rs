//! Sessions and their subscriptions.

use std::mem::MaybeUninit;

use topicroute::{QoS, RetainHandling, Subscribed, SubscriptionId, Unsubscribed};

use crate::pointer::{Text, create, free, required, set};
use crate::router::{NoPayload, Router};
use crate::status::{Error, Status, call};

/// One connection's hold on a session. Any threads may use it at once.
pub struct Session(topicroute::Session<NoPayload>);

/// Names a session from its opening to its end, resumes included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct SessionKey {
    /// A small number that no other session has meanwhile, fit to index an array.
    pub index: u32,
    /// Tells it from earlier and later sessions with that index.
    pub generation: u32,
}

impl From<topicroute::SessionKey> for SessionKey {
    #[inline]
    fn from(key: topicroute::SessionKey) -> Self {
        Self { index: key.index() as u32, generation: key.generation() }
    }
}

/// All zero is a plain subscription at QoS 0. Retained messages, and so Retain Handling, are the broker's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SubscriptionOptions {
    /// The Subscription Identifier, up to 268,435,455, or 0 for none.
    pub id: u32,
    /// The most that is granted: 0, 1 or 2.
    pub qos: u8,
    /// Leaves out the messages whose sender is this session's client id.
    pub no_local: bool,
    /// Keeps a message's RETAIN flag.
    pub retain_as_published: bool,
}

#[inline]
pub(crate) fn qos(number: u8) -> Result<QoS, Error> {
    QoS::new(number).ok_or_else(|| Error::bad_argument(format_args!("there is no QoS {number}")))
}

impl SubscriptionOptions {
    fn checked(self) -> Result<topicroute::SubscriptionOptions, Error> {
        let id = SubscriptionId::new(self.id);
        if id.is_none() && self.id > 0 {
            return Err(Error::bad_argument(format_args!(
                "the subscription id {} is too large",
                self.id
            )));
        }
        let plain = topicroute::SubscriptionOptions::new()
            .qos(qos(self.qos)?)
            .id(id)
            .retain_handling(RetainHandling::Never);
        Ok(plain.no_local(self.no_local).retain_as_published(self.retain_as_published))
    }
}

/// For a CONNECT. With `clean_start` it ends any session with this client id, and otherwise resumes it.
/// Either way an older handle is taken over. `is_resumed` is Session Present, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_session_open(
    router: Option<&Router>,
    client_id: Text,
    clean_start: bool,
    session: Option<&mut MaybeUninit<*mut Session>>,
    is_resumed: Option<&mut MaybeUninit<bool>>,
) -> Status {
    let open = || {
        // SAFETY: The header asks for texts that stay valid during the call.
        let client_id = unsafe { client_id.read("client_id") }?.client_id()?;
        let Router { router, session_options } = required(router, "router")?;
        let open = if clean_start { topicroute::Router::open } else { topicroute::Router::resume };
        let session = open(router, client_id, session_options.clone())?;
        set(is_resumed, session.is_resumed());
        Ok(Session(session))
    };
    call(|| create(session, "session", open))
}

/// Frees the handle, and ends its session unless that has been taken over.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_session_end(session: Option<Box<Session>>) {
    call(|| {
        session.into_iter().for_each(|session| session.0.end());
        Ok(())
    });
}

/// Frees the handle, and keeps its session for a resume. It is still a recipient, but a group prefers its
/// attached members.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_session_detach(session: Option<Box<Session>>) {
    free(session);
}

/// Gives the key by which recipients name the session.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_session_get_key(
    session: Option<&Session>,
    key: Option<&mut MaybeUninit<SessionKey>>,
) -> Status {
    call(|| {
        required(key, "key")?.write(required(session, "session")?.0.key().into());
        Ok(())
    })
}

/// Adds a subscription, which may be `$share/NAME/FILTER`, or replaces its options. `options` and `is_new`
/// may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_subscribe(
    session: Option<&Session>,
    filter: Text,
    options: Option<&SubscriptionOptions>,
    is_new: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let filter = unsafe { filter.read("filter") }?.subscription()?;
        let options = options.copied().unwrap_or_default().checked()?;
        set(is_new, required(session, "session")?.0.subscribe(filter, options)? == Subscribed::New);
        Ok(())
    })
}

/// Removes it. `was_there` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_unsubscribe(
    session: Option<&Session>,
    filter: Text,
    was_there: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let filter = unsafe { filter.read("filter") }?.subscription()?;
        set(
            was_there,
            required(session, "session")?.0.unsubscribe(filter)? == Unsubscribed::Removed,
        );
        Ok(())
    })
}
