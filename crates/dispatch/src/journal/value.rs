//! The records' values. Each kind is written by one function here, and read by the next.

use std::time::{Duration, Instant, SystemTime};

use smallvec::SmallVec;
use topicroute_topic::{SubscriptionFilter, TopicName};

use super::change::{ReplayState, SessionState};
use super::codec::{Reader, filter, name, put_number, put_optional, put_text};
use crate::types::clock::{Deadline, Nanos, Time};
use crate::types::entry::Entry;
use crate::types::envelope::{Envelope, size_of_message};
use crate::types::identity::Identity;
use crate::types::message::{Message, QoS};
use crate::types::options::{InboxOptions, Overflow};
use crate::types::portable::Portable;
use crate::types::subscription::{RetainHandling, SubscriptionId, SubscriptionOptions};

pub(crate) const VERSION: u64 = 1;

/// Each is stored as its place here.
const POLICIES: [Overflow; 6] = [
    Overflow::Reliable,
    Overflow::DropNewest,
    Overflow::DropOldest,
    Overflow::KeepLatest,
    Overflow::Disconnect,
    Overflow::Backpressure,
];

/// One moment by both clocks. Deadlines are stored by the wall, in milliseconds since 1970.
#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    time: &'a Time,
    now: Instant,
    wall: Duration,
}

impl<'a> Moment<'a> {
    pub(crate) fn now(time: &'a Time) -> Self {
        let wall = time.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { time, now: time.now(), wall }
    }

    pub(crate) fn wall(self) -> Duration {
        self.wall
    }

    fn write(self, time_left: Duration) -> u64 {
        milliseconds(self.wall.saturating_add(time_left))
    }

    fn time_left(self, deadline: u64) -> Duration {
        Duration::from_millis(deadline).saturating_sub(self.wall)
    }
}

/// Rounded up, so that nothing expires early.
fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Header {
    /// When the commit was made.
    pub(crate) wall: Duration,
    /// No session has used this receipt, or a later one.
    pub(crate) next_receipt: u64,
}

pub(super) fn put_header(out: &mut Vec<u8>, Header { wall, next_receipt }: Header) {
    [VERSION, milliseconds(wall), next_receipt].into_iter().for_each(|it| put_number(out, it));
}

/// The version comes first in every version's header.
pub(crate) fn version(header: &[u8]) -> Option<u64> {
    Reader(header).number()
}

pub(crate) fn header(bytes: &[u8]) -> Option<Header> {
    let mut reader = Reader(bytes);
    reader.number().filter(|&version| version == VERSION)?;
    let (wall, next_receipt) = (Duration::from_millis(reader.number()?), reader.counter()?);
    reader.end(Header { wall, next_receipt })
}

fn put_flags(out: &mut Vec<u8>, qos: QoS, retain: bool) {
    put_number(out, qos as u64 | u64::from(retain) << 2);
}

fn flags(reader: &mut Reader<'_>) -> Option<(QoS, bool)> {
    let bits = reader.number().filter(|&bits| bits < 8)?;
    Some((QoS::new(bits as u8 & 3)?, bits & 4 != 0))
}

pub(super) fn put_message<P: Portable>(out: &mut Vec<u8>, message: &Envelope<P>, at: Moment<'_>) {
    put_flags(out, message.qos, message.retain);
    put_optional(out, message.time_left(at.now).map(|left| at.write(left)));
    put_text(out, message.topic().as_str());
    message.payload().encode(out);
}

pub(crate) fn message<P: Portable>(bytes: &[u8], at: Moment<'_>) -> Option<Envelope<P>> {
    let mut reader = Reader(bytes);
    let ((qos, retain), deadline) = (flags(&mut reader)?, reader.optional()?);
    let deadline = deadline.and_then(|it| at.time.deadline(at.now, at.time_left(it)));
    let topic = name(reader.text()?)?;
    let Message { header, payload } =
        Message::new(topic, P::decode(reader.0)?).qos(qos).retain(retain);
    let size = size_of_message(&header, &payload);
    Some(Envelope::new(&header, payload, size, deadline.map(Deadline::without_grace)))
}

pub(super) fn put_sender(out: &mut Vec<u8>, sender: Option<&str>) {
    put_text(out, sender);
}

pub(crate) fn sender(bytes: &[u8]) -> Option<Option<&str>> {
    let mut reader = Reader(bytes);
    reader.optional_text().and_then(|sender| reader.end(sender))
}

pub(super) fn put_session(out: &mut Vec<u8>, state: &SessionState, at: Moment<'_>) {
    let finite = |nanos: Nanos| Some(nanos).filter(|&it| it != Nanos::NEVER);
    put_text(out, state.identity.client_id());
    put_text(out, state.identity.principal());
    put_optional(out, finite(state.expiry).map(|it| milliseconds(it.since(Nanos(0)))));
    put_optional(out, finite(state.deadline).map(|it| at.write(it.since(at.time.nanos(at.now)))));
    let InboxOptions { bytes, messages, overflow, soft_percent, holds, slows_publishers } =
        state.options;
    let policy = POLICIES.iter().position(|&it| it == overflow).expect("all are listed") as u64;
    let flags = u64::from(holds) | u64::from(slows_publishers) << 1 | policy << 2;
    for number in [messages.into(), bytes as u64, soft_percent.into(), flags] {
        put_number(out, number);
    }
}

