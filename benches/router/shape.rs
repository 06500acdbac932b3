//! Who subscribes to what, and what is published, in the delivery runs.

use topicroute::Payload;

pub(crate) struct Shape {
    pub(crate) name: &'static str,
    /// One for each subscriber.
    pub(crate) filters: Vec<String>,
    /// Published in turn, over and over. Each subscriber gets one message of every lap.
    pub(crate) topics: Vec<String>,
    /// The subscribers in the order that a lap reaches them.
    pub(crate) order: Vec<usize>,
}

impl Shape {
    pub(crate) fn all() -> [Self; 2] {
        let filters = Vec::from_iter((0..50_000).map(|pair| format!("pairs/{pair}/data")));
        let mut order = Vec::from_iter(0..filters.len());
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        let topics = order.iter().map(|&pair| filters[pair].clone()).collect();
        let news = || "feed/news".to_owned();
        [
            Self {
                name: "1 → 1,000",
                filters: vec![news(); 1000],
                topics: vec![news()],
                order: (0..1000).collect(),
            },
            Self { name: "Point to point", filters, topics, order },
        ]
    }

    /// The laps that make about this many deliveries.
    pub(crate) fn laps(&self, deliveries: f64) -> u64 {
        (deliveries / self.filters.len() as f64).ceil() as u64
    }
}

/// Sixteen bytes, with which a subscriber checks and times what it gets.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) lap: u64,
    /// Nanoseconds from the start of the run to when it was to be published.
    pub(crate) due: u64,
}

impl Payload for Probe {
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn is_empty(&self) -> bool {
        false
    }
}
