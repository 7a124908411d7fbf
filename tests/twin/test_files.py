import subprocess
import sys

import pytest


@pytest.mark.parametrize("room", [15_000, 2_000_000], ids=["in the trace", "in the page"])
def test_a_full_disk_gives_one_line_that_names_the_folder_and_leaves_nothing(tmp_path, room):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "pumptwin",
            "run",
            "storm-station",
            "--duration",
            "3d",
            "--out",
            "result",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    (line,) = [line for line in done.stderr.splitlines() if not line.endswith("%")]
    assert line.startswith("pumptwin: ") and line.endswith("File too large: 'result'")
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "Storm station" in done.stdout
