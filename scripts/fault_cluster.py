#!/usr/bin/env python3
"""Kills, stops, freezes and cuts off a cluster's nodes and servers while clients move, and checks their history.

    scripts/fault_cluster.py [--faults N] [--seed N] [--nats-server PROGRAM] [--keep FOLDER] [FOLDER]    # FOLDER has the built commands

The nodes have stores and default settings. The seed sets the faults and the moves, but the system sets what each one interrupts.
"""

import argparse
import random
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cluster import Client
from crash_broker import messages
from faulty_cluster import FaultyCluster, Process
from lasting_clients import Broken, Peer, require, run
from moving_clients import Keeper, Reader, Record, Sender, Twins, Watcher
from servers import build, install

PATIENCE = 90

# A node is taken for dead after 10 seconds. Each fault is what it strikes, how, and for how many seconds.
DEATH = 13
FAULTS = [("node", "kill", 0), ("server", "kill", 2), ("node", "cut", DEATH), ("node", "stop", 0), ("node", "freeze", 3), ("server", "freeze", 3)]
RARER = [("node", "kill", DEATH), ("node", "freeze", DEATH), ("node", "cut", 3), ("server", "kill", DEATH), ("server", "freeze", DEATH)]
RARER += [("server", "cut", 3), ("server", "cut", DEATH)]


