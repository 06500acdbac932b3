#!/usr/bin/env python3
"""Plants bugs in a copy of the project, one at a time, and shows that each loom model catches one.

It takes some minutes. With --dry-run it only checks that the bugs still fit the source and the models.
"""

import argparse
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from servers import ROOT, expect

COPY = ROOT / "target" / "planted"
MODELS = {"trie": "tests/races.rs", "dispatch": "races.rs"}


@dataclass
class Bug:
    what: str
    crate: str
    file: str
    # The first place that has each key gets its value. White space in a key stands for any.
    edits: dict[str, str]
    caught_by: list[str]


BUGS = [
    Bug("a pruned branch is built on", "trie", "tree/branch.rs",
        {"if children.is_empty() && self.parent.is_some() { return false; }": ""},
        ["insert_against_prune"]),
    Bug("a writer goes down the tree before it locks its leaf", "trie", "tree/write.rs",
        {"let mut locked = self.leaves.lock(hash, edit.guard); let place = self.deepest_branch(edit.pattern, edit.guard);":
         "let place = self.deepest_branch(edit.pattern, edit.guard); let mut locked = self.leaves.lock(hash, edit.guard);"},
        ["two_writers_create_one_filter"]),
    Bug("a table is linked before the sieve has its shape", "trie", "shapes/mod.rs",
        {"self.sieve.set_shape(slot, shape, true, guard); self.tables[slot].store(Some(Arc::new(table)), guard);":
         "self.tables[slot].store(Some(Arc::new(table)), guard); self.sieve.set_shape(slot, shape, true, guard);"},
        ["a_new_shape_is_whole_before_a_second_writer_finds_it"]),
    Bug("an evicted table still takes filters", "trie", "shapes/census.rs",
        {".take_if(|shards| shards.all == 0).is_some()": ".as_ref().is_some_and(|shards| shards.all == 0)"},
        ["insert_against_the_eviction_of_its_shape"]),
    Bug("a shape can get a table while one of its filters is on the way to the tree", "trie", "shapes/mod.rs",
        {"Home::Tree(Some(directory))": "drop(directory); Home::Tree(None)"},
        ["a_filter_is_added_while_its_shape_gets_a_table"]),
    Bug("a class goes when one shard has none left", "trie", "shapes/census.rs",
        {"if *shards == 0 {": "if true {"},
        ["a_class_stays_while_another_thread_counts_it"]),
    Bug("a match sees tree leaves from after its generation", "trie", "tree/walk.rs",
        {"leaf.place().generation <= generation": "leaf.place().generation <= generation.max(99)"},
        ["a_filter_that_moves_to_the_tree_is_met_once"]),
    Bug("the tree is walked before the tables", "trie", "index.rs",
        {"index.shapes.search::<LOOKUPS>(search, &names, &slots, &mut found);": "",
         "splits.iter_mut()": "index.shapes.search::<LOOKUPS>(search, &names, &slots, &mut found); splits.iter_mut()"},
        ["a_filter_that_moves_to_a_table_is_met_once"]),
    Bug("a match sees tables from after its generation", "trie", "shapes/search.rs",
        {"it.generation <= search.generation": "it.generation <= search.generation.max(99)"},
        ["a_slot_changes_hands_under_a_reader"]),
    Bug("a long level is counted outside its lock", "trie", "symbols.rs",
        {"symbol.header.header.uses.fetch_add(": "drop(locked); symbol.header.header.uses.fetch_add("},
        ["a_long_level_is_taken_while_its_last_user_leaves"]),
    Bug("a writer uses a segment that has been copied", "trie", "raw/locked.rs",
        {"state.is_replaced = true;": ""},
        ["a_read_and_a_write_during_a_resize"]),
    Bug("a writer uses a segment that has been merged", "trie", "raw/locked.rs",
        {"= (true, true);": "= (false, false);"},
        ["a_read_and_a_write_during_a_merge"]),
    Bug("a leaf's length does not release its value", "trie", "raw/leaf.rs",
        {"store(length + 1, Release)": "store(length + 1, Relaxed)"},
        ["a_leaf_changes_form_under_a_reader"]),
    Bug("a replaced value ends before its successor begins", "trie", "raw/leaf.rs",
        {"[replaced].store(position, Relaxed);": "[replaced].store(REMOVED, Relaxed); self.end(replaced);"},
        ["a_replacement_is_seen_once"]),
    Bug("a removal hides for a moment what has passed its bucket", "trie", "raw/bucket.rs",
        {"self.tags.store(self.tags.load(Relaxed) &":
         "let tags = self.tags.load(Relaxed); self.tags.store(tags & !PASSED, Release); self.tags.store(tags &"},
        ["a_bucket_is_reused_under_a_reader"]),
    Bug("a leaf is unlinked before its copy is linked", "trie", "raw/segment.rs",
        {"self.bucket(hash, distance).set(slot, new.as_ptr());":
         "[ptr::null_mut(), new.as_ptr()].map(|node| self.bucket(hash, distance).set(slot, node));"},
        ["a_removal_moves_a_standing_subscriber"]),
    Bug("a change is counted before it is made", "trie", "edit.rs",
        {"locked.count_values(1); self.counters.bump(self.pattern, self.guard);": "locked.count_values(1);",
         "locked.insert(leaf);": "self.counters.bump(self.pattern, self.guard); locked.insert(leaf);",
         "locked.count_values(added); self.counters.bump(self.pattern, self.guard);": "locked.count_values(added);",
         "let (change, added) =": "self.counters.bump(self.pattern, self.guard); let (change, added) ="},
        ["an_insert_invalidates_a_cache_that_is_being_filled", "a_removal_invalidates_a_cache_that_is_being_filled"]),
    Bug("a writer looks for the counters with no fence", "trie", "counters.rs",
        {"fence(SeqCst); if let Some(counters)": "if let Some(counters)"},
        ["an_insert_is_counted_while_the_counters_are_replaced"]),
    Bug("a removal that finds nothing takes no lock", "trie", "shapes/table.rs",
        {"let mut locked =":
         "if matches!(action, Action::Remove(_)) && self.leaves.probe(hash, guard).find(|_| true).is_none() { return Ok(None); } let mut locked ="},
        ["the_loser_of_two_removals_leaves_no_stale_cache"]),
    Bug("a receiver unlocks between finding nothing and waiting", "dispatch", "ops/receive.rs",
        {"inbox.wait(": "drop(inbox); inbox = core.sessions.inbox(connection.slot).lock(); inbox.wait("},
        ["a_publish_wakes_a_receiver", "a_takeover_wakes_a_receiver"]),
    Bug("a drain tells no publisher of the room", "dispatch", "inbox/drain.rs",
        {"self.queue.trim(); self.after_receive(taken, effects);": "self.queue.trim();"},
        ["a_drain_wakes_a_slowed_publisher"]),
    Bug("a group is unlocked before its publisher begins to wait", "dispatch", "ops/offer.rs",
        {"group.apply_backpressure(effects);":
         "drop(group); core.subscriptions.groups.lock(offer.group).unwrap().apply_backpressure(effects);"},
        ["a_members_drain_wakes_its_groups_publisher"]),
    Bug("a worker unlocks its list between finding it empty and leaving its waker", "dispatch", "inbox/ready_list.rs",
        {"mem::swap(&mut state.waker, waker);": "drop(state); mem::swap(&mut self.state.lock().waker, waker);"},
        ["a_publish_wakes_a_worker", "a_takeover_wakes_a_worker"]),
    Bug("a session that joins a worker does not announce the copies that it has", "dispatch", "inbox/worker.rs",
        {"self.rearm_worker(true, true, effects);": "self.rearm_worker(true, false, effects);"},
        ["a_copy_that_comes_while_its_session_moves_is_yielded_by_the_new_worker"]),
    Bug("a worker yields a session that has left it", "dispatch", "inbox/worker.rs",
        {"self.worker.take_if(|link| is_the_one(&link.list)).is_some()":
         "!self.is_listed && self.worker.take_if(|link| is_the_one(&link.list)).is_some()"},
        ["a_copy_that_comes_while_its_session_leaves_is_not_yielded"]),
    Bug("a receive unlocks between its drain and telling its worker", "dispatch", "ops/receive.rs",
        {"inbox.rearm_worker(credit > 0,": "drop(inbox); lock_inbox(core, connection)?.rearm_worker(credit > 0,"},
        ["a_copy_that_comes_during_a_turn_is_received_or_has_another"]),
    Bug("a detach leaves publishers waiting", "dispatch", "inbox/pressure.rs",
        {"if state != AttachState::Attached {": "if false {"},
        ["a_detach_wakes_a_slowed_publisher"]),
    Bug("an inbox leaves the list of awaited ones without knowing", "dispatch", "inbox/pressure.rs",
        {"self.is_awaited = self.strain().is_some_and(|strain| strain.waiters.is_some()); self.is_awaited":
         "self.strain().is_some_and(|strain| strain.waiters.is_some())"},
        ["a_stall_is_found_though_its_wait_began_during_a_review"]),
    Bug("a refused publisher does not look again once it waits", "dispatch", "ops/admission.rs",
        {"if !memory::observe(core, effects).fits(cost) {": "if true {"},
        ["a_drain_wakes_a_refused_publisher"]),
    Bug("a refused reservation does not try again once it waits", "dispatch", "budget/reservation.rs",
        {"self.bytes, bytes); if !try_resize() { return": "self.bytes, bytes); if true { return"},
        ["a_freed_buffer_wakes_a_refused_one"]),
    Bug("a publish looks for a shutdown only before it routes", "dispatch", "ops/publish.rs",
        {"check_running(core).map(|()| published)": "Ok(published)"},
        ["a_publish_is_refused_by_a_shutdown_or_is_in_the_export"]),
    Bug("an expiry does not look at its session again under the locks", "dispatch", "ops/lifecycle.rs",
        {"&mut *lock_if_current()?,": "&mut core.sessions.inbox(slot).lock(),"},
        ["a_session_expires_or_is_resumed_and_not_both"]),
    Bug("a settle unlocks between its check and its release", "dispatch", "ops/receive.rs",
        {"let mut inbox = lock_inbox(core, connection)?;\n        inbox.release(":
         "drop(lock_inbox(core, connection)?); core.sessions.inbox(connection.slot).lock().release("},
        ["a_copy_is_settled_by_the_old_connection_or_comes_to_the_new"]),
    Bug("a subscribe unlocks between its checks and its change", "dispatch", "ops/subscribe.rs",
        {"let added =": "drop(record); let mut record = core.sessions.record(key.slot); let added ="},
        ["a_clean_start_keeps_nothing_that_the_old_connection_subscribes"]),
    Bug("an inbox takes a copy for its slot's last session", "dispatch", "inbox/admit.rs",
        {"route.session() == self.key": "route.session().slot == self.key.slot"},
        ["a_slots_next_session_gets_nothing_of_its_last"]),
    Bug("an inbox closes before its session leaves its groups", "dispatch", "ops/lifecycle.rs",
        {"for (filter, _) in filters.iter() { core.subscriptions.remove(key, filter, &core.budget, effects); }": "",
         "drop((inbox, record));":
         "drop(inbox); filters.iter().for_each(|(it, _)| core.subscriptions.remove(key, it, &core.budget, effects)); drop(record);"},
        ["a_groups_copy_outlives_the_member_that_ends"]),
    Bug("a redelivery does not wait for a hand-back", "dispatch", "ops/receive.rs",
        {"if inbox.owes_redeliveries() &&": "if false &&"},
        ["a_copy_is_handed_back_or_redelivered_and_not_both"]),
    Bug("a hand-back does not keep an end waiting", "dispatch", "ops/hand_back.rs",
        {"let record = core.sessions.record(receiver.slot);": "let record = ();"},
        ["a_copy_is_handed_back_or_passed_on_and_not_both"]),
    Bug("the first retained publish matches with no fence", "dispatch", "retained/turns.rs",
        {"fence(SeqCst); } state.newest": "} state.newest"},
        ["a_first_retained_value_is_replayed_or_live"]),
    Bug("a subscribe does not wait for a retained publish", "dispatch", "retained/turns.rs",
        {"!turn.is_visiting && filter.matches(&turn.topic)": "false"},
        ["a_replaced_retained_value_comes_once_and_last"]),
    Bug("a retained publish is routed out of its turn", "dispatch", "ops/retain.rs",
        {"drop(turn); unasked": "unasked", "turn.version": "version",
         "let (overlaps, sample) =": "let version = turn.version; drop(turn); let (overlaps, sample) ="},
        ["two_retained_publishes_arrive_in_the_order_that_they_are_stored"]),
]


