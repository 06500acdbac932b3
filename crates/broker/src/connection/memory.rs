//! A connection's part of the memory budget.

use std::time::Instant;

use topicroute::OutboundAliases;
use topicroute_wire::{Fault, Reason};

use super::Connection;
use super::progress::Progress;
use super::state::{Client, State};

/// The reservation changes in steps of this, and not with every packet.
const STEP: usize = 512;

impl Connection {
    /// Ends a turn that read and wrote `moved` bytes: frees what is not needed, and counts the rest.
    pub(super) fn account(
        &mut self,
        is_busy: bool,
        moved: usize,
        now: Instant,
    ) -> Result<(), Fault> {
        self.input.trim(is_busy, &self.broker);
        let unwritten = self.peer.output.account(is_busy, &self.broker.buffers);
        // What waits for the disk is no fault of the client's.
        self.check_progress(if self.peer.is_backed_up { unwritten } else { 0 }, moved, now)?;
        self.count_state()
    }

    /// Otherwise a few unfinished uploads, or unread downloads, would hold up all large packets.
    fn check_progress(
        &mut self,
        unwritten: usize,
        moved: usize,
        now: Instant,
    ) -> Result<(), Fault> {
        let (upload, buffers) = (self.input.upload_bytes(), &self.broker.buffers);
        let held = upload + unwritten;
        if held == 0 {
            self.progress = None;
            return Ok(());
        }
        let progress = self.progress.get_or_insert(Progress { since: now, bytes: 0 });
        progress.bytes += moved;
        let is_enough = progress.bytes >= (held / 64).min(64 << 10);
        let is_over = progress.deadline() <= now;
        let is_needed = upload > 0 && buffers.is_exhausted() || buffers.is_exhausted_by_output();
        if is_over && !is_enough && is_needed {
            let detail = "the client stalled in mid-packet while the memory for buffers was spent";
            return Err(Fault::new(Reason::QuotaExceeded, detail));
        } else if is_over || is_enough {
            *progress = Progress { since: now, bytes: 0 };
        }
        Ok(())
    }

    /// Handshakes and held replies have limits of their own, and are counted even beyond the budget.
    /// Aliases are not.
    fn count_state(&mut self) -> Result<(), Fault> {
        let (State::Connected(client), Some(memory)) = (&mut self.state, &mut self.memory) else {
            return Ok(());
        };
        let client = &mut **client;
        client.handshakes.shrink();
        let fixed = self.fixed_bytes
            + client.claim.client_id().len()
            + client.handshakes.bytes()
            + self.peer.waits.as_ref().map_or(0, |waits| waits.bytes());
        let total = |client: &Client| {
            let aliases = client.inbound_aliases.bytes() + client.outbound_aliases.bytes();
            (fixed + aliases).next_multiple_of(STEP)
        };
        if total(client) != memory.bytes() && memory.resize(total(client)).is_err() {
            client.outbound_aliases = OutboundAliases::new(0);
            if client.inbound_aliases.bytes() > client.counted_alias_bytes {
                let detail = "the memory budget has no room for another topic alias";
                return Err(Fault::new(Reason::QuotaExceeded, detail));
            }
            memory.force_resize(total(client));
        }
        client.counted_alias_bytes = client.inbound_aliases.bytes();
        Ok(())
    }
}