class Trial:
    def __init__(self, cluster: FaultyCluster, dice: random.Random) -> None:
        self.cluster, self.dice, self.moves = cluster, dice, 0
        self.records = [Record(f"reader-{n}", is_ordered=True) for n in range(3)] + [Record("the group", is_ordered=False)]
        self.readers = [Reader(it.name, "load/#", it, version=5 - n % 2) for n, it in enumerate(self.records[:3])]
        self.readers += [Reader(f"member-{n}", "$share/g/load/#", self.records[3]) for n in range(3)]
        self.senders = [Sender("once", 2, dice), Sender("often", 1, dice), Sender("old", 1, dice, version=4)]
        self.keeper, self.watcher, self.twins = Keeper("keeper", 1, dice), Watcher(), [Twins(f"twin-{n}") for n in range(3)]
        self.homes: dict[Peer, Process] = {peer: dice.choice(cluster.nodes) for peer in [*self.readers, self.watcher]}
        # A client that left a dead node would start afresh, so those with lasting sessions wait for it.
        self.dead: Process | None = None
        self.are_moving = self.are_twinning = False
        self.serve_until("all subscribe", lambda: all(peer.is_done() for peer in self.homes))
        self.homes |= {peer: dice.choice(cluster.nodes) for peer in [*self.senders, self.keeper]}

    def serve(self, seconds: float, is_done: Callable[[], bool] = lambda: False) -> bool:
        deadline = time.monotonic() + seconds
        while not is_done():
            if time.monotonic() > deadline:
                return False
            peer, node = self.dice.choice(list(self.homes)), self.dice.choice(self.cluster.nodes)
            if self.are_moving and peer.is_ready and self.dead not in (self.homes[peer], node) and not node.has_ended():
                self.homes[peer], self.moves = node, self.moves + (node != self.homes[peer])
                peer.close()
            for peer, home in self.homes.items():
                if not peer.socket:
                    with suppress(ConnectionError):
                        peer.connect(home.port)
            if self.are_twinning and not (twins := self.dice.choice(self.twins)).is_waiting():
                twins.connect(node.port)
            run([*self.homes, *(it for twins in self.twins for it in twins.connections if it.socket)], 0.1)
        return True

    def serve_until(self, what: str, is_done: Callable[[], bool]) -> None:
        require(self.serve(PATIENCE, is_done), f"{what}; {[peer.name for peer in self.homes if not peer.is_ready]} are not connected")

    def recover(self) -> None:
        """Until every client is connected, and a new message has reached everybody."""
        self.are_moving = self.are_twinning = False
        marks = [(sender.name, sender.sent) for sender in self.senders]
        self.serve_until("all connect", lambda: all(it.is_ready for it in self.homes) and not any(it.is_waiting() for it in self.twins))
        self.serve_until("messages flow", lambda: all(max(it.numbers[name], default=-1) > mark for it in self.records for name, mark in marks))

    def strike(self, kind: str, how: str, seconds: int) -> None:
        victim = self.dice.choice(self.cluster.nodes if kind == "node" else self.cluster.servers)
        print(f"{time.strftime('%X', time.gmtime())} {how} {victim.name} for {seconds} s", flush=True)
        self.are_moving = self.are_twinning = True
        self.serve(self.dice.uniform(0.5, 1.5))
        if kind == "node" and seconds == DEATH:
            self.recover()
            self.dead = victim
            self.twins[0].connect(victim.port)
            self.recover()
        # A node that dies between publishing a will and crossing it off has it published again.
        self.are_twinning = False
        self.serve(0.7)
        self.are_moving = self.are_twinning = True
        stranded = [it for it in [*self.senders, self.keeper] if self.homes[it] == self.dead]
        for sender in stranded:
            sender.is_stranded = True
            sender.in_doubt |= sender.unacknowledged() if sender.qos == 2 else set()
        if how == "cut":
            self.cluster.network.cut(victim.name, resets=self.dice.random() < 0.5)
        else:
            victim.signal({"kill": signal.SIGKILL, "stop": signal.SIGTERM, "freeze": signal.SIGSTOP}[how])
        if self.dead:
            self.twins[0].connect(next(node.port for node in self.cluster.nodes if node != victim))
        if how == "stop":
            self.homes |= {peer: self.dice.choice([it for it in self.cluster.nodes if it != victim]) for peer in self.homes if self.homes[peer] == victim}
            self.serve_until(f"{victim.name} stops", victim.has_ended)
        self.serve(seconds)
        self.cluster.network.cut("")
        if victim.has_ended():
            victim.start()
            self.serve_until(f"{victim.name} starts", victim.is_ready)
        victim.signal(signal.SIGCONT)
        self.serve(1)
        self.recover()
        require(not (drops := self.cluster.drops()), f"nothing is counted as dropped: {drops}")
        self.dead = None
        for sender in stranded:
            sender.is_stranded = False

    def check(self) -> None:
        self.serve(1)
        for peer in self.homes:
            peer.is_winding_down = True
        for twins in self.twins:
            twins.connections[-1].close()
        wills = {f"{it.topic}/will" for twins in self.twins for it in twins.accepted()}
        self.serve_until("all finish", lambda: all(it.is_done() for it in [*self.senders, self.keeper]))
        self.serve(20, lambda: not any(it.missing(sender) for it in self.records for sender in self.senders) and wills <= set(self.watcher.topics))
        self.serve(1)
        for record in self.records:
            for sender in self.senders:
                record.check(sender)
        for twins in self.twins:
            twins.check(self.watcher.topics)
        values = [dict(messages(Client(node.port, "probe").subscribe("state/#"))) for node in self.cluster.nodes]
        require(values[0] == values[1] == values[2], f"retained: the nodes have {values}")
        self.keeper.check({topic: rest[1:] for topic, rest in values[0].items()})
        sent, in_doubt = sum(it.sent for it in self.senders), sum(len(it.in_doubt) for it in self.senders)
        print(f"ok: {sent} messages ({in_doubt} in doubt), {self.keeper.sent} retained changes, {self.moves} moves and {len(wills)} wills")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=52)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nats-server", default="nats-server")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and the stores")
    parser.add_argument("programs", nargs="?", type=Path)
    args = parser.parse_args()
    if args.nats_server == "nats-server":
        install(["nats-server"], ["nats-server"])
    dice, faults = random.Random(args.seed), list(FAULTS)
    while len(faults) < args.faults:
        faults += dice.sample(FAULTS + RARER, len(FAULTS + RARER))
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=not args.keep)
        cluster = FaultyCluster(args.programs or build(is_release=False), args.nats_server, folder)
        try:
            cluster.start()
            trial = Trial(cluster, dice)
            for fault in faults[: args.faults]:
                trial.strike(*fault)
            trial.check()
        except Broken as broken:
            raise SystemExit(f"FAILED with seed {args.seed}: {broken}") from None
        finally:
            cluster.stop()


if __name__ == "__main__":
    main()
