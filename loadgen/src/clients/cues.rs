//! When a client is to leave, come back, or change its subscriptions.

use std::future::pending;
use std::time::Duration;

use tokio::time::sleep_until;

use super::shared::Shared;
use crate::behavior::Behavior;
use crate::clock::nanos;
use crate::scenario::Change;

#[derive(Clone, Copy)]
pub(super) enum Cue {
    Stage(Change),
    /// Each for this long.
    Unsubscribe(Duration),
    Disconnect(Duration),
}

pub(super) struct Cues {
    member: usize,
    next_stage: usize,
}

impl Cues {
    pub(super) fn new(member: usize) -> Self {
        Self { member, next_stage: 0 }
    }

    /// Cues come only while messages are being published. Cancelling it loses none.
    pub(super) async fn next(&mut self, shared: &Shared) -> Cue {
        let (member, conduct) =
            (&shared.fleet.members[self.member], &shared.fleet.class_of(self.member).conduct);
        if let Some(cycle) = conduct.behavior.cycle() {
            // A replay that is cut short could not be checked, so its subscriber lets its turn pass.
            loop {
                shared.publishing.turn(cycle, member.stagger, shared.clock).await;
                if !shared.tracker.lock().is_replaying(self.member) {
                    let is_churn = matches!(conduct.behavior, Behavior::Churn(_));
                    return if is_churn {
                        Cue::Unsubscribe(cycle.away())
                    } else {
                        Cue::Disconnect(cycle.away())
                    };
                }
            }
        }
        if let Some((stage, time, change)) =
            conduct.stages.next_change(member.rank, self.next_stage)
        {
            let began =
                shared.stages.subscribe().wait_for(Option::is_some).await.map_or(None, |it| *it);
            sleep_until(shared.clock.instant(began.unwrap_or(0) + nanos(time)).into()).await;
            if shared.publishing.is_on() {
                self.next_stage = stage + 1;
                return Cue::Stage(change);
            }
        }
        pending().await
    }
}
