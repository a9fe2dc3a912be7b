"""The server's first process. It loads the model, forks the workers that share it, and is their one writer.

It has one thread, so it can always fork. For a new export it forks new workers, and the old ones retire.
"""

import gc
import logging
import multiprocessing
import socket
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from autoctr.dataset.intake import Intake
from autoctr.errors import AutoCTRError, InputError
from autoctr.host import IS_WINDOWS, return_freed_memory
from autoctr.server.contract import Record
from autoctr.server.publisher import Source
from autoctr.server.server import WATCHING_SECONDS, Server
from autoctr.server.worker import Worker

_TICK_SECONDS = 0.1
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
        if not IS_WINDOWS:  # There it would let two servers take one port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"cannot listen on {host!r}, port {port}: {cause}; choose another --host or --port"
        ) from None
    return listener


class Supervisor(Server):
    def __init__(self, source: Source, listener: socket.socket, n_workers: int) -> None:
        super().__init__(source, listener, _N_GENERATIONS * n_workers)
        self._n_workers = n_workers
        self._children: dict[int, _Child] = {}
        """By their seats on the board."""

    def _serve(self) -> None:
        self._start_workers()
        self._announce()
        watched_at = 0.0
        while not self._board.server["is_stopping"]:
            self._attend()
            self._publisher.keep_up()
            self._send_state()
            if time.monotonic() > watched_at + WATCHING_SECONDS:
                self._board.server["worker_restarts"] += self._start_workers()
                if len(self._children) + self._n_workers <= len(self._board.seats):
                    self._reload_if_changed()
                watched_at = time.monotonic()
        self._stop()

    def _stop(self) -> None:
        self._board.seats["is_current"] = 0
        self._listener.close()
        give_up_at = time.monotonic() + _STOPPING_SECONDS
        while self._children and time.monotonic() < give_up_at:
            self._attend()
        for child in self._children.values():
            child.process.kill()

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

    def _switch_workers(self) -> None:
        gc.collect()
        return_freed_memory()  # Or each worker would copy the pages of it that it uses.
        retiring = list(self._children)
        for _ in range(self._n_workers):
            self._start_worker()
        self._board.seats["is_current"][retiring] = 0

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
