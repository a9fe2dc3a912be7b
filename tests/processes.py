"""Runs the command as a user would, and kills it as fate would."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

PATIENCE = 400
_QUICKLY = """from autoctr.api.services import Services
from autoctr.cli.main import main
from autoctr.tuning.baseline import BaselineGrid
with Services(baseline_grid=BaselineGrid(penalties=(3, 30), rates=(0.1,))).in_use():
    main()"""
"""The command with a baseline of two runs, which still give two workers a task each."""


def wait_until(condition, what):
    give_up_at = time.monotonic() + PATIENCE
    while (asked_at := time.monotonic()) < give_up_at:
        if result := condition():
            return result
        # Asking takes a core from the program that is awaited.
        time.sleep(min(max(0.05, 4 * (time.monotonic() - asked_at)), 0.5))
    raise AssertionError(f"gave up waiting for {what}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """A running program. Leaving the block kills it and whatever it started."""

    def __init__(self, *arguments, program=None, env=None, cwd=None):
        if program is None:
            is_search = arguments[:1] in (("search",), ("resume",))
            program = (sys.executable, "-c", _QUICKLY) if is_search else (sys.executable, "-m", "autoctr")
        self.process = subprocess.Popen(
            [*map(str, program), *map(str, arguments)],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.stdout = self.stderr = ""
        self._descendants = set()
        self._readers = [
            threading.Thread(target=self._read, args=[n], daemon=True) for n in ("stdout", "stderr")
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, name):
        for line in getattr(self.process, name):
            setattr(self, name, getattr(self, name) + line)

    def descendants(self):
        with suppress(psutil.Error):
            self._descendants |= set(psutil.Process(self.process.pid).children(recursive=True))
        return [process for process in self._descendants if is_alive(process)]

    def wait_until(self, condition, what):
        def check():
            has_ended = self.process.poll() is not None
            result = condition()
            assert result or not has_ended, f"ended before {what}:\n{self.stderr}"
            return result

        return wait_until(check, what)

    def wait_for_text(self, text):
        self.wait_until(lambda: text in self.stdout + self.stderr, repr(text))

    def wait(self):
        self.process.wait(PATIENCE)
        for reader in self._readers:
            reader.join(5)
        return self.process.returncode

    def kill(self):
        """The program first, as `kill -9` would; its orphans are reaped after it."""
        orphans = self.descendants()
        self.process.kill()
        self.process.wait()
        for process in orphans:
            with suppress(psutil.Error):
                process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.kill()


def run(*arguments, status=0, **options):
    with Command(*arguments, **options) as command:
        assert command.wait() == status, command.stderr
    assert "Traceback" not in command.stderr
    return command
