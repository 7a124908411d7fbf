import pytest

from twin.logs import Column, LogOptions, read_log


@pytest.fixture
def read(tmp_path):
    """Read one column, named "q", of a text or a file."""

    def run(content, header=None, quantity="flow", zone="UTC", encoding="utf-8", **options):
        path = content
        if isinstance(content, str):
            path = tmp_path / "log.csv"
            path.write_bytes(content.encode(encoding))
        return read_log(path, {"q": Column(header, quantity)}, LogOptions(**options), zone)

    return run
