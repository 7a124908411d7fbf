"""Which files are programs, and which reader takes each."""

import os
from pathlib import Path

from plc_programs.errors import ProgramError
from plc_programs.readers.source import Source, read_bytes

_TWINCAT_SOLUTIONS = (".tsproj", ".tspproj", ".sln")
_XML = (".xml", ".plcproj", ".tcpou", ".tcgvl", ".tcdut", ".tctto")
_EXPORT = "Export it as PLCopen XML, and give that file."
_LINK = "Run it on its own PLC or simulator, and connect with hil --plc."
_REFUSED = {
    (".l5x", ".l5k"): f"Rockwell's L5X and L5K exports are not supported. {_LINK}",
    (".acd", ".rss"): f"Rockwell's binary projects are not supported. {_LINK}",
    (".scl", ".awl", ".s7dcl"): f"Siemens's SCL and STL sources are not supported. {_LINK}",
    (".s7p", *(f".{kind}{version}" for kind in ("ap", "zap") for version in range(11, 25))): (
        f"Siemens's binary projects are not supported. {_LINK}"
    ),
    (".project", ".projectarchive", ".pro", ".library", ".ecp"): (
        f"Codesys's binary projects are not supported. {_EXPORT}"
    ),
    (".export", ".exp"): f"Codesys's own export formats are not supported. {_EXPORT}",
    (
        ".tszip",
        ".tpzip",
        ".tnzip",
    ): "TwinCAT's archives are not supported. Unpack it, and give its .plcproj file.",
    (".stu", ".sta", ".zef", ".xef", ".smbp"): f"Schneider's own project formats are not supported. {_LINK}",
    (".gxw", ".gx3", ".cxp", ".smc2"): f"Mitsubishi's and Omron's binary projects are not supported. {_LINK}",
}
_SUFFIXES = {".st", *_XML, *_TWINCAT_SOLUTIONS, *(suffix for group in _REFUSED for suffix in group)}


def is_program(path: str | os.PathLike[str]) -> bool:
    """Whether this names a PLC program, be it one that `read_source` refuses."""
    return Path(path).suffix.lower() in _SUFFIXES or bool(_projects_in(Path(path)))


def _projects_in(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112, since Path.is_dir raises on a name that is too long
        return []
    patterns = ("plc.xml", "*.plcproj", "*/*.plcproj", "*/*/*.plcproj")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def read_source(given: str | os.PathLike[str]) -> Source:
    path = Path(given)
    suffix = path.suffix.lower()
    if path.is_dir() or (suffix in _TWINCAT_SOLUTIONS and path.is_file()):
        projects = _projects_in(path if path.is_dir() else path.parent)
        if len(projects) != 1:
            found = " or ".join(map(str, projects)) or "a .st, .xml, .plcproj or .TcPOU file"
            raise ProgramError(f"{given}: holds {len(projects) or 'no'} PLC projects. Give {found}.")
        return read_source(projects[0])
    for suffixes, refusal in _REFUSED.items():
        if suffix in suffixes:
            raise ProgramError(f"{given}: {refusal}")
    return _read_xml(path) if suffix in _XML else _read_text(path, os.fspath(given))


def _read_text(path: Path, name: str) -> Source:
    import charset_normalizer

    text = charset_normalizer.from_bytes(read_bytes(path)).best()
    if text is None:
        raise ProgramError(f"{name}: not a text file.")
    return Source(str(text), name, files=(path,))


def _read_xml(path: Path) -> Source:
    from plc_programs.readers import plcopen, twincat
    from plc_programs.readers.documents import read_document

    root = read_document(path)
    try:
        if root.tag == "project":
            return plcopen.read(path, root)
        if root.tag in ("Project", "TcPlcObject"):
            return twincat.read(path, root)
    except RecursionError:
        raise ProgramError(f"{path}: a diagram has too many elements in a row. Split it.") from None
    for suffixes, refusal in _REFUSED.items():
        if {"RSLogix5000Content": ".l5x", "ExportFile": ".export"}.get(root.tag) in suffixes:
            raise ProgramError(f"{path}: {refusal}")
    if root.find("Engineering") is not None:
        raise ProgramError(f"{path}: Siemens's TIA Portal exports are not supported. {_LINK}")
    raise ProgramError(
        f"{path}: this XML begins with <{root.tag:.40}>, so it is neither PLCopen's nor TwinCAT's."
    )
