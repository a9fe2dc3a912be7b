"""A server for systems that cannot fork safely: one process that scores, and is its own writer."""

import asyncio
import socket
import time

from starlette.types import Receive, Scope, Send

from autoctr.dataset.intake import Intake
from autoctr.server.contract import Record
from autoctr.server.publisher import Source
from autoctr.server.routes import Routes
from autoctr.server.server import WATCHING_SECONDS, Server
from autoctr.server.worker import HttpLoop


class SingleProcess(Server):
    def __init__(self, source: Source, listener: socket.socket) -> None:
        super().__init__(source, listener, n_seats=1)
        self._seat = self._board.seats[0]
        self._watched_at = 0.0
        self._switch_workers()

    def _serve(self) -> None:
        self._seat["is_current"] = 1
        self._seat["state_as_of"] = self._publisher.as_of
        self._announce()
        HttpLoop(self._answer, self._seat, self._keep_up).work(self._listener)

    def _switch_workers(self) -> None:
        self._app = Routes(self._publisher.served, self._access, self._board, 0, self._observe).app()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _observe(self, rows: list[Record]) -> Intake:
        return self._publisher.observe(rows)

    async def _keep_up(self) -> None:
        self._publisher.keep_up()
        self._seat["state_as_of"] = self._publisher.as_of
        if time.monotonic() > self._watched_at + WATCHING_SECONDS:
            await asyncio.to_thread(self._reload_if_changed)  # The older model answers meanwhile.
            self._watched_at = time.monotonic()
        self._seat["is_current"] = not self._board.server["is_stopping"]
