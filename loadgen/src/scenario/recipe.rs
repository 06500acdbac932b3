//! A scenario file that has been checked, and what it comes to at a scale.

use std::path::Path;

use toml::Spanned;
use topicroute::QoS;
use topicroute_cli::document::{Document, InputError};

use super::file::{self, Distribution, File, Habit, Traffic, Version};
use super::parts::{self, Part, Space, scaled};
use super::template::Template;

const VERSION: u64 = 1;
const MOST_MIB: u64 = 16;

/// Far more topics than any cache holds. A run goes round them, so its memory does not grow.
const USUAL_DRAWS: u64 = 2_000_000;

/// A small set of topics needs no more draws than this for each, or this many in all.
const DRAWS_A_TOPIC: u64 = 16;
const FEWEST_DRAWS: u64 = 1 << 16;

const USUAL_DISTINCT: u64 = 1_000_000;
const USUAL_PUBLISHERS: u64 = 16;

pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(super) document: Document,
    pub(super) traffic: Traffic,
    pub(super) parts: Vec<Part>,
    pub(super) subscribers: Vec<Subscribers>,
    pub(super) topics: Vec<Topics>,
    pub(super) retained: Vec<Topics>,
}

pub(super) struct Subscribers {
    pub(super) filters: Vec<Template>,
    pub(super) space: Space,
    /// If there is none, there is a subscriber for each combination.
    pub(super) count: Option<u64>,
    pub(super) plus: f64,
    pub(super) habit: Habit,
}

pub(super) struct Topics {
    pub(super) template: Template,
    pub(super) space: Space,
    pub(super) weight: f64,
}

/// How much a workload holds, known before it is made. The counts may be too large for an integer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) subscribers: f64,
    pub(crate) subscriptions: f64,
    pub(crate) filter_levels: f64,
    pub(crate) filter_bytes: f64,
    pub(crate) topics: f64,
    pub(crate) topic_bytes: f64,
    pub(crate) retained: f64,
    pub(crate) retained_bytes: f64,
}

impl Recipe {
    pub(crate) fn read(path: &Path) -> Result<Self, InputError> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(Document::read(path, MOST_MIB)?, &stem)
    }

    pub(crate) fn new(document: Document, default_name: &str) -> Result<Self, InputError> {
        if let Some(version) =
            document.toml::<Version>()?.version.filter(|it| it.as_ref().0 > VERSION)
        {
            let cause = format!("this release reads scenarios up to version {VERSION}");
            return Err(document.error_at(version.span().start, cause));
        }
        let file: File = document.toml()?;
        if file.topics.is_empty() || file.subscribers.is_empty() {
            return Err(document.error("a scenario needs some [[subscribers]] and some [[topics]]"));
        }
        let traffic = file.traffic.unwrap_or_else(|| Spanned::new(0..0, Traffic::default()));
        let is_weighted = file.topics.iter().any(|topics| topics.weight.is_some());
        check(traffic.as_ref(), is_weighted)
            .map_err(|cause| document.error_at(traffic.span().start, cause))?;

        let mut parts = parts::read(file.parts, &document)?;
        let topics = |template, weight| {
            let template = Template::read(template, &parts, &document)?;
            let space = Space::new(&parts, template.parts())
                .map_err(|cause| template.error(&document, cause))?;
            Ok(Topics { template, space, weight })
        };
        let published =
            file.topics.iter().map(|it| topics(&it.template, it.weight.map_or(1.0, |it| it.0)));
        let retained = file.retained.iter().map(|it| topics(&it.template, 1.0));
        let subscribers =
            file.subscribers.iter().map(|it| Subscribers::read(it, &parts, &document));
        let subscribers: Vec<_> = subscribers.collect::<Result<_, _>>()?;
        let (topics, retained) =
            (published.collect::<Result<_, _>>()?, retained.collect::<Result<_, _>>()?);
        let uncounted = subscribers.iter().filter(|it| it.count.is_none());
        parts::choose_one_to_scale(&mut parts, uncounted.map(|it| &it.space));
        Ok(Self {
            name: file.name.unwrap_or_else(|| default_name.to_owned()),
            description: file.description,
            traffic: traffic.into_inner(),
            subscribers,
            topics,
            retained,
            parts,
            document,
        })
    }

    /// Whether a scale changes the number of its clients.
    pub(crate) fn scales(&self) -> bool {
        self.parts.iter().any(|part| part.scales)
            || self.subscribers.iter().any(|it| it.count.is_some())
    }

    pub(crate) fn qos(&self) -> Option<QoS> {
        QoS::new(self.traffic.qos?.0 as u8)
    }

    pub(crate) fn payload_size(&self) -> Option<usize> {
        self.traffic.payload_size.map(|size| size.0 as usize)
    }

    /// How many clients publish. They take the topics in turn.
    pub(crate) fn publishers(&self, scale: f64) -> u64 {
        match (self.traffic.publishers, self.traffic.distribution) {
            (Some(count), _) => scaled(count.0, scale),
            (None, Distribution::InTurn) => self.combinations(scale),
            (None, _) => USUAL_PUBLISHERS,
        }
    }

    /// Its own publishes a second, over all publishers.
    pub(crate) fn rate(&self, scale: f64) -> Option<f64> {
        let each =
            self.traffic.rate_per_publisher.map(|rate| rate.0 * self.publishers(scale) as f64);
        each.or(self.traffic.rate.map(|rate| rate.0 * scale))
    }

    pub(crate) fn size(&self, scale: f64) -> Size {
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
    pub(super) fn combinations(&self, scale: f64) -> u64 {
        self.topics.iter().map(|it| it.space.size(&self.parts, scale)).fold(0, u64::saturating_add)
    }

    /// How many of them Zipf's law chooses among.
    pub(super) fn distinct(&self, scale: f64) -> u64 {
        self.traffic.distinct.map_or(USUAL_DISTINCT, |it| it.0).min(self.combinations(scale))
    }

    /// The length of the list of topics.
    pub(super) fn draws(&self, scale: f64) -> u64 {
        let enough = self.combinations(scale).saturating_mul(DRAWS_A_TOPIC);
        match (self.traffic.distribution, self.traffic.draws) {
            (Distribution::InTurn, _) => self.combinations(scale),
            (_, Some(draws)) => draws.0,
            (_, None) => enough.clamp(FEWEST_DRAWS, USUAL_DRAWS),
        }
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
            space: space.map_err(|cause| error(&cause))?,
            filters,
            count: written.count.map(|count| count.0),
            plus: written.plus.0,
            habit: written.habit().map_err(error)?,
        })
    }

    pub(super) fn count(&self, parts: &[Part], scale: f64) -> u64 {
        self.count.map_or_else(|| self.space.size(parts, scale), |count| scaled(count, scale))
    }
}
