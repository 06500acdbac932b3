//! One client id in the whole cluster: who has it, its will, and its session.
//!
//! An id's record lists its latest claims, and is changed by compare-and-set. The node that adds a claim
//! asks the node of the claim before it to let go, and serves its client only once that has answered
//! or is dead.
//!
//! # Moving a session from A to B
//!
//! 1. B asks. A closes the connection, publishes any will, and sends the session's filters.
//! 2. B stashes each message that matches them, tells every node that it wants those, and asks again.
//! 3. A waits until it has routed all that was sent without B as a destination. Between two publishes it
//!    takes the session out of its router, and sends it with the stamps that it has reached.
//! 4. B waits until it has routed all that A had. Between two publishes it restores the session, and adds
//!    the stashed messages that came after those stamps.
//!
//! No other message waits meanwhile. A keeps nothing between the steps, so either may be asked twice.

pub(crate) mod ask;
pub(crate) mod caretaker;
pub(crate) mod claims;
pub(crate) mod give;
pub(crate) mod leave;
pub(crate) mod ownership;
pub(crate) mod registry;
pub(crate) mod restore;
pub(crate) mod room;
pub(crate) mod state;
pub(crate) mod tenure;
pub(crate) mod wills;
