import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

from pumptwin.api.study import study
from pumptwin.fleet import pools
from twin.errors import RunError


@pytest.fixture
def cluster(free_port, tmp_path_factory):
    """A real scheduler and two workers on loopback, in a folder of their own."""
    address, folder = f"tcp://127.0.0.1:{free_port}", tmp_path_factory.mktemp("cluster")
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", str(free_port)],
        ["worker", address, "--nthreads", "1", "--no-nanny"],
        ["worker", address, "--nthreads", "1"],  # under a nanny, it is a daemon
    ]
    processes = [
        psutil.Popen([sys.executable, "-m", "dask", *command, *quiet], cwd=folder, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        yield address, processes
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()


def test_a_cluster_gives_the_local_numbers_though_a_worker_is_killed(fleet, cluster, tmp_path):
    address, (_, doomed, survivor) = cluster
    local = study(fleet, jobs=1)

    def kill_a_worker(share):
        if share > 0.96 and doomed.poll() is None:  # the agents are trained, and every case is under way
            doomed.kill()
            doomed.wait()

    # Once the files are read, the workers must manage without them.
    def remove_the_files(share):
        for name in ("mine.py", "limits.py", "floor.txt"):
            (tmp_path / name).unlink(missing_ok=True)
        kill_a_worker(share)

    remote = study(fleet, scheduler=address, progress=remove_the_files)
    assert doomed.poll() is not None
    assert remote.failed == []
    assert_frame_equal(remote.table, local.table, check_exact=True)
    assert not [child for child in survivor.children(recursive=True) if "--process-name" in child.cmdline()]


def test_a_missing_scheduler_is_named(fleet, free_port, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_S", 0.2)
    with pytest.raises(RunError, match=f"No Dask scheduler answers at 127.0.0.1:{free_port}"):
        study(fleet, scheduler=f"127.0.0.1:{free_port}")
