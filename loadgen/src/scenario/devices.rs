//! A `[[devices]]` table that has been checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;
use topicroute::QoS;
use topicroute_cli::document::{Document, InputError};
use topicroute_cli::text::quoted;

use super::device_file::{self, Arrivals, Devices};
use super::logins::{self, Login};
use super::message::{self, MessageTemplate};
use super::part_file::{self, AnyPart};
use super::parts::{Part, Space};
use super::scale::Scale;
use super::stages::Stages;
use super::template::Template;
use crate::behavior::Behavior;
use crate::values::Whole;

/// How a class's clients connect, and come and go.
#[derive(Clone)]
pub(crate) struct Conduct {
    /// In seconds, as is the next.
    pub(crate) keep_alive: u16,
    pub(crate) session_expiry: u32,
    pub(crate) behavior: Behavior,
    pub(crate) stages: Stages,
    /// The wait before a reconnect is drawn from up to the first. That doubles with each failure, up to the second.
    pub(crate) backoff: (Duration, Duration),
}

impl Default for Conduct {
    fn default() -> Self {
        Self {
            keep_alive: 120,
            session_expiry: 0,
            behavior: Behavior::Steady,
            stages: Stages::default(),
            backoff: (Duration::from_secs(1), Duration::from_secs(30)),
        }
    }
}

/// A `[[devices.publish]]` table.
pub(super) struct Publishing {
    pub(super) message: MessageTemplate,
    pub(super) response_topic: Option<Template>,
    /// Of each device, in messages a second.
    pub(super) rate: f64,
    pub(super) is_poisson: bool,
}

pub(super) struct DeviceClass {
    pub(super) name: String,
    /// The part that has its name, with a value for each device.
    pub(super) part: usize,
    pub(super) members: Space,
    /// The combinations of the parts that are drawn once for each device.
    pub(super) identities: Space,
    pub(super) client_id: Option<Template>,
    pub(super) username: Option<Template>,
    pub(super) password: Option<Template>,
    pub(super) logins: Vec<Login>,
    pub(super) logins_file: Option<PathBuf>,
    /// A certificate and its key, under `folder`.
    pub(super) certificate: Option<(Template, Template)>,
    pub(super) folder: PathBuf,
    pub(super) qos: Option<QoS>,
    pub(super) filters: Vec<Template>,
    pub(super) is_idle: bool,
    pub(super) publishing: Vec<Publishing>,
    pub(super) will: Option<MessageTemplate>,
    pub(super) response: Option<MessageTemplate>,
    pub(super) conduct: Conduct,
    /// Where it is in its file.
    pub(super) offset: usize,
}

/// Makes each class a part, so that any template can name its devices. Gives each one's logins.
pub(super) fn add_parts(
    classes: &[Spanned<Devices>],
    parts: &mut BTreeMap<Spanned<String>, AnyPart>,
    folder: &Path,
    document: &Document,
) -> Result<Vec<Vec<Login>>, InputError> {
    let add = |Devices { name, count, style, parent, scales, logins, .. }: &Devices| {
        let error = |cause| {
            document.error_at(name.span().start, format_args!("{} {cause}", quoted(name.as_ref())))
        };
        let logins = logins.as_ref().map(|path| logins::read(&folder.join(path))).transpose()?;
        let count = count.or(logins.as_ref().map(|logins| Whole(logins.len() as u64)));
        let count = count.ok_or_else(|| error("needs a count, or a file of logins"))?;
        let part = part_file::Part {
            count: Some(count),
            values: None,
            style: *style,
            parent: parent.clone(),
            scales: *scales,
        };
        match parts.insert(name.clone(), AnyPart(part)) {
            Some(_) => Err(error("is already the name of a part or a class")),
            None => Ok(logins.unwrap_or_default()),
        }
    };
    classes.iter().map(Spanned::as_ref).map(add).collect()
}

impl DeviceClass {
    pub(super) fn read(
        written: &Spanned<Devices>,
        logins: Vec<Login>,
        parts: &[Part],
        folder: &Path,
        document: &Document,
    ) -> Result<Self, InputError> {
        let (offset, written) = (written.span().start, written.as_ref());
        let error = |cause: &str| document.error_at(offset, cause);
        let part = parts.iter().position(|part| part.name == *written.name.as_ref());
        let part = part.expect("each class has been made a part");
        let read = |text| Template::read(text, parts, document);
        let optional = |text| Option::as_ref(text).map(read).transpose();

        let (client_id, username) = (optional(&written.client_id)?, optional(&written.username)?);
        let password = written.password.as_ref().map(|text| {
            let cause =
                "the password has a brace that names no part; write {{ or }} for the character";
            read(text).map_err(|_| document.error_at(text.span().start, cause))
        });
        let password = password.transpose()?;
        let certificate = match (optional(&written.cert_file)?, optional(&written.key_file)?) {
            (Some(_), None) | (None, Some(_)) => {
                return Err(error("cert_file and key_file go together"));
            }
            (certificate, key) => certificate.zip(key),
        };
        let filters: Vec<_> = written.filters.iter().map(read).collect::<Result<_, _>>()?;
        let publishing =
            written.publish.iter().map(|it| Publishing::read(it, part, parts, document));
        let publishing: Vec<_> = publishing.collect::<Result<_, _>>()?;
        let unpaced = |written: &Option<Spanned<device_file::Message>>, is_will| {
            let read = |written: &Spanned<device_file::Message>| {
                check_unpaced(written.as_ref(), is_will)
                    .map_err(|cause| document.error_at(written.span().start, cause))?;
                MessageTemplate::read(written, part, parts, document)
            };
            written.as_ref().map(read).transpose()
        };
        let (will, response) = (unpaced(&written.will, true)?, unpaced(&written.respond, false)?);

        let fixed = [&client_id, &username, &password].into_iter().flatten().chain(&filters);
        let fixed =
            fixed.chain(certificate.iter().flat_map(|(certificate, key)| [certificate, key]));
        let fixed = fixed.chain(publishing.iter().flat_map(|it| &it.response_topic));
        let identities = Space::new(parts, fixed.flat_map(Template::parts).chain([part]));
        Ok(Self {
            name: written.name.as_ref().clone(),
            part,
            members: Space::new(parts, [part].into_iter()).map_err(|cause| error(&cause))?,
            identities: identities.map_err(|cause| error(&cause))?,
            client_id,
            username,
            password,
            logins,
            logins_file: written.logins.as_ref().map(|path| folder.join(path)),
            certificate,
            folder: folder.to_owned(),
            qos: message::qos(written.qos),
            filters,
            is_idle: written.idle,
            publishing,
            will,
            response,
            conduct: conduct(written, offset, document)?,
            offset,
        })
    }

