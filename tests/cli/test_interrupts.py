import signal
import sys

import pytest

from tests.processes import Command

PROGRAM = """
import sys, time
from autoctr.cli import main

def swallow():
    try:
        print("ready", flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        pass
    time.sleep(60)

def convert():
    try:
        print("ready", flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        raise OSError("the read was cancelled") from None

def clean_up_slowly():
    try:
        print("ready", flush=True)
        time.sleep(60)
    finally:
        time.sleep(0.8)
        print("cleaned", flush=True)

main.app.command("wait")(globals()[sys.argv.pop()])
main.main()
"""


@pytest.mark.parametrize(
    ("library", "stop"),
    [("swallow", signal.SIGINT), ("convert", signal.SIGTERM), ("clean_up_slowly", signal.SIGTERM)],
)
def test_a_signal_ends_the_command_with_130_whatever_a_library_makes_of_it(library, stop):
    with Command("wait", library, program=[sys.executable, "-c", PROGRAM]) as command:
        command.wait_for_text("ready")
        command.process.send_signal(stop)
        assert command.wait() == 130
    assert command.stderr == "Interrupted.\n"
    assert ("cleaned" in command.stdout) == (library == "clean_up_slowly")
