"""Default runs on the four hospitals of UCI Heart Disease and on a table at six sites, over a slow broker.

Each site is a process of its own. A relay on loopback holds every packet for 25 ms each way, so a message
takes 50 ms from site to site. A run's rounds are its longest chain of messages, each sent after the one
before had arrived.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import tempfile
import time
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import data
from ppdm_mpi.cli import main
from ppdm_mpi.network.site import Site
from tests.brokers import MOSQUITTO, Mosquitto, Study, Wiretap
from tests.helpers import finish

ROUND_TRIP = 0.05
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
#: It has little noise, so its trees take many rounds.
TABLE = data.PUBLIC / "tables" / "bikeshare-train.csv.gz"
COMMANDS = {
    "train": ["train"],
    "train --method pooled": ["train", "--method", "pooled"],
    "dictionary fit": ["dictionary", "fit", "--label", "-1"],
}


def run(quick: bool = False) -> dict[str, Any]:
    files = [data.PUBLIC / "heart" / "flamby" / f"train-{name}.csv" for name in HOSPITALS]
    if not all(file.exists() for file in files):
        return {"skipped": "PPDM_DATA has no heart/flamby"}
    if not MOSQUITTO:
        return {"skipped": "mosquitto is not installed"}
    with tempfile.TemporaryDirectory() as name, Mosquitto(folder := Path(name)) as broker:
        study = Study(folder / "keys", HOSPITALS)
        found = {
            title: _measure(words, files, study, broker)
            for title, words in list(COMMANDS.items())[: 1 if quick else None]
        }
        if TABLE.exists() and not quick:
            names = [f"site-{site}" for site in range(6)]
            files, study = _dealt(TABLE, folder, names), Study(folder / "further keys", names)
            found["train on bikeshare, 6 sites"] = _measure(
                ["train", "--task", "regress"], files, study, broker
            )
        return found


def _dealt(table: Path, folder: Path, names: list[str]) -> list[Path]:
    header, *lines = gzip.decompress(table.read_bytes()).splitlines(keepends=True)
    files = [folder / f"{name}.csv" for name in names]
    for site, file in enumerate(files):
        file.write_bytes(b"".join([header, *lines[site :: len(files)]]))
    return files


def _measure(words: list[str], files: list[Path], study: Study, broker: Mosquitto) -> dict[str, Any]:
    found: dict[str, Any] = count_rounds(words, files, study)
    for title, delay in (("seconds_without_delay", 0.0), ("seconds", ROUND_TRIP / 2)):
        with tempfile.TemporaryDirectory() as folder, Wiretap(broker, delay=delay) as relay:
            began = time.perf_counter()
            sites = [
                study.start(relay, i, *words, file, "-o", Path(folder, str(i)))
                for i, file in enumerate(files)
            ]
            for done in [finish(site, timeout=1800) for site in sites]:
                if done.returncode:
                    raise RuntimeError(f"{words} failed:\n{done.stderr}")
            found[title] = time.perf_counter() - began
    # The relay records each packet on its way to the broker, and again on its way back.
    return found | {"megabytes": sum(map(len, relay.recorded)) / 2e6}


def count_rounds(words: list[str], files: list[Path], study: Study) -> dict[str, Any]:
    """Run all sites in this process with the roster, and follow each site's logical clock."""
    clocks: Counter[int] = Counter()
    stamps: dict[tuple[int, int, str], deque[int]] = defaultdict(deque)
    by_phase: Counter[str] = Counter()
    send, receive = Site.send, Site.receive

    def stamped_send(site: Site, to: int, topic: str, *content: Any, **header: Any) -> None:
        stamps[site.index, to, topic].append(clocks[site.index] + (to != site.index))
        send(site, to, topic, *content, **header)

    async def stamped_receive(site: Site, sender: int | None, topic: str) -> Any:
        message = await receive(site, sender, topic)
        ahead = max(0, stamps[message.sender, site.index, topic].popleft() - clocks[site.index])
        clocks[site.index] += ahead
        by_phase[site.phase] += ahead * (site.index == 0)
        return message

    flags = ["--roster", str(study.roster), "--key", str(study.folder), "--quiet", "--threads", "1"]
    with (
        mock.patch.multiple(Site, send=stamped_send, receive=stamped_receive),
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        if main.run([*words, *map(str, files), *flags, "-o", str(Path(folder, "out"))]):
            raise RuntimeError(f"{words} failed")
    return {"rounds": max(clocks.values()), "rounds_by_phase": dict(by_phase)}