    /// Devices from a file of logins go by their names there.
    pub(super) fn name_members(&self, parts: &mut [Part]) {
        parts[self.part].name_values(self.logins.iter().filter_map(Login::name).cloned().collect());
    }

    pub(super) fn count(&self, parts: &[Part], scale: Scale) -> u64 {
        parts[self.part].count(scale)
    }

    /// Of each device.
    pub(super) fn rate(&self) -> f64 {
        self.publishing.iter().map(|it| it.rate).sum()
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = &MessageTemplate> {
        self.publishing.iter().map(|it| &it.message).chain(&self.will).chain(&self.response)
    }

    /// At most this many topics have its retained messages.
    pub(super) fn retained_count(&self, parts: &[Part], scale: Scale) -> u64 {
        let retained = self.messages().filter(|message| message.retain);
        retained.map(|message| message.topics.size(parts, scale)).fold(0, u64::saturating_add)
    }

    pub(super) fn largest_payload(&self) -> usize {
        self.messages().filter_map(|message| message.payload_size).max().unwrap_or(0)
    }
}

impl Publishing {
    fn read(
        written: &Spanned<device_file::Message>,
        own: usize,
        parts: &[Part],
        document: &Document,
    ) -> Result<Self, InputError> {
        let device_file::Message { topic, rate, every, arrivals, response_topic, .. } =
            written.as_ref();
        let rate = match (topic, rate, every) {
            (Some(_), Some(rate), None) => rate.0,
            (Some(_), None, Some(every)) if !every.0.is_zero() => every.0.as_secs_f64().recip(),
            _ => {
                let cause = "a publish needs a topic, and either a rate or every, above 0";
                return Err(document.error_at(written.span().start, cause));
            }
        };
        Ok(Self {
            message: MessageTemplate::read(written, own, parts, document)?,
            response_topic: response_topic
                .as_ref()
                .map(|it| Template::read(it, parts, document))
                .transpose()?,
            rate,
            is_poisson: *arrivals == Some(Arrivals::Poisson),
        })
    }
}

/// Refuses the keys that a will or a response would pass over.
fn check_unpaced(written: &device_file::Message, is_will: bool) -> Result<(), &'static str> {
    let device_file::Message { rate, every, arrivals, request, response_topic, .. } = written;
    if rate.is_some()
        || every.is_some()
        || arrivals.is_some()
        || *request
        || response_topic.is_some()
    {
        Err("rate, every, arrivals, request and response_topic are for [[devices.publish]]")
    } else if is_will && written.topic.is_none() {
        Err("a will needs a topic")
    } else if is_will && written.payload_size.is_some_and(|size| size.0 > u16::MAX.into()) {
        Err("a will has at most 65,535 bytes")
    } else if !is_will && written.retain {
        Err("a response cannot be retained")
    } else {
        Ok(())
    }
}

fn conduct(written: &Devices, offset: usize, document: &Document) -> Result<Conduct, InputError> {
    let (mut conduct, error) = (Conduct::default(), |cause| document.error_at(offset, cause));
    let seconds = |time: Duration| time.as_secs_f64().ceil() as u32;
    conduct.session_expiry = seconds(written.session_expiry.0);
    if let Some(keep_alive) = written.keep_alive {
        conduct.keep_alive = seconds(keep_alive.0)
            .try_into()
            .map_err(|_| error("keep_alive is at most 65,535 seconds"))?;
    }
    if let Some(device_file::Backoff { first, most }) = written.backoff {
        conduct.backoff = (first.0, most.map_or(conduct.backoff.1.max(first.0), |most| most.0));
        if conduct.backoff.0 > conduct.backoff.1 {
            return Err(error("a backoff's first wait cannot be over its most"));
        }
    }
    for stage in &written.stages {
        conduct
            .stages
            .push(*stage.as_ref())
            .map_err(|cause| document.error_at(stage.span().start, cause))?;
    }
    conduct.stages.check().map_err(error)?;
    Ok(conduct)
}
