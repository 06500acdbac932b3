//! Slowing the publishers of a subscriber that is behind, and letting them go on.

use std::mem;

use super::pace::{Load, Pace, QUOTA};
use super::ready_list::Ready;
use super::replay_list::Replays;
use super::state::{AttachState, Inbox, Waiters};
use crate::effects::buffer::{Effects, RoomNotice};
use crate::types::keys::GroupKey;
use crate::types::options::{InboxOptions, Overflow};
use crate::types::room::Room;

/// Waiting publishers go on once the load has fallen by this much, or by half the soft limit.
const STEP: Load = Load { copies: 128, bytes: 256 << 10 };

impl<P> Inbox<P> {
    /// Starts a new connection, which fences any older one and will get the held copies again.
    pub(crate) fn connect(&mut self, options: InboxOptions, effects: &mut Effects<'_, P>) {
        self.connection = self.connection.wrapping_add(1);
        self.options = options;
        if self.len() > 0 {
            self.extras().aged_from = effects.time.recent();
        }
        if let Some(extras) = &mut self.extras {
            extras.held.rewind();
        }
        // A takeover leaves the inbox as full as it was, but its options may not ask for a wait.
        if !self.is_behind(effects.fair_share) {
            self.forget_pace(effects);
        } else if let Some(strain) = self.strain_mut() {
            // A stalled connection must not cost the one that replaces it any copies.
            strain.pace.take_if(|pace| pace.is_stalled);
        }
        self.notify_groups(effects);
    }

    /// Wakes the receiver, and unless the session is still attached, the waiting publishers.
    pub(crate) fn set_state(&mut self, state: AttachState, effects: &mut Effects<'_, P>) {
        self.state = state;
        effects.wake(self.waker.take());
        if let Some(link) = self.worker.take() {
            effects.wake(link.list.push(Ready::Failed { token: link.token }));
        }
        if state != AttachState::Attached {
            self.forget_pace(effects);
        }
    }

    /// Whether it must not lose a copy of this kind, as of its last review.
    #[inline]
    pub(crate) fn protects(&self, is_reliable: bool) -> bool {
        self.slows_publishers_of(is_reliable) && !self.is_stalled()
    }

    /// Whether the copies that slow publishers are past the soft limit, or past a fair share of a
    /// budget that is running out.
    #[inline]
    pub(crate) fn is_behind(&self, fair_share: usize) -> bool {
        self.slows_publishers_of(true)
            && (self.is_past(self.options.soft_percent) || self.load().weight() > fair_share)
    }

    /// Whether it is behind or has been of late, so that what it takes decides if it has stalled.
    pub(crate) fn is_paced(&self) -> bool {
        self.strain().is_some_and(|strain| strain.pace.is_some())
    }

    /// Asks the publisher of the copies just pushed to wait, if the subscriber is behind on their kind.
    #[inline]
    pub(crate) fn apply_backpressure(&mut self, is_reliable: bool, effects: &mut Effects<'_, P>) {
        if self.slows_publishers_of(is_reliable) && self.is_behind(effects.fair_share) {
            self.add_waiting_publisher(effects);
        }
    }

    #[cold]
    fn add_waiting_publisher(&mut self, effects: &mut Effects<'_, P>) {
        if let Some(waiters) = self.waiters(effects) {
            effects.wait_for(waiters.publishers.get_or_insert_default());
        }
    }

    /// How well it can take a copy of this size from `group`. Unless it is free, it will tell the
    /// group when that may have changed.
    #[inline]
    pub(crate) fn room_for(
        &mut self,
        group: GroupKey,
        size: usize,
        effects: &mut Effects<'_, P>,
    ) -> Room {
        let fits = !matches!(self.state, AttachState::Failed(_)) && self.make_room(size, effects);
        if fits && !self.is_behind(effects.fair_share) && !self.is_stalled() {
            return Room::Free;
        }
        self.report_lack_of_room(group, fits, effects)
    }

    #[cold]
    fn report_lack_of_room(
        &mut self,
        group: GroupKey,
        fits: bool,
        effects: &mut Effects<'_, P>,
    ) -> Room {
        if self.is_behind(effects.fair_share)
            && let Some(waiters) = self.waiters(effects)
        {
            waiters.groups.insert(group);
        }
        let room = match (fits, self.protects(true)) {
            (true, true) => return Room::Behind,
            (false, true) => Room::OverLimit,
            (true, false) => Room::Stalled,
            (false, false) => Room::Full,
        };
        self.mark_active(effects);
        self.strained().passed_over_by.insert(group);
        room
    }

    /// Looks for a stall, and says whether the inbox must stay on the list of awaited ones.
    pub(crate) fn review_wait(&mut self, effects: &mut Effects<'_, P>) -> bool {
        self.review_pace(effects);
        self.is_awaited = self.strain().is_some_and(|strain| strain.waiters.is_some());
        self.is_awaited
    }

    /// Counts bytes that the subscriber took, though no copy left.
    pub(crate) fn report_progress(&mut self, bytes: usize, effects: &mut Effects<'_, P>) {
        self.after_take(Load { copies: 0, bytes }, effects);
    }

    /// To be called when the subscriber has received or settled copies.
    #[inline]
    pub(super) fn after_take(&mut self, taken: Load, effects: &mut Effects<'_, P>) {
        if self.is_paced() && taken.weight() > 0 {
            self.record_progress(taken, effects);
        }
        self.announce_room(effects);
    }

