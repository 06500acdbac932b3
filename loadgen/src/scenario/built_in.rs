//! The scenarios that come with the load generator.

use std::path::Path;
use std::str::FromStr;

use topicroute_cli::document::Document;

use super::recipe::Recipe;
use super::scale::Scale;
use crate::workload::Workload;

macro_rules! built_in {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A built-in scenario. `topicroute-loadgen show NAME` prints the file that defines it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Scenario {
            $($(#[$doc])* $variant,)*
        }

        impl Scenario {
            /// Every scenario.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn source(self) -> &'static str {
                match self {
                    $(Self::$variant => include_str!(concat!("../../scenarios/", $name, ".toml")),)*
                }
            }
        }
    };
}

built_in! {
    /// A million devices with a command filter each, and a few wide consumers.
    Fleet = "fleet",
    /// The fleet's subscriptions, and 500 busy topics.
    Hot = "hot",
    /// A million inboxes, with no wildcard.
    Exact = "exact",
    /// Overlapping filters, with a wildcard at any level.
    Wild = "wild",
    /// A few publishers, and many subscribers to all of them.
    FanOut = "fan-out",
    /// Pairs of a publisher and a subscriber.
    PointToPoint = "point-to-point",
    /// Many publishers, and one shared group.
    FanIn = "fan-in",
    /// Subscriptions that come and go under load.
    Churn = "churn",
    /// Clients that all reconnect at once.
    ReconnectStorm = "reconnect-storm",
    /// Subscribers that cannot keep up, beside others that can.
    SlowConsumer = "slow-consumer",
    /// Large replays of retained messages, beside live traffic.
    Retained = "retained",
    /// All those behaviors at once, for a long run.
    Soak = "soak",
    /// Devices named by UUID, with four deep filters each.
    Cloud = "cloud",
    /// Vehicle positions in 19 levels, and filters with long runs of `+`.
    Transit = "transit",
    /// One factory, small enough for the processor's cache.
    Site = "site",
    /// Homes with Zigbee2MQTT and Home Assistant, and mostly literal filters.
    Home = "home",
    /// Solar and battery installations, with topics of many depths.
    Energy = "energy",
    /// Devices with a connection each, wills, commands and a reconnect storm. Its workload is empty.
    Sensors = "sensors",
}

impl Scenario {
    pub(crate) fn recipe(self) -> Recipe {
        Recipe::new(Document::new(self.name(), self.source()), self.name(), Path::new(""))
            .expect("the built-in scenarios are valid")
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
    /// Makes a scenario's workload, with `scale` times its clients. The same arguments give the
    /// same workload.
    pub fn generate(scenario: Scenario, scale: f64, seed: u64) -> Self {
        scenario
            .recipe()
            .generate(Scale::new(scale), seed)
            .expect("the built-in scenarios are valid")
    }
}
