//! One session's own list of its subscriptions, which is what makes ending it cheap.

use ahash::AHashMap;
use topicroute_topic::{SubscriptionFilter, SubscriptionFilterBuf};

use crate::types::error::SubscribeError;
use crate::types::heap;
use crate::types::options::Quota;
use crate::types::subscription::SubscriptionOptions;

type Table = AHashMap<SubscriptionFilterBuf, SubscriptionOptions>;

#[derive(Default)]
pub(crate) struct Filters {
    bytes: usize,
    /// Most sessions have one plain subscription, and so need no table.
    first: Option<(SubscriptionFilterBuf, SubscriptionOptions)>,
    more: Option<Box<More>>,
}

/// Shared ones are apart, since attaching and detaching have to visit them and no others.
#[derive(Default)]
struct More {
    plain: Table,
    shared: Table,
}

impl More {
    fn table(&mut self, filter: &SubscriptionFilter) -> &mut Table {
        if filter.share_name().is_some() { &mut self.shared } else { &mut self.plain }
    }
}

impl Filters {
    /// The memory of one filter here.
    pub(crate) fn cost(filter: &SubscriptionFilter) -> usize {
        heap::text(filter.as_str())
            + heap::element::<(SubscriptionFilterBuf, SubscriptionOptions)>()
    }

    /// Whether `quota` has room for a new filter.
    pub(crate) fn admit(
        &self,
        filter: &SubscriptionFilter,
        quota: Quota,
    ) -> Result<(), SubscribeError> {
        let (limit, bytes) = (quota.subscriptions as usize, quota.filter_bytes as usize);
        if self.len() >= limit {
            Err(SubscribeError::TooManySubscriptions { limit })
        } else if self.bytes + filter.as_str().len() > bytes {
            Err(SubscribeError::FiltersTooLarge { limit: bytes })
        } else {
            Ok(())
        }
    }

    pub(crate) fn len(&self) -> usize {
        let more = self.more.as_ref().map_or(0, |more| more.plain.len() + more.shared.len());
        usize::from(self.first.is_some()) + more
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&SubscriptionFilter, SubscriptionOptions)> {
        let more = self.more.iter().flat_map(|more| more.plain.iter().chain(&more.shared));
        let first = self.first.iter().map(|(filter, options)| (filter, options));
        first.chain(more).map(|(filter, options)| (&**filter, *options))
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &SubscriptionFilter> {
        self.more.iter().flat_map(|more| more.shared.keys()).map(|name| &**name)
    }

    pub(crate) fn get_mut(
        &mut self,
        filter: &SubscriptionFilter,
    ) -> Option<&mut SubscriptionOptions> {
        match &mut self.first {
            Some((first, options)) if **first == *filter => Some(options),
            _ => self.more.as_mut()?.table(filter).get_mut(filter),
        }
    }

    /// For a filter that it does not have.
    pub(crate) fn add(&mut self, filter: &SubscriptionFilter, options: SubscriptionOptions) {
        self.bytes += filter.as_str().len();
        if self.first.is_none() && filter.share_name().is_none() {
            self.first = Some((filter.to_owned(), options));
        } else {
            self.more.get_or_insert_default().table(filter).insert(filter.to_owned(), options);
        }
    }

    pub(crate) fn remove(&mut self, filter: &SubscriptionFilter) -> bool {
        let was_there = self.take(filter);
        self.bytes -= if was_there { filter.as_str().len() } else { 0 };
        was_there
    }

    fn take(&mut self, filter: &SubscriptionFilter) -> bool {
        if self.first.take_if(|(first, _)| **first == *filter).is_some() {
            return true;
        }
        let Some(table) = self.more.as_mut().map(|more| more.table(filter)) else { return false };
        let was_there = table.remove(filter).is_some();
        if table.len() * 4 < table.capacity() {
            table.shrink_to_fit();
        }
        self.more.take_if(|more| more.plain.is_empty() && more.shared.is_empty());
        was_there
    }
}
