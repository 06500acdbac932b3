//! The router, for a broker that keeps its own queues and retained messages.

use std::mem::MaybeUninit;

use topicroute::{DollarPolicy, Payload, SessionOptions, Strategy};

use crate::pointer::{Text, create, free, required, set};
use crate::status::{Error, Status, call};

/// A group's members take turns.
pub const TOPICROUTE_ROUND_ROBIN: u8 = 0;
/// Any, with equal chances.
pub const TOPICROUTE_RANDOM: u8 = 1;
/// The same one, for as long as it is attached.
pub const TOPICROUTE_STICKY: u8 = 2;
/// The same one for each topic, until the members change.
pub const TOPICROUTE_TOPIC_HASH: u8 = 3;
/// Likewise for each sender.
pub const TOPICROUTE_SENDER_HASH: u8 = 4;

/// Sessions and their subscriptions. It names a message's recipients, and queues and retains nothing. Any
/// threads may use it at once.
pub struct Router {
    pub(crate) router: topicroute::Router<NoPayload>,
    pub(crate) session_options: SessionOptions,
}

/// It is empty, so a retained message is never stored.
#[derive(Clone)]
pub(crate) struct NoPayload;

impl Payload for NoPayload {
    fn size(&self) -> usize {
        0
    }

    fn is_empty(&self) -> bool {
        true
    }
}

/// Zero stands for each field's default.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RouterOptions {
    /// In bytes. The default is a share of what the machine or the cgroup allows.
    pub memory_budget: usize,
    /// The most sessions, attached or not. The default is 67,108,864.
    pub max_sessions: usize,
    /// The most subscriptions of one session. The default is 1,048,576.
    pub max_subscriptions: usize,
    /// How a shared group picks a member: TOPICROUTE_ROUND_ROBIN, or one of those that follow it.
    pub strategy: u8,
    /// Whether clients may publish to names that start with `$`, other than `$SYS`.
    pub allows_dollar_topics: bool,
}

fn strategy(number: u8) -> Option<Strategy<NoPayload>> {
    Some(match number {
        TOPICROUTE_ROUND_ROBIN => Strategy::RoundRobin,
        TOPICROUTE_RANDOM => Strategy::Random,
        TOPICROUTE_STICKY => Strategy::Sticky,
        TOPICROUTE_TOPIC_HASH => Strategy::TopicHash,
        TOPICROUTE_SENDER_HASH => Strategy::SenderHash,
        _ => return None,
    })
}

fn build(options: RouterOptions) -> Result<Router, Error> {
    strategy(options.strategy).ok_or_else(|| {
        Error::bad_argument(format_args!("there is no strategy {}", options.strategy))
    })?;
    let mut builder = topicroute::Router::builder().sample_one_in(0);
    builder = builder.share_strategy(move |_| strategy(options.strategy).unwrap_or_default());
    let mut session_options = SessionOptions::new().detach_on_drop(true);
    if options.memory_budget > 0 {
        builder = builder.memory_budget(options.memory_budget);
    }
    if options.max_sessions > 0 {
        builder = builder.max_sessions(options.max_sessions);
    }
    if options.max_subscriptions > 0 {
        session_options = session_options
            .max_subscriptions(options.max_subscriptions)
            .max_filter_bytes(usize::MAX);
    }
    if options.allows_dollar_topics {
        builder = builder.dollar_policy(DollarPolicy::AllowExceptSys);
    }
    Ok(Router { router: builder.build(), session_options })
}

/// Makes a router. `options` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_router_new(
    options: Option<&RouterOptions>,
    router: Option<&mut MaybeUninit<*mut Router>>,
) -> Status {
    call(|| create(router, "router", || build(options.copied().unwrap_or_default())))
}

/// Its memory goes once its sessions' and publishers' handles have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_router_free(router: Option<Box<Router>>) {
    free(router);
}

/// Frees what ended sessions and subscriptions have left. Call it about once a second.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_router_maintain(router: Option<&Router>) -> Status {
    call(|| required(router, "router").map(|it| it.router.maintain()))
}

/// Ends the session with this client id, as when it expires. `was_there` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_router_end_session(
    router: Option<&Router>,
    client_id: Text,
    was_there: Option<&mut MaybeUninit<bool>>,
) -> Status {
    call(|| {
        // SAFETY: The header asks for texts that stay valid during the call.
        let client_id = unsafe { client_id.read("client_id") }?.client_id()?;
        set(was_there, required(router, "router")?.router.end(client_id));
        Ok(())
    })
}
