//! The messages that devices send: their templates, and what those come to.

use toml::Spanned;
use topicroute::QoS;
use topicroute_cli::document::{Document, InputError};

use super::device_file;
use super::parts::{Choice, Part, Space};
use super::template::Template;

const PROBE: &str = "{probe}";

/// A payload, less the probe that it gets as it is sent.
#[derive(Clone, Debug)]
pub(crate) enum Body {
    /// This many bytes, the probe included.
    Sized(usize),
    /// What goes before the probe, and after it.
    Text(Box<[String; 2]>),
}

/// A message that is ready to be sent.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) topic: String,
    pub(crate) body: Body,
    pub(crate) qos: QoS,
    pub(crate) retain: bool,
    pub(crate) is_request: bool,
    pub(crate) response_topic: Option<String>,
}

impl Draft {
    pub(crate) fn new(topic: String, body: Body, qos: QoS) -> Self {
        Self { topic, body, qos, retain: false, is_request: false, response_topic: None }
    }
}

#[derive(Clone)]
pub(crate) struct MessageTemplate {
    /// Only a response may have none.
    pub(super) topic: Option<Template>,
    pub(super) payload: Option<[Template; 2]>,
    pub(super) payload_size: Option<usize>,
    pub(super) qos: Option<QoS>,
    pub(super) retain: bool,
    pub(super) is_request: bool,
    /// The combinations of its parts, with its class's own.
    pub(super) space: Space,
    /// The same for its topic alone.
    pub(super) topics: Space,
}

pub(super) fn qos(written: Option<device_file::Qos>) -> Option<QoS> {
    QoS::new(written?.0 as u8)
}

impl MessageTemplate {
    /// `own` is its class's part.
    pub(super) fn read(
        written: &Spanned<device_file::Message>,
        own: usize,
        parts: &[Part],
        document: &Document,
    ) -> Result<Self, InputError> {
        let error = |cause: &str| document.error_at(written.span().start, cause);
        let written = written.as_ref();
        if written.payload.is_some() && written.payload_size.is_some() {
            return Err(error("give payload or payload_size, not both"));
        }
        let topic =
            written.topic.as_ref().map(|it| Template::read(it, parts, document)).transpose()?;
        let payload =
            written.payload.as_ref().map(|it| read_payload(it, parts, document)).transpose()?;
        let in_topic = topic.iter().flat_map(Template::parts).chain([own]);
        let in_either = in_topic.clone().chain(payload.iter().flatten().flat_map(Template::parts));
        Ok(Self {
            topics: Space::new(parts, in_topic).map_err(|cause| error(&cause))?,
            space: Space::new(parts, in_either).map_err(|cause| error(&cause))?,
            topic,
            payload,
            payload_size: written.payload_size.map(|size| size.0 as usize),
            qos: qos(written.qos),
            retain: written.retain,
            is_request: written.request || written.response_topic.is_some(),
        })
    }

    pub(super) fn text(&self, choice: &Choice) -> Option<Body> {
        Some(Body::Text(Box::new(self.payload.as_ref()?.each_ref().map(|half| half.text(choice)))))
    }
}

fn read_payload(
    written: &Spanned<String>,
    parts: &[Part],
    document: &Document,
) -> Result<[Template; 2], InputError> {
    let halves = written.as_ref().split_once(PROBE).filter(|(_, after)| !after.contains(PROBE));
    let (before, after) = halves.ok_or_else(|| {
        let cause =
            "a payload needs {probe} once: 16 hex digits, by which its copies are accounted for";
        document.error_at(written.span().start, cause)
    })?;
    let read = |half: &str| {
        Template::read(&Spanned::new(written.span(), half.to_owned()), parts, document)
    };
    Ok([read(before)?, read(after)?])
}
