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

#[cfg(test)]
mod tests {
    use super::*;

    fn subscribe(subscribers: &Subscribers, client: &str, filter: &str, group: Option<&str>) {
        let qos = topicroute::QoS::new(u8::from(group.is_some())).unwrap();
        let options = options::theirs(topicroute::SubscriptionOptions::new().qos(qos), group);
        subscribers.add(filter, Id::new(1, 0, None, None, client.into(), None), &options).unwrap();
    }

    #[test]
    fn a_search_applies_each_of_its_terms() {
        let subscribers = Subscribers::new();
        subscribe(&subscribers, "ann", "lab/+", None);
        subscribe(&subscribers, "ann", "hall", None);
        subscribe(&subscribers, "bob", "lab/+", Some("g"));
        subscribe(&subscribers, "bob", "#", None);
        let search = |set: fn(&mut SubsSearchParams)| {
            let mut search = SubsSearchParams { _limit: 10, ..Default::default() };
            set(&mut search);
            let found = subscribers.search(&search).into_iter();
            let mut found = Vec::from_iter(found.map(|it| format!("{} {}", it.clientid, it.topic)));
            found.sort();
            found
        };
        assert_eq!(search(|_| ()), ["ann hall", "ann lab/+", "bob #", "bob lab/+"]);
        assert_eq!(search(|it| it.topic = Some("lab/+".into())), ["ann lab/+", "bob lab/+"]);
        assert_eq!(search(|it| it._match_topic = Some("hall".into())), ["ann hall", "bob #"]);
        assert_eq!(search(|it| it.clientid = Some("ann".into())), ["ann hall", "ann lab/+"]);
        assert_eq!(search(|it| it.share = Some("g".into())), ["bob lab/+"]);
        assert_eq!(search(|it| it.qos = Some(1)), ["bob lab/+"]);
        assert_eq!(search(|it| it._limit = 3).len(), 3);
        assert!(search(|it| it.topic = Some("lab/#/x".into())).is_empty());
    }

    #[test]
    fn a_list_goes_on_past_its_first_page() {
        let subscribers = Subscribers::new();
        (0..=2 * PAGE).for_each(|n| subscribe(&subscribers, "ann", &n.to_string(), None));
        assert_eq!(subscribers.list(SubscriptionQuery::All).count(), 2 * PAGE + 1);
    }
}
