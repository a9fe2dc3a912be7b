"""A forked process that answers requests, follows the writer's state, and ends without dropping any."""

import asyncio
import gc
import logging
import os
import signal
import socket
import time
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from autoctr.dataset.intake import Intake
from autoctr.errors import AutoCTRError
from autoctr.host import STOP_SIGNALS
from autoctr.server.access import Access
from autoctr.server.board import Board
from autoctr.server.contract import Record
from autoctr.server.routes import Routes, Served
from autoctr.server.snapshot import map_snapshot

_KEEP_ALIVE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so that they close it first."""
_RETIRING_SECONDS = 10
_FINISHING_SECONDS = 20
_TICK_SECONDS = 0.1
_SECONDS_BETWEEN_WARNINGS = 60

_log = logging.getLogger(__name__)


class HttpLoop(uvicorn.Server):
    """Answers requests while its seat is current, and does a chore ten times a second."""

    def __init__(self, app: ASGIApp, seat: Any, chore: Callable[[], Awaitable[None]]) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            loop="asyncio",
            http=HttpToolsProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_FINISHING_SECONDS,
        )
        super().__init__(config)
        self._seat = seat
        self._chore = chore
        self._warned_at: dict[str, float] = {}

    def work(self, listener: socket.socket) -> None:
        warnings.simplefilter("always", UserWarning)  # Python would remember each message for ever.
        warnings.showwarning = self._show_warning
        self.run([listener])

    async def on_tick(self, counter: int) -> bool:
        await self._chore()
        return await super().on_tick(counter) or not self._seat["is_current"]

    def _show_warning(self, message: Warning | str, *details: object, **more_details: object) -> None:
        """Every request may raise the same one, with other figures."""
        self._seat["warnings"] += 1
        subject = "".join(filter(str.isalpha, str(message).partition(":")[0]))[:30]
        if time.monotonic() >= self._warned_at.get(subject, -float("inf")) + _SECONDS_BETWEEN_WARNINGS:
            self._warned_at[subject] = time.monotonic()
            _log.warning("warning: %s", message)


class Worker(HttpLoop):
    def __init__(
        self,
        served: Served,
        access: Access,
        board: Board,
        seat: int,
        writer: Connection,
        states: socket.socket,
    ) -> None:
        """`states` brings the descriptors of snapshots, and closes when the supervisor dies."""
        app = Routes(served, access, board, seat, self._send_to_writer).app()
        super().__init__(app, board.seats[seat], self._follow)
        self._model = served.model
        self._board = board
        self._writer = writer
        self._states = states
        self._sender = ThreadPoolExecutor(1)

    def work(self, listener: socket.socket) -> None:
        gc.freeze()  # Or the collector would write to the model's pages, and so copy them.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self._states.setblocking(False)
        super().work(listener)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Closing a connection could cross a request on it, so each is closed by its next response."""
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        self.server_state.default_headers = [*self.server_state.default_headers, (b"connection", b"close")]
        give_up_at = time.monotonic() + _RETIRING_SECONDS
        while time.monotonic() < give_up_at:
            await asyncio.sleep(_TICK_SECONDS)
            await self._follow()
            if self._board.server["is_stopping"] or not self.server_state.connections:
                break
        await super().shutdown(sockets)

    async def _follow(self) -> None:
        as_of = self._seat["sent_as_of"]
        descriptors = []
        with suppress(BlockingIOError):
            while received := socket.recv_fds(self._states, 1, 1)[1]:
                descriptors += received
            os._exit(1)  # An orphan would keep the port from the next server.
        try:
            if descriptors:
                self._model.follow(await asyncio.to_thread(map_snapshot, descriptors[-1]))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._seat["state_as_of"] = as_of

    async def _send_to_writer(self, rows: list[Record]) -> Intake:
        return await asyncio.wrap_future(self._sender.submit(self._exchange, rows))

    def _exchange(self, rows: list[Record]) -> Intake:
        try:
            self._writer.send(rows)
            reply = self._writer.recv()
        except (OSError, EOFError):
            raise AutoCTRError("the server is stopping; send the rows again") from None
        if isinstance(reply, Exception):
            raise reply
        return reply