def planted(bug: Bug) -> str:
    text = (ROOT / "crates" / bug.crate / "src" / bug.file).read_text()
    for sound, faulty in bug.edits.items():
        text, count = re.subn(r"\s+".join(map(re.escape, sound.split(" "))), faulty, text, count=1)
        if count == 0:
            raise SystemExit(f"{bug.file} no longer has {sound!r}")
    return text


def cargo_test(crate: str, *args: str) -> subprocess.CompletedProcess[str]:
    flags = {"RUSTFLAGS": "--cfg topicroute_loom", "CARGO_PROFILE_TEST_OPT_LEVEL": "1", "CARGO_TARGET_DIR": str(ROOT / "target" / "loom-planted")}
    command = ["cargo", "test", "--lib", "-p", f"topicroute-{crate}", *args]
    return subprocess.run(command, cwd=COPY, env=os.environ | flags, capture_output=True, text=True)


def fails(crate: str, model: str) -> bool:
    built = cargo_test(crate, "--no-run")
    if built.returncode != 0:
        raise SystemExit(built.stderr)
    return cargo_test(crate, model).returncode != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="pass over the first N bugs")
    args = parser.parse_args()
    sources = [planted(bug) for bug in BUGS]
    for crate, file in MODELS.items():
        models = set(re.findall(r"#\[test\]\nfn (\w+)", (ROOT / "crates" / crate / "src" / file).read_text()))
        expect(f"each model of the {crate} has a bug", {name for bug in BUGS if bug.crate == crate for name in bug.caught_by}, models)
    if args.dry_run:
        return

    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copy)
    for crate in MODELS:
        expect(f"the {crate}'s models pass with no bug", fails(crate, "races"), False)
    for bug, source in list(zip(BUGS, sources))[args.skip :]:
        path = COPY / "crates" / bug.crate / "src" / bug.file
        sound = path.read_text()
        path.write_text(source)
        for model in bug.caught_by:
            expect(f"{model} fails when {bug.what}", fails(bug.crate, model), True)
        path.write_text(sound)


if __name__ == "__main__":
    main()
