"""The original levels of one PLC on disk, for as long as any of them is moved."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_state_path
from pydantic import TypeAdapter

from gateway.links.addresses import parse_url
from twin.errors import InputError, RunError


class LevelRecord:
    """`entries` are by the level's place in the PLC, so that they outlast a change to the tag map.

    RunError if another run on this machine is steering that PLC.
    """

    def __init__(self, url: str) -> None:
        self._device = parse_url(url).device
        folder = os.environ.get("PUMPTWIN_STATE") or user_state_path("pumptwin")
        name = f"levels-{hashlib.sha256(self._device.encode()).hexdigest()[:16]}"
        self.path = Path(folder, f"{name}.json")
        self._lock = FileLock(self.path.with_suffix(".lock"), blocking=False, thread_local=False)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise RunError(
                f"Another pumptwin on this machine is steering the PLC at {url}. Stop that one first."
            ) from None
        except OSError as error:
            raise RunError(
                f"The original levels cannot be kept in {folder}: {error.strerror}. Set PUMPTWIN_STATE to a "
                "folder that outlasts a restart."
            ) from None
        try:
            self.entries = self._load()
        except BaseException:
            self.close()
            raise

    def _load(self) -> dict[str, Any]:
        try:
            entries = TypeAdapter(dict[str, dict[str, float]])
            return entries.validate_python(json.loads(self.path.read_bytes())["levels"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path} should hold the original levels of {self._device}, but cannot be read. Check the "
                "levels in the PLC, and then delete it."
            ) from None

    def update(self, changes: dict[str, Any]) -> None:
        """None removes an entry. It returns only when a power cut can no longer lose the change."""
        entries = {place: entry for place, entry in (self.entries | changes).items() if entry}
        if entries == self.entries:
            return
        if entries:
            with (scratch := self.path.with_suffix(".new")).open("w", encoding="utf-8") as file:
                json.dump({"format": 1, "plc": self._device, "levels": entries}, file, indent=1)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(self.path)
            if os.name == "posix":
                folder = os.open(self.path.parent, os.O_RDONLY)
                os.fsync(folder)
                os.close(folder)
        else:
            self.path.unlink(missing_ok=True)
        self.entries = entries

    def close(self) -> None:
        self._lock.release()
