"""The command line. Each module here is thin over its namesake in api/, which loads only when it runs."""

import atexit
import gc
import importlib
import io
import sys
from typing import Annotated

import typer

from pumptwin.interrupts import signals_as_ctrl_c

# In the order that --help lists their commands.
MODULES = (
    "demo",
    "run",
    "train",
    "stress",
    "hil",
    "drive",
    "shadow",
    "plc",
    "probe",
    "export",
    "calibrate",
    "import_model",
    "reproduce",
    "explain",
    "report",
    "study",
)

app = typer.Typer(
    help="A twin of a tank and pump network, for testing learned controllers against PLC programs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pumptwin {version('pumptwin')}")
        raise typer.Exit


@app.callback()
def _group(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Loading the libraries makes many objects and no garbage; searching them would take a tenth of a short job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit a Windows code page
        sys.stdout.reconfigure(errors="replace")
    for module in MODULES:
        importlib.import_module(f"{__name__}.{module}")
    try:
        with signals_as_ctrl_c():
            app(prog_name="pumptwin")
    except Exception as error:
        status = _exit_status(error)
        if status is None:
            raise
        print(f"pumptwin: {error}", file=sys.stderr)
        sys.exit(status)


def _exit_status(error: Exception) -> int | None:
    from plc_programs.errors import ProgramError, ScanError
    from twin.errors import InputError, RunError

    if isinstance(error, InputError | ProgramError):
        return 2
    return 1 if isinstance(error, RunError | ScanError | OSError) else None
