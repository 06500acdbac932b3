//! Matching a group of names at once, and giving out their values name by name.

use crate::index::Index;
use crate::raw::{Split, Values};
use crate::shapes::SLOTS;
use crate::sync;

/// The most names in one search: enough to keep the memory system busy.
pub(crate) const GROUP: usize = 16;

/// Names that match this many filters between them keep it as busy, and more would only push each
/// other's nodes out of the cache.
const WIDE: usize = 48;

/// The room for hits that is kept between groups.
const KEPT_HITS: usize = 8192;

/// Ends a name's list of hits.
const NO_HIT: usize = usize::MAX;

struct Hit<'g, V> {
    values: Values<'g, V>,
    /// The same name's next hit.
    next: usize,
}

/// Scratch space.
#[derive(Default)]
pub(crate) struct Batch {
    splits: [Split; GROUP],
    /// Empty. Its items are the size of a hit, which cannot be kept since it borrows.
    spare: Vec<[usize; 4]>,
    /// How many filters the last names matched, on average.
    hits_a_name: usize,
}

/// An empty vector of another type. Collecting in place keeps the memory, if the sizes are equal.
fn reuse<A, B>(vector: Vec<A>) -> Vec<B> {
    vector.into_iter().filter_map(|_| None).collect()
}

impl Batch {
    /// Matches up to [`GROUP`] names. All of one's values come before any of the next one's.
    pub(crate) fn run<V: Copy>(
        &mut self,
        index: &Index<V>,
        names: &[&[u8]],
        mut visit: impl FnMut(usize, V),
    ) {
        let mut done = 0;
        while done < names.len() {
            let part =
                &names[done..names.len().min(done + (WIDE / self.hits_a_name.max(1)).max(1))];
            self.hits_a_name = self
                .run_together(index, part, |name, value| visit(done + name, value))
                / part.len();
            done += part.len();
        }
    }

    /// Says how many filters they matched.
    fn run_together<V: Copy>(
        &mut self,
        index: &Index<V>,
        names: &[&[u8]],
        mut visit: impl FnMut(usize, V),
    ) -> usize {
        let guard = &sync::pin();
        let reader = index.reader(guard);
        let mut count = 0;
        if let [name] = names {
            reader.search_one(
                name,
                &mut self.splits[0],
                #[inline(always)]
                |values| {
                    count += 1;
                    values.for_each(|value| visit(0, value));
                },
            );
            return count;
        }
        let (mut hits, mut firsts) = (reuse(std::mem::take(&mut self.spare)), [NO_HIT; GROUP]);
        reader.search::<GROUP, { 3 * SLOTS }>(
            names,
            &mut self.splits[..names.len()],
            #[inline(always)]
            |name, values| {
                if reader.keeps_order() {
                    count += 1;
                    values.for_each(|value| visit(name, value));
                } else {
                    let next = std::mem::replace(&mut firsts[name], hits.len());
                    hits.push(Hit { values, next });
                }
            },
        );
        for (name, mut next) in firsts.into_iter().enumerate() {
            while let Some(hit) = hits.get(next) {
                hit.values.for_each(|value| visit(name, value));
                next = hit.next;
            }
        }
        count += hits.len();
        if hits.capacity() <= KEPT_HITS {
            self.spare = reuse(hits);
        }
        count
    }
}
