//! The lists that rmqtt's HTTP API shows.

use rmqtt::types::{Id, SubsSearchParams, SubsSearchResult};
use topicroute::{Limits, SubscriptionQuery, TopicName};

use crate::options;
use crate::subscribers::{Subscribers, plain};

const PAGE: usize = 1000;

impl Subscribers {
    /// It reads a page at a time, so take only what is needed.
    pub(crate) fn list<'a>(
        &'a self,
        query: SubscriptionQuery<'a>,
    ) -> impl Iterator<Item = SubsSearchResult> + 'a {
        let page = move |from| self.router.subscriptions(query, from, PAGE);
        let pages =
            std::iter::successors(Some(page(None)), move |last| Some(page(Some(last.next?))));
        pages.flat_map(|page| page.items).filter_map(|found| {
            let id =
                Id::clone(&*self.connections.get(&self.router.session_key(&found.client_id)?)?);
            Some(SubsSearchResult {
                node_id: id.node_id,
                clientid: id.client_id.clone(),
                client_addr: id.remote_addr,
                topic: found.filter.filter().as_str().into(),
                opts: options::theirs(found.options, found.filter.share_name()),
            })
        })
    }

    pub(crate) fn search(&self, search: &SubsSearchParams) -> Vec<SubsSearchResult> {
        let query = match (&search.topic, &search._match_topic, &search.clientid) {
            (Some(filter), ..) => plain(filter).map(SubscriptionQuery::Filter),
            (_, Some(topic), _) => {
                TopicName::new_within(topic, Limits::PROTOCOL).ok().map(SubscriptionQuery::Matching)
            }
            (.., Some(client_id)) => Some(SubscriptionQuery::Of(client_id)),
            _ => Some(SubscriptionQuery::All),
        };
        let is_wanted = |found: &SubsSearchResult| {
            search.clientid.as_ref().is_none_or(|id| **id == *found.clientid)
                && search.qos.is_none_or(|qos| qos == found.opts.qos_value())
                && search
                    .share
                    .as_ref()
                    .is_none_or(|group| found.opts.shared_group() == Some(group))
        };
        query
            .into_iter()
            .flat_map(|query| self.list(query))
            .filter(is_wanted)
            .take(search._limit)
            .collect()
    }
}
