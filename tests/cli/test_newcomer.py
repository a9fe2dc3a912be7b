"""An installed wheel, far from the checkout: the demo, its traffic, and the UI in a browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import Command, free_port, is_alive, run

pytestmark = [pytest.mark.slow, pytest.mark.starts_ray]

CHECKOUT = Path(__file__).parents[2]
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def can_watch_the_network():
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    return (
        tools and subprocess.run([*ISOLATED, "strace", "-o", os.devnull, "true"], check=False).returncode == 0
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Where the demo ran. The wheel's environment borrows this one's packages, but not its autoctr."""
    folder = tmp_path_factory.mktemp("newcomer")
    ignored = shutil.ignore_patterns(".*", "autoctr-runs", "build", "*.egg-info", "benchmarks")
    source = shutil.copytree(CHECKOUT, folder / "source", ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True
    )
    shutil.rmtree(source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    python = folder / "env" / "bin" / "python"
    (wheel,) = folder.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True
    )
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    watching = [
        *ISOLATED,
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,bind",
    ]
    program = [*watching, "-o", folder / "trace"] if can_watch_the_network() else []
    (folder / "user").mkdir()
    settings = {"AUTOCTR_HOME": "", "HOME": folder / "user", "MLFLOW_DISABLE_TELEMETRY": "false"}
    command = run(
        "search",
        "demo",
        "--budget",
        3,
        program=[*program, folder / "env/bin/autoctr"],
        cwd=folder,
        env=settings,
    )
    return folder, command


def test_the_demo_finds_what_was_planted_without_noise(demo):
    folder, command = demo
    assert "Generated data" in command.stdout
    for interaction in ("user_segment x ad_topic  ", "site x ad_format  ", "ad_format x device x daypart  "):
        assert interaction in command.stdout
    assert not re.search(r"WARNING|INFO|Warning|warning|\x1b", command.stdout + command.stderr)
    assert not (folder / "user" / ".ray").exists()


def test_a_search_calls_nobody_and_listens_on_loopback(demo):
    if not (demo[0] / "trace").exists():
        pytest.skip("watching the network needs root, unshare, ip and strace")
    calls = [line for line in (demo[0] / "trace").read_text().splitlines() if "AF_INET" in line]
    assert len(calls) > 20
    local = re.compile(r'"(127\.0\.0\.1|::1|::ffff:127\.0\.0\.1)"|bind\(.*port=htons\(0\)')
    assert [call for call in calls if not local.search(call)] == []


def test_the_mlflow_ui_shows_the_search_and_its_trials(demo):
    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser_path:
        pytest.skip("there is no Chromium")
    port = free_port()
    at_demo = {"cwd": demo[0], "env": {"AUTOCTR_HOME": ""}}
    with (
        Command("ui", "--port", port, **at_demo) as ui,
        sync_playwright() as playwright,
    ):
        ui.wait_for_text(f"http://127.0.0.1:{port}")
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=browser_path, args=offline).new_page()
        page.set_default_timeout(120_000)
        page.goto(ui.stdout.split()[-1])
        trials = json.loads(run("show", "demo", "--json", **at_demo).stdout)["trials"]
        trials.sort(key=lambda trial: trial["metrics"]["logloss"])
        links = page.get_by_role("link", name=re.compile(r"^(best|member|trial) \d"))
        expected = [re.compile(rf"^\w+ {trial['number']}\b") for trial in trials]
        expect(links).to_have_text(expected, timeout=120_000)
        expect(page.get_by_role("columnheader", name="valid_logloss").first).to_be_visible()
        page.get_by_role("link", name="demo", exact=True).click()
        expect(page.get_by_text("test_auc", exact=True).first).to_be_visible(timeout=120_000)
        expect(page.get_by_text(re.compile(r"^\w+ 0\b.*: trees")).first).to_be_visible(timeout=120_000)
        server = ui.descendants()
        ui.process.send_signal(signal.SIGINT)
        assert ui.wait() == 130
        assert not any(map(is_alive, server))
