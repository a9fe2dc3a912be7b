"""Runs `autoctr search` with nothing cached, and meters the memory and disk of all its processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.cache import OUT, ROOT

_NAME = "metered"
_SECONDS_BETWEEN_READINGS = 2
_OWN_MEMORY = ("Pss_Anon:", "Pss_Shmem:")
"""The pages of mapped files are left out: they are the system's cache, which it drops when it needs to."""


def metered_search(
    log: Path, *options: str, kill_after: str | None = None, code: Path = ROOT
) -> dict[str, Any]:
    """Its summary and its costs. Once it has printed `kill_after`, it is killed and then resumed."""
    command = [sys.executable, "-m", "autoctr"]
    with tempfile.TemporaryDirectory(dir=OUT) as home, (OUT / "metered.log").open("w+") as output:
        env = os.environ | {"AUTOCTR_HOME": home, "PYTHONUNBUFFERED": "1"}
        env |= {} if code == ROOT else {"PYTHONPATH": str(code)}
        runs = [(["search", str(log), "--name", _NAME, *options], kill_after)]
        runs += [(["resume", _NAME], None)] if kill_after else []
        memory = disk = 0
        started = time.perf_counter()
        for arguments, last_words in runs:
            process = psutil.Popen([*command, *arguments], cwd=home, env=env, stdout=output, stderr=output)
            while not _ends_soon(process):
                memory, disk = max(memory, _memory_of(process)), max(disk, _disk_of(Path(home)))
                if last_words and last_words in Path(output.name).read_text():
                    process.kill()
            if process.returncode and not last_words:
                raise RuntimeError(Path(output.name).read_text())
        seconds = time.perf_counter() - started
        summary = json.loads(subprocess.check_output([*command, "show", _NAME, "--json"], cwd=home, env=env))
        lines = Path(output.name).read_text().splitlines()
    forecast = next((line for line in lines if line.startswith("Forecast")), None)
    return summary | {
        "seconds": seconds,
        "memory_gb": memory / 1e9,
        "disk_gb": disk / 1e9,
        "forecast": forecast,
    }


def _ends_soon(process: psutil.Popen) -> bool:
    with suppress(psutil.TimeoutExpired):
        process.wait(_SECONDS_BETWEEN_READINGS)
        return True
    return False


def _memory_of(process: psutil.Process) -> int:
    kilobytes = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(OSError):
                lines = Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines()
                kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith(_OWN_MEMORY))
    return 1024 * kilobytes


def _disk_of(folder: Path) -> int:
    """A file may go while it is counted, which `du` passes over."""
    counted = subprocess.run(["du", "-sk", folder], capture_output=True, text=True, check=False)
    return 1024 * int(counted.stdout.split()[0])
