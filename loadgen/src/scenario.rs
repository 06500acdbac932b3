//! The built-in workloads, and the making of the four reference ones.

use std::fmt::{self, Display};
use std::str::FromStr;

use fastrand::Rng;

use crate::{Workload, suite};

const PUBLISHES: usize = 2_000_000;

const REGIONS: [&str; 8] =
    ["eu-west", "eu-north", "us-east", "us-west", "ap-south", "ap-east", "sa-east", "af-south"];
const PLANTS_IN_A_REGION: usize = 125;
const PLANTS: usize = REGIONS.len() * PLANTS_IN_A_REGION;
const METRICS: [&str; 8] =
    ["temperature", "humidity", "pressure", "voltage", "current", "rpm", "vibration", "flow"];
const COMMANDS: [&str; 4] = ["reboot", "config", "firmware", "ping"];
const HOT_TOPICS: usize = 500;
const WILD_LEVELS: [&str; 6] = ["venue", "class", "sector", "book", "side", "event"];

/// A built-in workload. Sizes are for a scale of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scenario {
    /// A million devices with a command filter each, and 1,010 wide consumers. Two million topics,
    /// nearly all different, of which 5% are misspelt.
    Fleet,
    /// The fleet's subscriptions, and 500 topics drawn by Zipf's law.
    Hot,
    /// A million UUID inboxes under one first level, with no wildcard. 10% of topics miss.
    Exact,
    /// 200,000 filters of six levels, with a wildcard at any of them. A topic matches about 67.
    Wild,
    /// Five publishers on a topic each, and 1,000 subscribers to all five.
    FanOut,
    /// 50,000 pairs of a publisher and a subscriber.
    PointToPoint,
    /// 50,000 publishers on a topic each, and a shared group of 500.
    FanIn,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: &[Self] = &[
        Self::Fleet,
        Self::Hot,
        Self::Exact,
        Self::Wild,
        Self::FanOut,
        Self::PointToPoint,
        Self::FanIn,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fleet => "fleet",
            Self::Hot => "hot",
            Self::Exact => "exact",
            Self::Wild => "wild",
            Self::FanOut => "fan-out",
            Self::PointToPoint => "point-to-point",
            Self::FanIn => "fan-in",
        }
    }

    /// The number that the scale multiplies: the subscribers, the fleet's wide consumers aside, or
    /// for fan-in the publishers.
    pub fn population(self, scale: f64) -> usize {
        let full: f64 = match self {
            Self::Fleet | Self::Hot | Self::Exact => 1_000_000.0,
            Self::Wild => 200_000.0,
            Self::FanOut => 1000.0,
            Self::PointToPoint | Self::FanIn => 50_000.0,
        };
        ((full * scale).round() as usize).max(1)
    }

    /// How many clients publish, over a network. They take the topics in turn.
    pub fn publishers(self, scale: f64) -> usize {
        match self {
            Self::Fleet | Self::Hot | Self::Exact | Self::Wild => 16,
            Self::FanOut => suite::FAN_OUT_TOPICS,
            Self::PointToPoint | Self::FanIn => self.population(scale),
        }
    }

    /// How many clients subscribe.
    pub fn subscribers(self, scale: f64) -> usize {
        let population = self.population(scale);
        match self {
            Self::Fleet | Self::Hot => population.saturating_add(PLANTS + REGIONS.len() + 2),
            Self::FanIn => population.div_ceil(suite::PUBLISHERS_A_MEMBER),
            Self::Exact | Self::Wild | Self::FanOut | Self::PointToPoint => population,
        }
    }
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::ALL.iter().copied();
        known().find(|scenario| scenario.name() == name).ok_or_else(|| {
            format!("the scenarios are {}", Vec::from_iter(known().map(Self::name)).join(", "))
        })
    }
}

impl Workload {
    /// Makes a scenario's workload, with `scale` times its subscriptions. The same arguments give
    /// the same workload.
    pub fn generate(scenario: Scenario, scale: f64, seed: u64) -> Self {
        let (rng, population) = (&mut Rng::with_seed(seed), scenario.population(scale));
        let mut workload = Self::default();
        match scenario {
            Scenario::Fleet => fleet(&mut workload, population, rng),
            Scenario::Hot => hot(&mut workload, population, rng),
            Scenario::Exact => exact(&mut workload, population, rng),
            Scenario::Wild => wild(&mut workload, population, rng),
            Scenario::FanOut => suite::fan_out(&mut workload, population),
            Scenario::PointToPoint => suite::point_to_point(&mut workload, population),
            Scenario::FanIn => suite::fan_in(&mut workload, population),
        }
        workload
    }

