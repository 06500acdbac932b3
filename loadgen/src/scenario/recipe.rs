//! A scenario file that has been checked, and what it comes to at a scale.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashSet;
use toml::Spanned;
use topicroute::QoS;
use topicroute_cli::document::{Document, InputError};

use super::devices::{self, DeviceClass};
use super::file::{self, Distribution, File, Traffic, Version};
use super::parts::{self, Part, Space};
use super::scale::Scale;
use super::template::Template;
use crate::behavior::Behavior;
use crate::workload::Size;

const VERSION: u64 = 1;
const MOST_MIB: u64 = 16;

/// Far more topics than any cache holds. A run goes round them, so its memory does not grow.
const USUAL_DRAWS: u64 = 2_000_000;

/// A small set of topics needs no more draws than this for each, or this many in all.
const DRAWS_A_TOPIC: u64 = 16;
const FEWEST_DRAWS: u64 = 1 << 16;

const USUAL_DISTINCT: u64 = 1_000_000;
const USUAL_PUBLISHERS: u64 = 16;

/// The name of the class that publishes `[[topics]]`.
pub(super) const PUBLISHERS: &str = "publishers";

pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(super) document: Document,
    pub(super) traffic: Traffic,
    pub(super) parts: Arc<[Part]>,
    pub(super) subscribers: Vec<Subscribers>,
    pub(super) topics: Vec<Topics>,
    pub(super) retained: Vec<Topics>,
    pub(super) devices: Vec<DeviceClass>,
}

pub(super) struct Subscribers {
    pub(super) name: String,
    pub(super) filters: Vec<Template>,
    pub(super) space: Space,
    /// If there is none, there is a subscriber for each combination.
    pub(super) count: Option<u64>,
    pub(super) plus: f64,
    pub(super) behavior: Behavior,
    pub(super) is_idle: bool,
}

pub(super) struct Topics {
    pub(super) template: Template,
    pub(super) space: Space,
    pub(super) weight: f64,
    /// 0 for the run's own.
    pub(super) payload_size: u32,
}

