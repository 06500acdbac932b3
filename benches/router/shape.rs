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
    /// The deliveries of a run at full speed.
    pub(crate) deliveries: f64,
}

impl Shape {
    pub(crate) fn all() -> [Self; 3] {
        [
            Self::new("1 → 1,000", 1, 1000, 10e6),
            Self::new("1 → 10, among 10,000", 1000, 10, 4e6),
            Self::new("Point to point, among 50,000", 50_000, 1, 1.5e6),
        ]
    }

    fn new(name: &'static str, topics: usize, width: usize, deliveries: f64) -> Self {
        let topic = |number: usize| format!("feeds/{number}/data");
        let filters =
            Vec::from_iter((0..topics * width).map(|subscriber| topic(subscriber % topics)));
        let mut shuffled = Vec::from_iter(0..topics);
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        let order =
            shuffled.iter().flat_map(|&first| (first..filters.len()).step_by(topics)).collect();
        Self { name, filters, topics: shuffled.into_iter().map(topic).collect(), order, deliveries }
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