pub(crate) struct StoredSession {
    pub(crate) identity: Identity,
    pub(crate) options: InboxOptions,
    pub(crate) time_left: Option<Duration>,
    /// Whether it was attached, so that its expiry began only at the stop.
    pub(crate) has_new_deadline: bool,
}

/// `downtime` has passed since the last sessions lost their connections.
pub(crate) fn session(bytes: &[u8], at: Moment<'_>, downtime: Duration) -> Option<StoredSession> {
    let mut reader = Reader(bytes);
    let identity = Identity::new(reader.text()?, reader.optional_text()?);
    let (expiry, deadline) = (reader.optional()?.map(Duration::from_millis), reader.optional()?);
    let time_left = expiry.map(|expiry| match deadline {
        // The wall clock may have been set back.
        Some(deadline) => at.time_left(deadline).min(expiry),
        None => expiry.saturating_sub(downtime),
    });
    let [messages, bytes, percent, flags] = [(); 4].map(|()| reader.number());
    let options = InboxOptions {
        messages: messages.filter(|&it| it <= 1 << 31)? as u32,
        bytes: bytes?.try_into().unwrap_or(usize::MAX),
        soft_percent: percent.filter(|&it| it < 100)? as u8,
        holds: flags? & 1 != 0,
        slows_publishers: flags? & 2 != 0,
        overflow: *POLICIES.get(usize::try_from(flags? >> 2).ok()?)?,
    };
    let has_new_deadline = expiry.is_some() && deadline.is_none();
    reader.end(StoredSession { identity, options, time_left, has_new_deadline })
}

pub(super) fn put_options(out: &mut Vec<u8>, options: SubscriptionOptions) {
    let flags = u64::from(options.no_local) << 2 | u64::from(options.retain_as_published) << 3;
    put_number(out, options.qos as u64 | flags | (options.retain_handling as u64) << 4);
    put_number(out, options.id.map_or(0, SubscriptionId::get).into());
}

pub(crate) fn options(bytes: &[u8]) -> Option<SubscriptionOptions> {
    let mut reader = Reader(bytes);
    let bits = u8::try_from(reader.number()?).ok()?;
    let options = SubscriptionOptions {
        qos: QoS::new(bits & 3)?,
        no_local: bits & 4 != 0,
        retain_as_published: bits & 8 != 0,
        retain_handling: RetainHandling::new(bits >> 4)?,
        id: match reader.number()? {
            0 => None,
            number => Some(subscription_id(number)?),
        },
    };
    reader.end(options)
}

fn subscription_id(number: u64) -> Option<SubscriptionId> {
    SubscriptionId::new(number.try_into().ok()?)
}

pub(super) fn put_copy<P>(out: &mut Vec<u8>, message: u64, entry: &Entry<P>) {
    put_number(out, message);
    put_flags(out, entry.qos, entry.retain);
    if entry.group().is_some() || !entry.ids().is_empty() {
        put_text(out, entry.group().map(SubscriptionFilter::as_str));
    }
    entry.ids().iter().for_each(|id| put_number(out, id.get().into()));
}

pub(crate) struct StoredCopy<'a> {
    pub(crate) message: u64,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) group: Option<&'a SubscriptionFilter>,
    pub(crate) ids: SmallVec<[SubscriptionId; 4]>,
}

pub(crate) fn copy(bytes: &[u8]) -> Option<StoredCopy<'_>> {
    let (mut reader, mut ids) = (Reader(bytes), SmallVec::new());
    let (message, (qos, retain)) = (reader.number()?, flags(&mut reader)?);
    let group = if reader.0.is_empty() { None } else { reader.optional_checked(filter)? };
    while !reader.0.is_empty() {
        ids.push(subscription_id(reader.number()?)?);
    }
    let is_valid = qos != QoS::AtMostOnce && group.is_none_or(|it| it.share_name().is_some());
    is_valid.then_some(StoredCopy { message, qos, retain, group, ids })
}

pub(super) fn put_replay(out: &mut Vec<u8>, state: &ReplayState) {
    put_number(out, state.place);
    put_text(out, state.filter.as_str());
    put_text(out, state.after.as_deref().map(TopicName::as_str));
    put_options(out, state.options);
}

pub(crate) fn replay(bytes: &[u8]) -> Option<ReplayState> {
    let mut reader = Reader(bytes);
    let (place, filter) = (reader.counter()?, filter(reader.text()?)?);
    let after = reader.optional_checked(name)?;
    let (after, options) = (after.map(ToOwned::to_owned), options(reader.0)?);
    let state = ReplayState { place, filter: filter.to_owned(), options, after };
    filter.share_name().is_none().then_some(state)
}