impl Recipe {
    pub(crate) fn read(path: &Path) -> Result<Self, InputError> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(Document::read(path, MOST_MIB)?, &stem, path.parent().unwrap_or(path))
    }

    /// The files that it names are looked for in `folder`.
    pub(crate) fn new(
        document: Document,
        default_name: &str,
        folder: &Path,
    ) -> Result<Self, InputError> {
        if let Some(version) =
            document.toml::<Version>()?.version.filter(|it| it.as_ref().0 > VERSION)
        {
            let cause = format!("this release reads scenarios up to version {VERSION}");
            return Err(document.error_at(version.span().start, cause));
        }
        let mut file: File = document.toml()?;
        check_roles(&file).map_err(|cause| document.error(cause))?;
        let traffic = file.traffic.unwrap_or_else(|| Spanned::new(0..0, Traffic::default()));
        let is_weighted = file.topics.iter().any(|topics| topics.weight.is_some());
        check(traffic.as_ref(), is_weighted)
            .map_err(|cause| document.error_at(traffic.span().start, cause))?;

        let logins = devices::add_parts(&file.devices, &mut file.parts, folder, &document)?;
        let mut parts = parts::read(file.parts, &document)?;
        let devices =
            file.devices.iter().zip(logins).map(|(written, logins)| {
                DeviceClass::read(written, logins, &parts, folder, &document)
            });
        let devices: Vec<_> = devices.collect::<Result<_, _>>()?;
        let topics = |template, weight, payload_size| {
            let template = Template::read(template, &parts, &document)?;
            let space = Space::new(&parts, template.parts())
                .map_err(|cause| template.error(&document, cause))?;
            Ok(Topics { template, space, weight, payload_size })
        };
        let published = file.topics.iter().map(|it| {
            topics(
                &it.template,
                it.weight.map_or(1.0, |it| it.0),
                it.payload_size.map_or(0, |it| it.0 as u32),
            )
        });
        let retained = file.retained.iter().map(|it| topics(&it.template, 1.0, 0));
        let subscribers =
            file.subscribers.iter().map(|it| Subscribers::read(it, &parts, &document));
        let mut subscribers: Vec<_> = subscribers.collect::<Result<_, _>>()?;
        let mut names = AHashSet::from_iter(devices.iter().map(|it| it.name.clone()));
        for (number, Subscribers { name, .. }) in (1..).zip(&mut subscribers) {
            if !names.insert(name.clone()) {
                *name += &format!(" (table {number})");
            }
        }
        let (topics, retained) =
            (published.collect::<Result<_, _>>()?, retained.collect::<Result<_, _>>()?);
        let uncounted = subscribers.iter().filter(|it| it.count.is_none());
        let counted_through =
            uncounted.map(|it| &it.space).chain(devices.iter().map(|it| &it.members));
        parts::choose_one_to_scale(&mut parts, counted_through);
        devices.iter().for_each(|class| class.name_members(&mut parts));
        Ok(Self {
            name: file.name.unwrap_or_else(|| default_name.to_owned()),
            description: file.description,
            traffic: traffic.into_inner(),
            subscribers,
            topics,
            retained,
            devices,
            parts: parts.into(),
            document,
        })
    }

    /// Whether a scale changes the number of its clients.
    pub(crate) fn scales(&self) -> bool {
        self.parts.iter().any(|part| part.scales)
            || self.subscribers.iter().any(|it| it.count.is_some())
    }

    #[cfg(test)]
    pub(crate) fn with_draws(mut self, draws: usize) -> Self {
        self.traffic.draws = Some(crate::values::Whole(draws as u64));
        self
    }

    /// The files of logins that it has read.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.devices.iter().filter_map(|class| class.logins_file.as_deref())
    }

    pub(crate) fn has_devices(&self) -> bool {
        !self.devices.is_empty()
    }

    /// How long its longest list of stages takes, if it has any.
    pub(crate) fn staged_time(&self) -> Option<Duration> {
        self.devices
            .iter()
            .map(|class| class.conduct.stages.length())
            .max()
            .filter(|time| !time.is_zero())
    }

    /// Leaves every device connected, and at its own rate.
    pub(crate) fn remove_stages(&mut self) {
        self.devices.iter_mut().for_each(|class| class.conduct.stages = Default::default());
    }

    /// Each class of clients, and how many it has when each has a connection.
    pub(crate) fn clients(&self, scale: Scale) -> impl Iterator<Item = (&str, u64)> {
        let subscribers =
            self.subscribers.iter().map(move |it| (&*it.name, it.count(&self.parts, scale)));
        let devices = self.devices.iter().map(move |it| (&*it.name, it.count(&self.parts, scale)));
        subscribers
            .chain([(PUBLISHERS, self.publishers(scale))])
            .chain(devices)
            .filter(|&(_, count)| count > 0)
    }

    pub(crate) fn connections(&self, scale: Scale) -> u64 {
        self.clients(scale).map(|(_, count)| count).fold(0, u64::saturating_add)
    }

    /// The largest scale up to 1 at which it has at most `most` clients. The counts that it gives
    /// outright stay as they are, from the smallest, while they take no more than nine tenths of those.
    pub(crate) fn shrink_to(&self, most: u64) -> Option<Scale> {
        let counts = self
            .subscribers
            .iter()
            .filter_map(|it| it.count)
            .chain(self.traffic.publishers.map(|it| it.0));
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable();
        let can_spare =
            |&spared: &u64| self.connections(Scale::new(0.0).sparing(spared)) <= most / 10 * 9;
        let spared = counts[..counts.partition_point(can_spare)].last().copied().unwrap_or(0);
        let factors =
            (2..7).flat_map(|power| (1..=100).map(move |n| f64::from(n) / 10_f64.powi(power)));
        let scales = factors.map(|factor| Scale::new(factor).sparing(spared));
        scales
            .filter(|&scale| self.connections(scale) <= most)
            .max_by(|one, other| one.factor.total_cmp(&other.factor))
    }

    pub(crate) fn qos(&self) -> Option<QoS> {
        QoS::new(self.traffic.qos?.0 as u8)
    }

    pub(crate) fn payload_size(&self) -> Option<usize> {
        self.traffic.payload_size.map(|size| size.0 as usize)
    }

    /// How many clients publish. They take the topics in turn.
    pub(crate) fn publishers(&self, scale: Scale) -> u64 {
        match (self.traffic.publishers, self.traffic.distribution) {
            _ if self.topics.is_empty() => u64::from(!self.retained.is_empty()),
            (Some(count), _) => scale.count(count.0),
            (None, Distribution::InTurn) => self.combinations(scale),
            (None, _) => USUAL_PUBLISHERS,
        }
    }

    /// Its own publishes a second, with every device connected. `None` for flat out.
    pub(crate) fn rate(&self, scale: Scale) -> Option<f64> {
        let devices: f64 =
            self.devices.iter().map(|it| it.rate() * it.count(&self.parts, scale) as f64).sum();
        Some(devices + self.topics_rate(scale).unwrap_or(0.0)).filter(|&rate| rate > 0.0)
    }

    /// That of its `[[topics]]`.
    pub(super) fn topics_rate(&self, scale: Scale) -> Option<f64> {
        let each =
            self.traffic.rate_per_publisher.map(|rate| rate.0 * self.publishers(scale) as f64);
        each.or(self.traffic.rate.map(|rate| rate.0 * scale.factor))
            .filter(|_| !self.topics.is_empty())
    }

    pub(crate) fn size(&self, scale: Scale) -> Size {
        let width = |template: &Template| template.width(&self.parts, scale) as f64;
        let mut size = Size::default();
        for subscribers in &self.subscribers {
            let count = subscribers.count(&self.parts, scale) as f64;
            size.subscribers += count;
            for filter in &subscribers.filters {
                size.subscriptions += count;
                size.filter_levels += count * filter.depth() as f64;
                size.filter_bytes += count * width(filter);
            }
        }
        for class in &self.devices {
            let count = class.count(&self.parts, scale) as f64;
            size.subscriptions += count * class.filters.len() as f64;
            size.filter_bytes += count * class.filters.iter().map(width).sum::<f64>();
            size.retained += class.retained_count(&self.parts, scale) as f64;
        }
        let sizes = self.topics.iter().map(|it| it.payload_size as usize);
        size.largest_payload =
            sizes.chain(self.devices.iter().map(DeviceClass::largest_payload)).max().unwrap_or(0);
        for retained in &self.retained {
            let count = retained.space.size(&self.parts, scale) as f64;
            size.retained += count;
            size.retained_bytes += count * width(&retained.template);
        }
        let is_zipf = self.traffic.distribution == Distribution::Zipf;
        size.topics = self.draws(scale) as f64
            + if is_zipf { 2.0 * self.distinct(scale) as f64 } else { 0.0 };
        size.topic_bytes =
            size.topics * self.topics.iter().map(|it| width(&it.template)).fold(0.0, f64::max);
        size
    }

    /// How many topics the templates can give.
    pub(super) fn combinations(&self, scale: Scale) -> u64 {
        self.topics.iter().map(|it| it.space.size(&self.parts, scale)).fold(0, u64::saturating_add)
    }

    /// How many of them Zipf's law chooses among.
    pub(super) fn distinct(&self, scale: Scale) -> u64 {
        self.traffic.distinct.map_or(USUAL_DISTINCT, |it| it.0).min(self.combinations(scale))
    }

    /// The length of the list of topics.
    pub(super) fn draws(&self, scale: Scale) -> u64 {
        let enough = self.combinations(scale).saturating_mul(DRAWS_A_TOPIC);
        match (self.traffic.distribution, self.traffic.draws) {
            (Distribution::InTurn, _) => self.combinations(scale),
            (_, Some(draws)) => draws.0,
            (_, None) => enough.clamp(FEWEST_DRAWS, USUAL_DRAWS),
        }
    }
}

