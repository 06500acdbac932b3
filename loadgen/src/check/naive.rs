//! A matcher that shares no code with the router, and is slow enough to be plainly right.

/// Whether a subscription, which may be shared, is for `topic`.
pub(crate) fn matches(subscription: &str, topic: &str) -> bool {
    let filter = unwrapped(subscription);
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

pub(crate) fn is_shared(subscription: &str) -> bool {
    subscription.starts_with("$share/")
}

fn unwrapped(subscription: &str) -> &str {
    let shared = subscription.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
    shared.map_or(subscription, |(_, filter)| filter)
}

/// Topics in order, so that a filter is tried only on those that start as it does.
pub(crate) struct Sorted<'a, T>(Vec<(&'a str, T)>);

impl<'a, T: Ord> Sorted<'a, T> {
    pub(crate) fn new(topics: impl Iterator<Item = (&'a str, T)>) -> Self {
        let mut topics = Vec::from_iter(topics);
        topics.sort_unstable();
        topics.dedup();
        Self(topics)
    }

    pub(crate) fn candidates(&self, subscription: &str) -> &[(&'a str, T)] {
        let start = unwrapped(subscription).split(['+', '#']).next().unwrap_or_default();
        let start = start.strip_suffix('/').unwrap_or(start);
        let rest = &self.0[self.0.partition_point(|&(topic, _)| topic < start)..];
        &rest[..rest.partition_point(|(topic, _)| topic.starts_with(start))]
    }

    pub(crate) fn matching(&self, subscription: &str) -> impl Iterator<Item = &(&'a str, T)> {
        self.candidates(subscription).iter().filter(move |(topic, _)| matches(subscription, topic))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_knows_the_boundaries() {
        let topics = ["$SYS/a", "/a", "a", "a/", "a/b", "a/b/c", "a!", "ab"];
        let sorted = Sorted::new(topics.into_iter().map(|topic| (topic, ())));
        for (filter, wanted) in [
            ("a/#", "a a/ a/b a/b/c"),
            ("a/+", "a/ a/b"),
            ("+/a", "/a"),
            ("/#", "/a"),
            ("a", "a"),
            ("$share/g/+", "a a! ab"),
            ("$share/g/$SYS/#", "$SYS/a"),
        ] {
            let found = Vec::from_iter(sorted.matching(filter).map(|&(topic, ())| topic));
            assert_eq!(found.join(" "), wanted, "{filter}");
        }
    }
}
