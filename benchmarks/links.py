"""Lock-step with the embedded PLC, against a plain pymodbus loop. Each server has a process of its own."""

import asyncio
import multiprocessing
import tempfile
from multiprocessing.queues import Queue
from pathlib import Path

from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from benchmarks.figures import Figure, best_seconds
from gateway.links.registry import connect
from gateway.lockstep import LockStep
from gateway.soft_plc_process import soft_plc_process
from plc_programs.tags import Tag, TagMap
from pumptwin.api.hil import hil, program_file
from twin.model.plant import load_plant

STEPS = 3000
ROUNDS = 4


def _station(folder: Path, tanks: int) -> tuple[Path, TagMap]:
    """A level switch for each tank, behind the handshake."""
    tags = {"sequence": Tag(at="%MW0"), "acknowledge": Tag(at="%QW0"), "count": Tag(at="%QW1")}
    logic = ""
    for n in range(tanks):
        tags[f"level{n}"] = Tag(at=f"%MW{n + 1}", scale=0.001, unit="m")
        tags[f"setting{n}"] = Tag(at=f"%QW{n + 2}", scale=0.001)
        logic += f"IF level{n} > 25000 THEN setting{n} := 1000; "
        logic += f"ELSIF level{n} < 10000 THEN setting{n} := 0; END_IF;\n"
    path = folder / f"station{tanks}.st"
    path.write_text(f"""
PROGRAM station
  VAR {" ".join(f"{name} AT {tag.at} : UINT;" for name, tag in tags.items())} END_VAR
  IF sequence <> acknowledge THEN {logic} count := count + 1; acknowledge := sequence; END_IF;
END_PROGRAM
CONFIGURATION Config0
  RESOURCE Res0 ON PLC
    TASK task0(INTERVAL := T#1ms, PRIORITY := 0);
    PROGRAM instance0 WITH task0 : station;
  END_RESOURCE
END_CONFIGURATION
""")
    return path, TagMap(tags=tags)


def _serve_plainly(ports: "Queue[int]") -> None:
    async def serve() -> None:
        device = SimDevice(1, simdata=[SimData(0, count=2048, datatype=DataType.REGISTERS)])
        server = ModbusTcpServer(device, address=("127.0.0.1", 0))
        await server.serve_forever(background=True)
        ports.put(server.transport.sockets[0].getsockname()[1])  # type: ignore[attr-defined]
        await server.serving

    asyncio.run(serve())


def _modbus(name: str) -> Figure:
    """All that `hil` does for a step, against a loop that only writes two registers and reads three."""
    plant = load_plant(name)
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    server = context.Process(target=_serve_plainly, args=(ports,), daemon=True)
    server.start()
    try:
        with (
            ModbusTcpClient("127.0.0.1", port=ports.get(timeout=30)) as client,
            program_file(plant, None) as program,
            soft_plc_process(program) as url,
        ):

            def in_lock_step() -> None:
                assert hil(plant, plc=url, duration=STEPS * plant.step_s).extra["steps"] == STEPS

            def plainly() -> None:
                for step in range(STEPS):
                    assert not client.write_registers(1024, [step, 30000]).isError()
                    assert not client.read_holding_registers(0, count=3).isError()

            rounds = [(best_seconds(in_lock_step, 1), best_seconds(plainly, 1)) for _ in range(ROUNDS)]
    finally:
        server.kill()
    ours, peer = (STEPS / min(times) for times in zip(*rounds, strict=True))
    detail = f"{ours:,.0f} against {peer:,.0f} steps/s"
    return Figure(
        f"hil {name} over Modbus, against a plain pymodbus loop", ours / peer, "x", detail, at_least=2
    )


def _opcua_requests_a_step(folder: Path, tanks: int, steps: int = 50) -> float:
    program, tags = _station(folder, tanks)
    levels = {f"level{n}": 26.0 for n in range(tanks)}
    with soft_plc_process(program, "opcua") as url, connect(url, tags) as link:
        plc = LockStep(link, [f"setting{n}" for n in range(tanks)])
        plc.step(levels)  # The first also learns the nodes' types.
        before = link.requests
        for _ in range(steps):
            assert all(reading.value == 1 for reading in plc.step(levels).values())
        return (link.requests - before) / steps


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        one, fifty = (_opcua_requests_a_step(Path(folder), tanks) for tanks in (1, 50))
        detail = f"{fifty:g} against {one:g} requests a step"
        return [
            *map(_modbus, ("poster", "storm-station")),
            Figure("OPC UA requests a step, 50 tanks against one", fifty / one, "x", detail, at_most=1),
        ]
