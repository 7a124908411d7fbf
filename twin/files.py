"""Reading users' files, and writing results whole or not at all."""

import errno
import io
import json
import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from twin.errors import InputError

if TYPE_CHECKING:
    import polars as pl

MAX_TOML_BYTES = 10_000_000
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

PathLike = str | os.PathLike[str]
Model = TypeVar("Model", bound=BaseModel)


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Call before long work, so that a taken name is reported at once."""
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --force to replace it.")


@contextmanager
def _staging(path: Path, shown: Path | None = None) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".pumptwin-", dir=path.parent))
    try:
        yield folder / path.name
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, error.strerror, str(shown or path)) from None  # not the scratch name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def atomic_file(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    refuse_existing(path, overwrite)
    with _staging(path) as scratch:
        yield scratch
        scratch.replace(path)


@contextmanager
def atomic_folder(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `path` only if the block finishes.

    Other files in an existing folder are left alone.
    """
    refuse_existing(path, overwrite)
    exists = path.is_dir()
    with _staging(path / "new" if exists else path, path) as scratch:
        scratch.mkdir()
        yield scratch
        if exists:
            for file in scratch.iterdir():
                file.replace(path / file.name)
        else:
            scratch.replace(path)


def read_toml(path: str | os.PathLike[str], model: type[Model]) -> Model:
    """Read a TOML file into `model`. Any fault is one InputError with the file, the key and the remedy."""
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_TOML_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TOML_BYTES // 1_000_000} MB.")
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: TOML must be UTF-8. Save the file again with that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    if not keys:
        raise InputError(f"{path}: the file is empty.")
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}") from None


def first_fault(error: ValidationError) -> str:
    # A misspelt key also leaves a required one missing; the misspelling is the cause.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "value_error")
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        message = "this key is required. Add it."
    elif fault["type"] in ("too_short", "too_long"):
        message = f"{fault['msg'].replace(' after validation', '')}."
    elif fault["type"] in ("model_type", "dict_type"):
        message = f"give a table, as in {{ key = value }}, not {fault['input']!r:.60}."
    elif fault["type"] == "tuple_type":
        message = f"give a pair, as in [1, 2], not {fault['input']!r:.60}."
    else:
        message = f"{fault['msg']}, not {fault['input']!r:.60}."
        if fault["type"] == "float_type" and isinstance(fault["input"], str):
            message += " Write it bare, in the unit that ends the key's name."
    return f"{key}: {message}" if key else message


def write_summary(folder: Path, summary: object) -> None:
    (folder / "summary.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")


def write_parquet(path: Path, table: "pl.DataFrame", metadata: dict[str, str] | None = None) -> None:
    """Through memory, because polars reports a full disk as a malformed file."""
    table.write_parquet(content := io.BytesIO(), metadata=metadata)
    path.write_bytes(content.getbuffer())