    fn add_subscriber(&mut self, filter: impl Display) {
        let subscriber = self.subscriptions().len();
        self.subscribe(subscriber, filter);
    }
}

fn pick<'a, T>(choices: &'a [T], rng: &mut Rng) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

fn plant(number: usize) -> impl Display {
    let (region, number) = (REGIONS[number / PLANTS_IN_A_REGION], number % PLANTS_IN_A_REGION);
    fmt::from_fn(move |out| write!(out, "{region}/plant-{number:03}"))
}

fn random_device(rng: &mut Rng) -> impl Display + use<> {
    let (plant, serial) = (plant(rng.usize(..PLANTS)), rng.u64(..1 << 40));
    fmt::from_fn(move |out| write!(out, "{plant}/dev-{serial:010x}"))
}

fn subscribe_fleet(
    workload: &mut Workload,
    population: usize,
    rng: &mut Rng,
) -> Vec<impl Display + use<>> {
    let devices: Vec<_> = (0..population).map(|_| random_device(rng)).collect();
    for device in &devices {
        workload.add_subscriber(format_args!("{device}/cmd/#"));
    }
    for plant in (0..PLANTS).map(plant) {
        workload.add_subscriber(format_args!("{plant}/+/telemetry/#"));
    }
    for region in REGIONS {
        workload.add_subscriber(format_args!("{region}/+/+/alarm/+"));
    }
    workload.add_subscriber("+/+/+/status");
    workload.add_subscriber("+/+/+/telemetry/temperature");
    devices
}

fn fleet_topic(devices: &[impl Display], rng: &mut Rng) -> String {
    let device = pick(devices, rng);
    match rng.u32(..100) {
        0..60 => format!("{device}/telemetry/{}", pick(&METRICS, rng)),
        60..85 => format!("{device}/cmd/{}", pick(&COMMANDS, rng)),
        85..93 => format!("{device}/status"),
        93..95 => format!("{device}/alarm/overheat"),
        _ => format!("{device}/telemtry/rpm"),
    }
}

fn fleet(workload: &mut Workload, population: usize, rng: &mut Rng) {
    let devices = subscribe_fleet(workload, population, rng);
    (0..PUBLISHES).for_each(|_| workload.publish(fleet_topic(&devices, rng)));
}

fn hot(workload: &mut Workload, population: usize, rng: &mut Rng) {
    let devices = subscribe_fleet(workload, population, rng);
    let mut total = 0.0;
    let favourites: Vec<(f64, String)> = (1..=HOT_TOPICS)
        .map(|rank| {
            total += 1.0 / rank as f64;
            (total, fleet_topic(&devices, rng))
        })
        .collect();
    for _ in 0..PUBLISHES {
        let draw = rng.f64() * total;
        workload.publish(&favourites[favourites.partition_point(|&(up_to, _)| up_to < draw)].1);
    }
}

fn random_inbox(rng: &mut Rng) -> impl Display + use<> {
    let (tenant, a, b, c, d) = (rng.u8(..200), rng.u32(..), rng.u16(..), rng.u16(..), rng.u16(..));
    let e = rng.u64(..1 << 48);
    fmt::from_fn(move |out| {
        write!(out, "tenants/t{tenant}/users/{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}/inbox")
    })
}

fn exact(workload: &mut Workload, population: usize, rng: &mut Rng) {
    let inboxes: Vec<_> = (0..population).map(|_| random_inbox(rng)).collect();
    inboxes.iter().for_each(|inbox| workload.add_subscriber(inbox));
    for _ in 0..PUBLISHES {
        match rng.u32(..10) {
            0 => workload.publish(random_inbox(rng)),
            _ => workload.publish(pick(&inboxes, rng)),
        }
    }
}

fn wild(workload: &mut Workload, population: usize, rng: &mut Rng) {
    let random_levels = |rng: &mut Rng| WILD_LEVELS.map(|level| format!("{level}{}", rng.u8(..16)));
    for _ in 0..population {
        let literals = random_levels(rng);
        let mut levels: Vec<&str> =
            literals.iter().map(|level| if rng.f64() < 0.2 { "+" } else { level }).collect();
        if rng.f64() < 0.05 {
            levels.splice(rng.usize(4..=5).., ["#"]);
        }
        workload.add_subscriber(levels.join("/"));
    }
    (0..PUBLISHES / 4).for_each(|_| workload.publish(random_levels(rng).join("/")));
}
