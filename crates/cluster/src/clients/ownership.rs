//! The record of who has a client id.

use topicroute::Portable;

use super::registry;
use crate::link::state::Link;
use crate::wire::dialogue::Holder;
use crate::wire::keys;
use crate::wire::parcel::{decode, encode};

/// The claims that a record lists. The earlier ones matter if a node died before its own was granted.
const MOST_HOLDERS: usize = 4;

fn subject<P>(link: &Link<P>, client_id: &str) -> String {
    link.streams.subject('k', &format!("c.{:032x}", u128::from_be_bytes(keys::id_of(client_id))))
}

/// The record's place, and its claims with the latest first. An id that nobody has gives 0 and none.
pub(crate) async fn read<P: Portable>(link: &Link<P>, client_id: &str) -> (u64, Vec<Holder>) {
    let latest = registry::latest(link, &subject(link, client_id)).await;
    (latest.sequence, holders(&latest.body))
}

fn holders(record: &[u8]) -> Vec<Holder> {
    decode(record).unwrap_or_default()
}

/// Adds a claim, if there is none or `may_follow` says so of the ones so far. Gives its place, and the
/// claims before it.
pub(crate) async fn add<P: Portable>(
    link: &Link<P>,
    client_id: &str,
    mine: &Holder,
    may_follow: impl Fn(&[Holder]) -> bool,
) -> Option<(u64, Vec<Holder>)> {
    let subject = subject(link, client_id);
    loop {
        let latest = registry::latest(link, &subject).await;
        let earlier = Some(holders(&latest.body)).filter(|it| it.is_empty() || may_follow(it))?;
        let others = earlier.iter().filter(|holder| holder.node != mine.node);
        let record = Vec::from_iter([mine].into_iter().chain(others).take(MOST_HOLDERS));
        if let Some(written) = registry::swap(link, &subject, &latest, encode(&record).into()).await
        {
            let rivals =
                written.rivals.iter().rev().filter_map(|it| holders(it).into_iter().next());
            return Some((written.sequence, rivals.chain(earlier).collect()));
        }
    }
}

/// Leaves any claim that has followed the one at `sequence`.
pub(crate) async fn delete<P: Portable>(link: &Link<P>, client_id: &str, sequence: u64) {
    registry::delete(link, &subject(link, client_id), Some(sequence)).await;
}
