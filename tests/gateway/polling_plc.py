"""A PLC that polls `serve`, running an exported serve.st as OpenPLC would."""

import re
import threading
import time
from contextlib import suppress

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from gateway.links.codecs import Codec
from gateway.links.link import LinkError
from gateway.links.registry import connect
from plc_programs.compiler import Machine, compile_program
from plc_programs.wiring import REMOTE_START


class PollingPlc:
    """Over Modbus it follows mbconfig.cfg, and scans between any two requests. Over OPC UA it uses the map."""

    def __init__(self, files, tags):
        self._machine, self._tags = Machine(compile_program(files["serve.st"])), tags
        self._inputs, self._outputs = (
            area[REMOTE_START:] for area in (self._machine.image.iw, self._machine.image.qw)
        )
        sizes = r'\.(?:Input_Registers_Start|Input_Registers_Size|Holding_Registers_Size) = "(\d+)"'
        numbers = list(map(int, re.findall(sizes, files["mbconfig.cfg"])))
        self.devices = list(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
        self._stopping, self._thread = False, None

    def start(self, url):
        self._thread = threading.Thread(
            target=self._modbus if url.startswith("modbus") else self._opcua, args=[url]
        )
        self._thread.start()

    def _modbus(self, url):
        client = ModbusTcpClient("127.0.0.1", port=int(url.rpartition(":")[2]), retries=0, timeout=1)
        with client, suppress(ModbusException, OSError):
            while not self._stopping:
                for start, inputs, outputs in self.devices:
                    if inputs:
                        self._inputs[start : start + inputs] = client.read_input_registers(
                            start, count=inputs
                        ).registers
                    self._machine.scan(0)
                    if outputs:
                        client.write_registers(start, self._outputs[start : start + outputs].tolist())
                time.sleep(0)

    def _opcua(self, url):
        codecs = [Codec(name, self._tags) for name in self._tags.tags]
        inputs, outputs = (
            [each for each in codecs if each.point.table == table] for table in ("input", "holding")
        )
        with connect(url, self._tags) as link, suppress(LinkError):
            while not self._stopping:
                read = link.read(codec.name for codec in inputs)
                self._inputs[:] = 0
                for codec in inputs:
                    if (value := read[codec.name].value) == value:
                        cells = codec.pack(codec.tag.encode(value))
                        self._inputs[codec.point.address : codec.end] |= self._inputs.dtype.type(cells)
                self._machine.scan(0)
                cells = self._outputs.tolist()
                link.write({codec.name: codec.tag.decode(codec.unpack(cells, 0)) for codec in outputs})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping = True
        if self._thread:
            self._thread.join()
