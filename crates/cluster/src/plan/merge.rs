//! Choosing wider patterns that take the place of several.
//!
//! A level that few patterns share, such as a device's id, says little about which messages are
//! wanted. So each pattern gives up its rarest levels first, and those that then agree are merged.

use std::cmp::Reverse;

use ahash::{AHashMap, AHashSet};
use topicroute::trie::Trie;
use topicroute::{Limits, TopicFilter, TopicFilterBuf, TopicName};

/// How much a pattern gives up.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// It has up to this many `+`, its own included.
    wildcards: usize,
    /// It keeps this many literal levels, of which the class is one.
    kept: usize,
    /// Whether patterns of different lengths may merge, under a `#`.
    joins_lengths: bool,
}

/// From the mildest to the one that merges everything.
pub(super) const STEPS: [Step; 13] = {
    const fn step(wildcards: usize, kept: usize, joins_lengths: bool) -> Step {
        Step { wildcards, kept, joins_lengths }
    }
    const ANY: usize = usize::MAX;
    [
        step(1, 2, false),
        step(1, 2, true),
        step(2, 2, false),
        step(2, 2, true),
        step(3, 2, false),
        step(3, 2, true),
        step(5, 2, false),
        step(5, 2, true),
        step(ANY, 2, false),
        step(ANY, 2, true),
        step(ANY, 1, false),
        step(ANY, 1, true),
        step(ANY, 0, true),
    ]
};

impl Step {
    /// Patterns that save at least `excess` subscriptions, or all that this step can.
    pub(super) fn merges<'a>(
        self,
        patterns: impl Iterator<Item = &'a TopicFilterBuf>,
        excess: usize,
    ) -> Vec<TopicFilterBuf> {
        let patterns = Vec::from_iter(patterns.map(|pattern| Vec::from_iter(pattern.levels())));
        let mut uses = AHashMap::<_, usize>::new();
        for level in patterns.iter().flat_map(|levels| levels.iter().copied().enumerate()) {
            *uses.entry(level).or_default() += 1;
        }
        let mut alike = AHashMap::<_, Vec<&[&str]>>::new();
        for levels in &patterns {
            alike.entry(self.outline(levels, &uses)).or_default().push(levels);
        }
        let mut sets = Vec::from_iter(alike.into_iter().filter(|(_, set)| set.len() > 1));
        // The largest save the most for each level that is given up.
        sets.sort_unstable_by(|(a, one), (b, other)| other.len().cmp(&one.len()).then(a.cmp(b)));
        let (mut merges, mut saved) = (Vec::new(), 0);
        for (_, set) in sets {
            if saved >= excess {
                break;
            }
            saved += set.len() - 1;
            merges.push(narrowest_cover(&set));
        }
        merges
    }

    /// What is left of a pattern.
    fn outline<'a>(
        self,
        levels: &[&'a str],
        uses: &AHashMap<(usize, &'a str), usize>,
    ) -> Vec<&'a str> {
        let mut literals = Vec::from_iter((0..levels.len()).filter(|&at| !is_wild(levels[at])));
        literals.sort_by_cached_key(|&at| (uses[&(at, levels[at])], Reverse(at)));
        // The class goes last, however rare it is.
        literals.sort_by_key(|&at| at == 0);
        let own = levels.iter().filter(|&&level| level == "+").count();
        let given_up =
            self.wildcards.saturating_sub(own).min(literals.len().saturating_sub(self.kept));
        let mut outline = levels.to_vec();
        literals[..given_up].iter().for_each(|&at| outline[at] = "+");
        while outline.pop_if(|last| self.joins_lengths && is_wild(last)).is_some() {}
        outline
    }
}

/// The filters that cover others. Merging into one of those brings no more traffic.
pub(super) fn covering(filters: &AHashSet<TopicFilterBuf>) -> Vec<TopicFilterBuf> {
    let wild = Vec::from_iter(filters.iter().filter(|filter| filter.levels().any(is_wild)));
    if wild.is_empty() {
        return Vec::new();
    }
    let (index, mut found) = (Trie::new(), AHashSet::new());
    wild.iter().enumerate().for_each(|(position, filter)| _ = index.insert(filter, position));
    for filter in filters {
        for_each_near(&index, filter, |position| {
            if wild[position] != filter && wild[position].covers(filter) {
                found.insert(position);
            }
        });
    }
    found.into_iter().map(|position| wild[position].clone()).collect()
}

fn narrowest_cover(patterns: &[&[&str]]) -> TopicFilterBuf {
    let mut cover = Vec::new();
    for position in 0.. {
        let mut levels = patterns.iter().map(|levels| levels.get(position).copied());
        let first = levels.next().flatten();
        let level = levels.fold(first, |so_far, level| match (so_far, level) {
            _ if so_far == level => level,
            (None | Some("#"), _) | (_, None | Some("#")) => Some("#"),
            _ => Some("+"),
        });
        cover.extend(level);
        if matches!(level, None | Some("#")) {
            break;
        }
    }
    let cover = cover.join("/");
    TopicFilter::new_within(&cover, Limits::PROTOCOL).expect("its levels are a filter's").to_owned()
}

fn is_wild(level: &str) -> bool {
    level == "+" || level == "#"
}

/// Visits every pattern that covers `filter` and maybe others, by matching one of its names.
pub(super) fn for_each_near<V>(index: &Trie<V>, filter: &TopicFilter, visit: impl FnMut(V))
where
    V: Copy + Eq + std::hash::Hash + Send + Sync + 'static,
{
    let name = filter.as_str().replace(['+', '#'], "-");
    let name = TopicName::new_within(&name, Limits::PROTOCOL).expect("it has no wildcard left");
    index.for_each_match(name, visit);
}
