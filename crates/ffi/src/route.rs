//! Naming a message's recipients.

use std::mem::MaybeUninit;
use std::{hint, ptr};

use topicroute::SubscriptionId;

use crate::pointer::{Text, create, free, required};
use crate::router::{NoPayload, Router};
use crate::session::{SessionKey, qos};
use crate::status::{Status, call};

/// One thread's way to route, with its own cache. Threads may take turns at it.
pub struct Publisher {
    publisher: topicroute::Publisher<NoPayload>,
    recipients: Vec<Recipient>,
    /// Those of all the recipients, in their order.
    subscription_ids: Vec<u32>,
    groups: String,
}

/// What routing needs to know of a PUBLISH.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    /// Its topic name.
    pub topic: Text,
    /// Its publisher's client id, for No Local. It may be empty.
    pub sender: Text,
    /// 0, 1 or 2.
    pub qos: u8,
    /// Its RETAIN flag.
    pub retain: bool,
    /// Whether it is the broker's own, and so may have any name that starts with `$`.
    pub is_by_broker: bool,
}

/// One copy to queue. A session gets one for all its plain subscriptions that match, and one for each group
/// that picks it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Recipient {
    /// Whose it is. That session may have ended since the match, so compare the whole key.
    pub session: SessionKey,
    /// The QoS to deliver at.
    pub qos: u8,
    /// The RETAIN flag to deliver with.
    pub retain: bool,
    /// How many of its matching subscriptions have an identifier.
    pub subscription_id_count: u32,
    /// Those identifiers, in no set order.
    pub subscription_ids: *const u32,
    /// The `$share/NAME/FILTER` that it comes through. It is empty for a plain copy.
    pub group: Text,
}

/// They last, with all that they point to, until the next call on their publisher.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Recipients {
    /// The publisher owns them.
    pub items: *const Recipient,
    /// How many there are. With none, a PUBACK may say 0x10.
    pub count: usize,
}

/// Makes a publisher.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_publisher_new(
    router: Option<&Router>,
    publisher: Option<&mut MaybeUninit<*mut Publisher>>,
) -> Status {
    let make = || {
        let (recipients, subscription_ids, groups) = Default::default();
        Ok(Publisher {
            publisher: required(router, "router")?.router.publisher(),
            recipients,
            subscription_ids,
            groups,
        })
    };
    call(|| create(publisher, "publisher", make))
}

/// Its recipients go with it.
#[unsafe(no_mangle)]
pub extern "C" fn topicroute_publisher_free(publisher: Option<Box<Publisher>>) {
    free(publisher);
}

/// Names each copy to make of a message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn topicroute_route(
    publisher: Option<&mut Publisher>,
    message: Option<&Message>,
    recipients: Option<&mut MaybeUninit<Recipients>>,
) -> Status {
    call(|| {
        let out = required(recipients, "recipients")?
            .write(Recipients { items: ptr::dangling(), count: 0 });
        let (publisher, given) = (required(publisher, "publisher")?, required(message, "message")?);
        // SAFETY: The header asks for texts that stay valid during the call.
        let (topic, sender) = unsafe { (given.topic.read("topic")?, given.sender.read("sender")?) };
        let mut message = topicroute::Message::new(topic.topic()?, NoPayload)
            .qos(qos(given.qos)?)
            .retain(given.retain);
        if given.sender.length > 0 {
            message = message.sender(sender.client_id()?);
        }
        if given.is_by_broker {
            message = message.by_broker();
        }
        publisher.route(message)?;
        // One wide load of both fields would have to wait for the last store to the length.
        let count = hint::black_box(publisher.recipients.len());
        *out = Recipients { items: publisher.recipients.as_ptr(), count };
        Ok(())
    })
}

impl Publisher {
    #[inline]
    fn route(
        &mut self,
        message: topicroute::Message<'_, NoPayload>,
    ) -> Result<(), topicroute::PublishError> {
        let Self { publisher, recipients, subscription_ids, groups } = self;
        recipients.clear();
        subscription_ids.clear();
        groups.clear();
        publisher.route(
            message,
            #[inline(always)]
            |recipient, _| {
                let (ids, group) =
                    (recipient.subscription_ids, recipient.group.map(|it| it.as_str()));
                if group.is_some() || !ids.is_empty() {
                    keep(ids, group, subscription_ids, groups);
                }
                recipients.push(Recipient {
                    session: recipient.session.into(),
                    qos: recipient.qos as u8,
                    retain: recipient.retain,
                    subscription_id_count: ids.len() as u32,
                    subscription_ids: ptr::dangling(),
                    group: Text { length: group.map_or(0, str::len), ..Text::from("") },
                });
            },
        )?;
        if subscription_ids.is_empty() && groups.is_empty() {
            return Ok(());
        }
        // Only now have the two stopped moving.
        let (mut next_id, mut next_group) = (subscription_ids.as_ptr(), groups.as_ptr());
        for recipient in recipients {
            (recipient.subscription_ids, recipient.group.data) = (next_id, next_group.cast());
            next_id = next_id.wrapping_add(recipient.subscription_id_count as usize);
            next_group = next_group.wrapping_add(recipient.group.length);
        }
        Ok(())
    }
}

/// It is apart so that the loop over plain recipients stays small.
#[inline(never)]
fn keep(ids: &[SubscriptionId], group: Option<&str>, all_ids: &mut Vec<u32>, groups: &mut String) {
    all_ids.extend(ids.iter().map(|id| id.get()));
    groups.extend(group);
}
