import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# As in the command. Compiling, and each OPC UA server, makes many objects and little garbage.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()  # Every library is loaded by now, and need not be searched again.


@pytest.fixture(scope="session")
def shared_data():
    """Other people's logs and models, which are not part of the project."""
    folder = Path(os.environ.get("PUMPTWIN_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data files are absent; set PUMPTWIN_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def installed():
    """The path of a program. Without it the test skips, or fails where PUMPTWIN_REQUIRE_PROGRAMS is set."""

    def find(*names):
        for path in filter(None, map(shutil.which, names)):
            return path
        give_up = pytest.fail if os.environ.get("PUMPTWIN_REQUIRE_PROGRAMS") else pytest.skip
        return give_up(f"{names[0]} is not installed")

    return find


@pytest.fixture(scope="session")
def chromium(installed):
    return installed("chromium", "chromium-browser")


@pytest.fixture
def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def cli(tmp_path):
    """Run the command in a scratch folder, as a user does."""

    def run(*arguments, timeout=300):
        command = [sys.executable, "-m", "pumptwin", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=timeout)

    return run
