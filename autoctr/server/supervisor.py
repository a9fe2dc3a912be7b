"""The server's first process. It loads the model, forks the workers that share it, and is their one writer.

It has one thread, so it can always fork. For a new export it forks new workers, and the old ones retire.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from autoctr.errors import AutoCTRError, InputError
from autoctr.host import return_freed_memory
from autoctr.server.access import TOKEN_VARIABLE, Access, is_loopback
from autoctr.server.board import Board
from autoctr.server.contract import Intake, Record
from autoctr.server.publisher import Publisher, Source
from autoctr.server.stamps import FolderWatch
from autoctr.server.worker import STOP_SIGNALS, Worker

_TICK_SECONDS = 0.1
_WATCHING_SECONDS = 0.5
_STOPPING_SECONDS = 25
_N_GENERATIONS = 3
"""A further export waits until the workers of the oldest have ended."""

_log = logging.getLogger(__name__)


@dataclass
class _Child:
    process: BaseProcess
    requests: Connection
    states: socket.socket
    edition: int
    """Of the last snapshot that it was sent."""

    def close(self) -> None:
        self.requests.close()
        self.states.close()


def bind(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a client is refused until there is a model to answer."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"cannot listen on {host!r}, port {port}: {cause}; choose another --host or --port"
        ) from None
    return listener


class Supervisor:
    def __init__(self, source: Source, listener: socket.socket, n_workers: int) -> None:
        self._source = source
        self._listener = listener
        self._n_workers = n_workers
        self._access = Access(
            is_loopback(listener.getsockname()[0]), os.environ.get(TOKEN_VARIABLE, "").strip()
        )
        self._board = Board(_N_GENERATIONS * n_workers)
        self._watch = FolderWatch(source.folder)
        self._publisher = Publisher(source)
        self._children: dict[int, _Child] = {}
        """By their seats on the board."""

    def run(self) -> None:
        """Serve until a signal asks to stop. Requests that are under way are then answered."""
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._ask_to_stop)
        self._listener.listen(socket.SOMAXCONN)
        self._start_workers()
        self._announce()
        watched_at = 0.0
        while not self._board.server["is_stopping"]:
            self._attend()
            self._publisher.keep_up()
            self._send_state()
            if time.monotonic() > watched_at + _WATCHING_SECONDS:
                self._board.server["worker_restarts"] += self._start_workers()
                self._reload_if_changed()
                watched_at = time.monotonic()
        self._stop()

    def _announce(self) -> None:
        host, port = self._listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        _log.info("Serving %s at %s. Its routes are at /docs.", self._source.name, address)
        if self._publisher.served.model.description.observes and not self._access.can_observe:
            _log.info("It observes nothing, since it is off loopback and %s is not set.", TOKEN_VARIABLE)

    def _ask_to_stop(self, *details: object) -> None:
        if multiprocessing.parent_process() is None:  # A worker has this handler until it sets its own.
            self._board.server["is_stopping"] = 1

    def _stop(self) -> None:
        self._board.seats["is_current"] = 0
        self._listener.close()
        give_up_at = time.monotonic() + _STOPPING_SECONDS
        while self._children and time.monotonic() < give_up_at:
            self._attend()
        for child in self._children.values():
            child.process.kill()
        try:
            self._publisher.save()
        except (AutoCTRError, OSError) as error:
            _log.warning("warning: %s. The observed rows are in %s.", error, self._source.journal)

    def _attend(self) -> None:
        """Take in the rows that workers have sent, and clear the seats of those that have ended."""
        asking = wait([child.requests for child in self._children.values()], _TICK_SECONDS)
        for seat, child in list(self._children.items()):
            try:
                if child.requests in asking:
                    child.requests.send(self._reply_to(child.requests.recv()))
            except (EOFError, OSError):
                child.process.join()
                if self._board.seats[seat]["is_current"] and not self._board.server["is_stopping"]:
                    _log.warning("A worker ended with status %s, and is replaced.", child.process.exitcode)
                self._board.seats[seat]["is_current"] = 0
                self._children.pop(seat).close()

    def _reply_to(self, rows: list[Record]) -> Intake | Exception:
        try:
            return self._publisher.observe(rows)
        except AutoCTRError as error:
            # A subclass may take other arguments, and so not survive the pipe.
            return (InputError if isinstance(error, InputError) else AutoCTRError)(str(error))
        except Exception:
            return RuntimeError(traceback.format_exc())

    def _send_state(self) -> None:
        publisher = self._publisher
        for number, child in self._children.items():
            seat = self._board.seats[number]
            if not seat["is_current"]:
                continue
            if publisher.snapshot and child.edition != publisher.edition:
                if seat["state_as_of"] < seat["sent_as_of"]:
                    continue  # A worker that hangs would keep every snapshot in memory.
                with suppress(OSError):
                    socket.send_fds(child.states, [b"."], [publisher.snapshot.fileno()])
                child.edition = publisher.edition
            seat["sent_as_of"] = publisher.as_of

    def _reload_if_changed(self) -> None:
        server = self._board.server
        has_room = len(self._children) + self._n_workers <= len(self._board.seats)
        if not (has_room and self._watch.has_other_than(self._publisher.stamp)):
            return
        try:
            newer = Publisher(self._source)
        except Exception as error:
            server["failed_reloads"] += 1
            server["reload_error"] = str(error).encode(errors="replace")
            _log.warning("warning: %s. Version %s goes on serving.", error, self._publisher.served.version)
            return
        self._publisher.close()
        self._publisher = newer
        gc.collect()
        return_freed_memory()  # Or each worker would copy the pages of it that it uses.
        retiring = list(self._children)
        for _ in range(self._n_workers):
            self._start_worker()
        self._board.seats["is_current"][retiring] = 0
        server["reloads"] += 1
        server["reload_error"] = b""
        _log.info("Serving version %s of %s.", newer.served.version, self._source.name)

    def _start_workers(self) -> int:
        """Returns how many were lacking."""
        n_lacking = self._n_workers - self._board.n_workers
        for _ in range(n_lacking):
            self._start_worker()
        return n_lacking

    def _start_worker(self) -> None:
        number = min(set(range(len(self._board.seats))) - self._children.keys())
        seat = self._board.seats[number]
        seat["sent_as_of"] = seat["state_as_of"] = self._publisher.as_of
        seat["is_current"] = 1
        (requests, their_requests), (states, their_states) = multiprocessing.Pipe(), socket.socketpair()
        arguments = (number, their_requests, their_states)
        process = multiprocessing.get_context("fork").Process(target=self._work, args=arguments, daemon=True)
        self._children[number] = _Child(process, requests, states, self._publisher.edition)
        with their_requests, their_states:
            process.start()

    def _work(self, seat: int, requests: Connection, states: socket.socket) -> None:
        """In the forked process."""
        for child in self._children.values():
            child.close()
        self._publisher.close()
        Worker(self._publisher.served, self._access, self._board, seat, requests, states).work(self._listener)