fn check_roles(file: &File) -> Result<(), &'static str> {
    let devices = || file.devices.iter().map(Spanned::as_ref);
    let devices_publish = devices().any(|it| !it.publish.is_empty());
    let has_rate =
        file.traffic.iter().any(|it| it.as_ref().rate.or(it.as_ref().rate_per_publisher).is_some());
    if file.devices.is_empty() && (file.topics.is_empty() || file.subscribers.is_empty()) {
        Err("a scenario needs some [[subscribers]] and some [[topics]], or some [[devices]]")
    } else if file.topics.is_empty() && !devices_publish {
        Err("nothing is published; add some [[devices.publish]]")
    } else if devices_publish && file.topics.is_empty() && has_rate {
        Err(
            "the rate under [traffic] is for [[topics]], and there are none; devices have their own",
        )
    } else if devices_publish && !file.topics.is_empty() && !has_rate {
        Err("beside devices that publish, [[topics]] need a rate under [traffic]")
    } else {
        Ok(())
    }
}

/// Refuses keys that would be passed over.
fn check(traffic: &Traffic, is_weighted: bool) -> Result<(), &'static str> {
    let is_in_turn = traffic.distribution == Distribution::InTurn;
    if traffic.rate.is_some() && traffic.rate_per_publisher.is_some() {
        Err("give rate or rate_per_publisher, not both")
    } else if traffic.rate_per_publisher.is_some() && traffic.publishers.is_none() && !is_in_turn {
        Err("rate_per_publisher needs a number of publishers")
    } else if traffic.distribution != Distribution::Zipf
        && (traffic.distinct.is_some() || traffic.exponent.is_some())
    {
        Err("distinct and exponent need distribution = \"zipf\"")
    } else if is_in_turn && (traffic.draws.is_some() || is_weighted) {
        Err(
            "with distribution = \"in-turn\" each topic has one turn, so there are no draws or weights",
        )
    } else {
        Ok(())
    }
}

impl Subscribers {
    fn read(
        written: &Spanned<file::Subscribers>,
        parts: &[Part],
        document: &Document,
    ) -> Result<Self, InputError> {
        let error = |cause: &str| document.error_at(written.span().start, cause);
        let written = written.as_ref();
        if written.filters.is_empty() {
            return Err(error("these subscribers have no filters"));
        }
        let filters = written.filters.iter().map(|filter| Template::read(filter, parts, document));
        let filters: Vec<_> = filters.collect::<Result<_, _>>()?;
        let space = Space::new(parts, filters.iter().flat_map(Template::parts));
        Ok(Self {
            name: written.name.as_ref().unwrap_or(written.filters[0].as_ref()).clone(),
            is_idle: written.idle,
            space: space.map_err(|cause| error(&cause))?,
            filters,
            count: written.count.map(|count| count.0),
            plus: written.plus.0,
            behavior: written.behavior().map_err(error)?,
        })
    }

    pub(super) fn count(&self, parts: &[Part], scale: Scale) -> u64 {
        self.count.map_or_else(|| self.space.size(parts, scale), |count| scale.count(count))
    }
}
