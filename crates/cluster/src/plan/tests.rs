use std::collections::BTreeSet;

use super::*;

/// A plan, and the subscriptions that following its changes gives.
struct Followed(Plan, BTreeSet<String>);

impl Followed {
    fn new(budget: usize, filters: impl IntoIterator<Item = String>) -> Self {
        let mut followed = Self(Plan::new(budget), BTreeSet::new());
        filters.into_iter().for_each(|filter| followed.0.add(classed(&filter)));
        followed
    }

    fn remove(&mut self, filters: impl IntoIterator<Item = String>) {
        filters.into_iter().for_each(|filter| self.0.remove(&classed(&filter)));
    }

    fn follow(&mut self) {
        for (pattern, is_wanted) in self.0.changes.take() {
            let text = pattern.to_string();
            assert!(
                if is_wanted { self.1.insert(text) } else { self.1.remove(&text) },
                "{pattern}"
            );
        }
        assert!(self.1.len() == self.0.subscriptions() && self.1.len() <= self.0.budget);
    }

    /// How many subscriptions there are once it has narrowed, and those that have a `+`.
    fn settle(&mut self) -> (usize, Vec<&str>) {
        self.0.narrow();
        self.follow();
        (self.1.len(), self.1.iter().filter(|it| it.contains('+')).map(|it| &it[2..]).collect())
    }
}

fn classed(filter: &str) -> TopicFilterBuf {
    let filter = TopicFilter::new(filter).unwrap();
    crate::wire::keys::with_class(filter, &mut String::new()).unwrap().to_owned()
}

fn each(numbers: std::ops::Range<usize>, form: &str) -> impl Iterator<Item = String> {
    numbers.map(move |n| form.replace('N', &n.to_string()))
}

#[test]
fn nothing_is_widened_within_the_budget() {
    let mut plan = Followed::new(100, each(0..100, "dev/N/cmd"));
    assert_eq!(plan.settle(), (100, vec![]));
    plan.0.add(classed("dev/100/cmd"));
    assert_eq!(plan.settle(), (1, vec!["dev/+/cmd"]));
    plan.remove(each(0..1, "dev/N/cmd"));
    assert_eq!(plan.settle(), (100, vec![]));
}

#[test]
fn only_the_levels_that_differ_are_given_up_and_only_where_needed() {
    let devices = each(0..500, "dev/N/cmd/#").chain(each(0..500, "dev/N/cfg"));
    let others = each(0..500, "N/to/N").chain(each(0..20, "app/N/in")).chain(each(0..1, "$x/N"));
    let mut plan = Followed::new(100, others.chain(devices));
    assert_eq!(plan.settle(), (3 + 21, vec!["+/to/+", "dev/+/cfg", "dev/+/cmd/#"]));
}

#[test]
fn a_filter_that_covers_others_takes_them_in_first() {
    let filters = each(0..40, "a/N").chain(each(0..70, "b/N")).chain(["a/#".to_owned()]);
    let mut plan = Followed::new(100, Vec::from_iter(filters).into_iter().rev());
    assert_eq!(plan.settle(), (71, vec![]));
    plan.remove(["a/#".to_owned()]);
    assert_eq!(plan.settle(), (71, vec!["a/+"]));
}

#[test]
fn a_fleet_is_widened_to_its_plants_and_narrowed_as_they_leave() {
    let fleet = |plants: std::ops::Range<usize>| {
        plants.flat_map(|plant| (0..200).map(move |n| format!("eu/{plant}/dev-{plant}-{n}/cmd")))
    };
    let mut plan = Followed::new(100, fleet(0..150));
    assert_eq!(plan.settle(), (1, vec!["eu/+/+/cmd"]));
    plan.remove(fleet(2..150));
    assert_eq!(plan.settle(), (2, vec!["eu/0/+/cmd", "eu/1/+/cmd"]));
}

#[test]
fn every_filter_is_covered_within_the_budget_whatever_comes_and_goes() {
    for (seed, budget) in (0..).zip([1, 2, 3, 5, 8, 17, 40]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut plan, mut filters) = (Followed::new(budget, []), BTreeSet::new());
        for turn in 0..1500 {
            let levels =
                (0..random.usize(1..5)).map(|_| ["a", "b", "", "+", "$d"][random.usize(..5)]);
            let filter = Vec::from_iter(levels).join("/") + ["", "", "/#"][random.usize(..3)];
            if turn % 300 >= 170 && !filters.is_empty() {
                let leaver = filters.iter().nth(random.usize(..filters.len())).cloned().unwrap();
                plan.remove(filters.take(&leaver));
            } else if !filter.is_empty() && filters.insert(filter.clone()) {
                plan.0.add(classed(&filter));
            }
            if random.u8(..4) == 0 {
                plan.0.narrow();
                assert!(filters.len() > budget || plan.0.widened() == 0);
            }
            plan.follow();
            let patterns = Vec::from_iter(plan.1.iter().map(|it| TopicFilter::new(it).unwrap()));
            for filter in filters.iter().map(|filter| classed(filter)) {
                assert!(patterns.iter().any(|it| it.covers(&filter)), "{filter} with seed {seed}");
            }
            assert_eq!(plan.0.filters(), filters.len());
        }
        plan.0.clear();
        assert_eq!(plan.settle(), (0, vec![]));
    }
}
