//! The record of who has a client id.

use topicroute::Portable;

use crate::link::state::Link;
use crate::link::streams::Stream;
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
    let found =
        link.control.get(&link.streams.name(Stream::Clients), &subject(link, client_id)).await;
    found
        .map(|(sequence, bytes)| (sequence, decode(&bytes).unwrap_or_default()))
        .unwrap_or_default()
}

/// Adds a claim, if `may_follow` says so of the ones so far. Gives its place, or 0 if it has been
/// followed already, and the claims before it.
pub(crate) async fn add<P: Portable>(
    link: &Link<P>,
    client_id: &str,
    mine: &Holder,
    may_follow: impl Fn(&[Holder]) -> bool,
) -> Option<(u64, Vec<Holder>)> {
    // Most ids are new, but a write that fails can make the replicas of NATS 2.9 drift apart.
    let (mut sequence, mut earlier) = read(link, client_id).await;
    while may_follow(&earlier) || sequence == 0 {
        let others = earlier.iter().filter(|holder| holder.node != mine.node);
        let record = Vec::from_iter([mine].into_iter().chain(others).take(MOST_HOLDERS));
        if let Some(place) =
            link.control.swap(&subject(link, client_id), sequence, encode(&record)).await
        {
            return Some((place, earlier));
        }
        // It may have succeeded after all, with only its answer lost.
        let (place, now) = read(link, client_id).await;
        match now.iter().position(|holder| holder.token == mine.token) {
            Some(position) => return Some((if position == 0 { place } else { 0 }, earlier)),
            None => (sequence, earlier) = (place, now),
        }
    }
    None
}

/// Does nothing if another claim has followed.
pub(crate) async fn delete<P: Portable>(link: &Link<P>, sequence: u64) {
    link.control.delete(&link.streams.name(Stream::Clients), sequence).await;
}
