"""The other side of faulty_disk.c: turning its faults on, and cutting its power."""

import os
import random
import shutil
import subprocess
from pathlib import Path


class Disk:
    """Holds one folder, `data`."""

    def __init__(self, folder: Path) -> None:
        self.root, self.state, self.library = folder / "root", folder / "disk", folder / "faulty_disk.so"
        self.data = self.root / "data"
        self.root.mkdir()
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", self.library, Path(__file__).with_suffix(".c")], check=True)
        self.settle()

    def environment(self) -> dict[str, str]:
        return {**os.environ, "LD_PRELOAD": str(self.library), "DISK": str(self.state)}

    def fault(self, name: str) -> Path:
        """It lasts while this file exists."""
        return self.state / name

    def settle(self) -> None:
        """Takes all that is there for synced, and ends the faults."""
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        lines = []
        for path in [self.root, *self.root.rglob("*")]:
            inode = path.stat().st_ino
            if path.is_dir():
                lines.append(f"folder {inode}" + "".join(f" {it.name}{'/' * it.is_dir()}={it.stat().st_ino}" for it in path.iterdir()))
            else:
                size, kept = path.stat().st_size, self.state / str(inode)
                lines.append(f"file {inode} {size} {path.read_bytes().hex() if size <= 512 and path.suffix != '.jnl' else ''}")
                kept.unlink(missing_ok=True)
                kept.hardlink_to(path)
        (self.state / "synced").write_text("\n".join([*lines, ""]))

    def cut_power(self, dice: random.Random) -> None:
        """Discards each name and byte that was not synced. Half the time a log keeps a torn piece of those."""
        *lines, _unfinished = (self.state / "synced").read_text().split("\n")
        synced = {(words[0], words[1]): words[2:] for words in map(str.split, lines)}

        def rebuild(path: Path, inode: str) -> None:
            path.mkdir()
            for name, child in (entry.split("=") for entry in synced.get(("folder", inode), [])):
                size, *contents = synced.get(("file", child), ["0"])
                if name.endswith("/"):
                    rebuild(path / name, child)
                elif contents or size == "0":
                    (path / name).write_bytes(bytes.fromhex("".join(contents)))
                else:
                    torn = dice.choice([0, dice.randrange(400)]) if name.endswith(".jnl") else 0
                    with (self.state / child).open("rb") as kept:
                        (path / name).write_bytes(kept.read(int(size) + torn))

        survivor = self.root.with_name("survivor")
        rebuild(survivor, str(self.root.stat().st_ino))
        shutil.rmtree(self.root)
        survivor.rename(self.root)
        self.settle()
