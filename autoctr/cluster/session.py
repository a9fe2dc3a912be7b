"""Starts a private Ray that calls nobody, or joins a cluster."""

import gc
import logging
import os
import secrets
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import AuthenticationError

from autoctr.cluster import ray_internals
from autoctr.errors import InputError
from autoctr.host import environment, logging_level

EMBEDDED_MARK = "AUTOCTR_EMBEDDED_RAY"
"""This variable is set in every process of an embedded Ray."""

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # The journal is the record; Tune's snapshots are never read.
}
# Ray caches the first token that a process uses.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """A Ray that the caller has already started is used, and left running."""
    address = address or os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        stack.enter_context(environment(_QUIET))
        if not ray.is_initialized():
            stack.enter_context(logging_level("ray", logging.CRITICAL))
            stack.enter_context(ray_internals.ignoring_uv())
            stack.enter_context(ray_internals.keeping_signal_handlers())
            stack.enter_context(_joined(address) if address and address != "local" else _embedded())
        yield


def usable_cpus() -> int:
    n_allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return max(1, min(ray_internals.detected_cpus(), n_allowed))


def is_embedded() -> bool:
    return EMBEDDED_MARK in os.environ


def _log_options() -> dict[str, Any]:
    return {"log_to_driver": bool(os.environ.get("AUTOCTR_DEBUG")), "logging_level": logging.CRITICAL}


@contextmanager
def _embedded() -> Iterator[None]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    # Socket paths are limited to about 100 bytes, so this is not under a user's long TMPDIR.
    with tempfile.TemporaryDirectory(prefix="autoctr-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        local_only = {
            EMBEDDED_MARK: folder,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            # Ray's own 15 would starve the trials beside any other busy process.
            "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        with environment(local_only), ray_internals.loopback_only(), ray_internals.in_own_process_groups():
            try:
                with ray_internals.without_helpers(), warnings.catch_warnings(action="ignore"):
                    ray.init(
                        address="local",
                        num_cpus=usable_cpus(),
                        include_dashboard=False,
                        **ray_internals.embedded_options(folder),
                        **_log_options(),
                    )
                yield
            finally:
                _shut_down(folder)


def _shut_down(folder: str) -> None:
    """Ray's agents and workers can outlive its shutdown by half a minute."""
    of_ray = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(folder in argument for argument in process.cmdline()):
                of_ray += [process, *process.children(recursive=True)]
    try:
        _disconnect()
    finally:
        for process in of_ray:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(of_ray, timeout=1)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(
            f"the Ray address {address!r} is not host:port. The driver must run on a node of the cluster: "
            "run autoctr there, or through `ray job submit`"
        )
    try:
        if address != "auto":
            # Ray itself would try a dead address for minutes.
            place = urlsplit(f"//{address}")
            socket.create_connection((place.hostname, place.port or 0), timeout=5).close()
        with warnings.catch_warnings(action="ignore"):
            ray.init(address=address, **_log_options())
    except AuthenticationError:
        ray.shutdown()
        raise InputError(
            f"the Ray cluster at {address} did not accept this driver. Set RAY_AUTH_TOKEN or "
            "RAY_AUTH_TOKEN_PATH to its token, or RAY_AUTH_MODE=disabled if it has none"
        ) from None
    except (OSError, ValueError) as error:
        ray.shutdown()
        raise InputError(f"cannot join a Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        _disconnect()


def _disconnect() -> None:
    # Tune leaves object references in cycles. If another thread frees one while Ray shuts down, Ray ends
    # the process without a word.
    try:
        gc.collect()
    finally:
        ray.shutdown()