    #[cold]
    fn record_progress(&mut self, taken: Load, effects: &mut Effects<'_, P>) {
        let quota = QUOTA.or_part_of(self.limits(100), 4);
        let (is_behind, load) = (self.is_behind(effects.fair_share), self.load());
        let has_caught_up = load.copies < quota.copies && load.bytes < quota.bytes;
        let strain = self.strained();
        let Some(pace) = &mut strain.pace else { return };
        pace.record(taken, quota, effects.now());
        if !is_behind && strain.waiters.is_none() && (!pace.is_stalled || has_caught_up) {
            strain.pace = None;
        }
    }

    /// Lets go whoever was waiting for copies to leave.
    #[inline]
    pub(super) fn announce_room(&mut self, effects: &mut Effects<'_, P>) {
        let Some(extras) = &self.extras else { return };
        let is_strained = extras.strain.is_some();
        if extras.replays.as_deref().is_some_and(Replays::is_any_pending) {
            self.wake_receiver(effects);
        }
        if is_strained {
            self.ease_strain(effects);
        }
    }

    #[cold]
    fn ease_strain(&mut self, effects: &mut Effects<'_, P>) {
        let load = self.load();
        let has_drained = |Waiters { until, .. }: &Waiters| {
            (load.copies <= until.copies || load.bytes <= until.bytes)
                && !(self.protects_qos_0() && self.is_past(self.options.soft_percent / 2))
        };
        if load.copies == 0 {
            self.forget_pace(effects);
        } else if self.strain().and_then(|strain| strain.waiters.as_ref()).is_some_and(has_drained)
        {
            self.release_backpressure(effects);
            if !self.is_behind(effects.fair_share) {
                self.strained().pace = None;
            }
        }
        self.notify_groups(effects);
    }

    /// Starts to time the subscriber, unless that has begun, and looks for a stall.
    pub(super) fn watch_pace(&mut self, effects: &mut Effects<'_, P>) {
        if !self.is_paced() && !self.protects_qos_0() {
            self.strained().pace = Some(Pace::new(effects.now()));
        }
        self.review_pace(effects);
    }

    pub(super) fn review_pace(&mut self, effects: &mut Effects<'_, P>) {
        if !self.protects_qos_0()
            && let Some(pace) = self.strain_mut().and_then(|strain| strain.pace.as_mut())
            && pace.review(effects.now())
        {
            effects.tally.stalls.add(1);
            self.release_backpressure(effects);
        }
    }

    /// The copies that count towards being behind.
    #[inline]
    pub(super) fn load(&self) -> Load {
        match self.protects_qos_0() {
            true => Load { copies: self.len as usize, bytes: self.bytes },
            false => Load { copies: self.reliable_len as usize, bytes: self.reliable_bytes },
        }
    }

    /// Whether its load is more than this share of either limit.
    #[inline]
    pub(super) fn is_past(&self, percent: u8) -> bool {
        let is_past =
            |load: usize, limit: usize| load as u128 * 100 > limit as u128 * u128::from(percent);
        let load = self.load();
        is_past(load.copies, self.options.messages as usize)
            || is_past(load.bytes, self.options.bytes)
    }

    #[inline]
    fn limits(&self, percent: u8) -> Load {
        let share = |limit: usize| limit.saturating_mul(percent.into()) / 100;
        Load { copies: share(self.options.messages as usize), bytes: share(self.options.bytes) }
    }

    /// Such an inbox never counts as stalled either.
    #[inline]
    fn protects_qos_0(&self) -> bool {
        self.options.overflow == Overflow::Backpressure
    }

    #[inline]
    fn slows_publishers_of(&self, is_reliable: bool) -> bool {
        (is_reliable || self.protects_qos_0())
            && self.options.slows_publishers
            && self.state == AttachState::Attached
    }

    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        let pace = self.strain().and_then(|strain| strain.pace.as_ref());
        pace.is_some_and(|pace| pace.is_stalled) && !self.protects_qos_0()
    }

    /// Those who wait for an inbox that is behind, unless it has stalled.
    fn waiters(&mut self, effects: &mut Effects<'_, P>) -> Option<&mut Waiters> {
        self.watch_pace(effects);
        if self.is_stalled() {
            return None;
        }
        if !self.protects_qos_0() && !mem::replace(&mut self.is_awaited, true) {
            effects.tally.newly_awaited.lock().push(self.key.slot);
        }
        let (load, step) =
            (self.load(), STEP.or_part_of(self.limits(self.options.soft_percent), 2));
        let until = Load {
            copies: load.copies.saturating_sub(step.copies),
            bytes: load.bytes.saturating_sub(step.bytes),
        };
        let new = Waiters { until, publishers: None, groups: Default::default() };
        Some(self.strained().waiters.get_or_insert(new))
    }

    fn release_backpressure(&mut self, effects: &mut Effects<'_, P>) {
        let Some(waiters) = self.strain_mut().and_then(|strain| strain.waiters.take()) else {
            return;
        };
        effects.fire(waiters.publishers);
        for group in waiters.groups {
            effects.notify_group(RoomNotice { group, member: self.key, ends_wait: true });
        }
    }

    fn forget_pace(&mut self, effects: &mut Effects<'_, P>) {
        self.release_backpressure(effects);
        self.strain_mut().into_iter().for_each(|strain| strain.pace = None);
    }

    fn notify_groups(&mut self, effects: &mut Effects<'_, P>) {
        let groups = self.strain_mut().map(|strain| mem::take(&mut strain.passed_over_by));
        for group in groups.into_iter().flatten() {
            effects.notify_group(RoomNotice { group, member: self.key, ends_wait: false });
        }
    }
}
