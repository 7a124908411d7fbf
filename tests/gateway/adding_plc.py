"""A PLC that adds up its inputs, so that a step which is lost or run twice shows in every later answer."""

import threading
import time
from contextlib import contextmanager, suppress
from functools import cache

from gateway.links.link import LinkError
from gateway.links.registry import connect
from gateway.soft_plc import SoftPlc
from plc_programs.compiler import compile_program
from plc_programs.tags import Tag, TagMap

AHEAD = "sequence <> 0 AND (acknowledge = 0 OR UINT_TO_INT(sequence - acknowledge) > 0)"
BARE = "sequence <> acknowledge"


def source(condition=AHEAD):
    return f"""
PROGRAM adder
  VAR
    sequence AT %MW0 : UINT;
    addend AT %MW1 : INT;
    acknowledge AT %QW0 : UINT;
    count AT %QW1 : UINT;
    echo AT %QW2 : INT;
    total AT %MD0 : DINT;
    odd AT %QX0.0 : BOOL;
  END_VAR
  IF {condition} THEN
    echo := addend;
    total := total + INT_TO_DINT(addend);
    odd := total MOD 2 <> 0;
    count := count + 1;
    acknowledge := sequence;
  END_IF;
END_PROGRAM
CONFIGURATION Config0
  RESOURCE Res0 ON PLC
    TASK task0(INTERVAL := T#1ms, PRIORITY := 0);
    PROGRAM instance0 WITH task0 : adder;
  END_RESOURCE
END_CONFIGURATION
"""


OUTPUTS = ("echo", "total", "odd")  # in three Modbus requests
_TAGS = {
    "sequence": Tag(at="%MW0"),
    "addend": Tag(at="%MW1", type="int16"),
    "acknowledge": Tag(at="%QW0"),
    "count": Tag(at="%QW1"),
    "echo": Tag(at="%QW2", type="int16"),
    "total": Tag(at="%MD0", type="int32"),
    "odd": Tag(at="%QX0.0"),
}
TAGS = TagMap(tags=_TAGS)
BARE_TAGS = TagMap(tags={name: tag for name, tag in _TAGS.items() if name != "count"})


@cache
def program(condition=AHEAD):
    return compile_program(source(condition))


@contextmanager
def running(compiled, *urls, scan_on_write=None):
    """The soft-PLC in a thread of this process."""
    with SoftPlc(compiled, urls, scan_on_write) as plc:
        thread = threading.Thread(target=plc.run)
        thread.start()
        try:
            yield plc
        finally:
            plc.stop()
            thread.join()


class Master:
    """The same logic in a PLC that polls, in OpenPLC's order: its coil lags its registers by a cycle."""

    def __init__(self, url, timeout_s=2.0, cyclic=True, acknowledge=0):
        self.state = {"odd": 0, "total": 0, "echo": 0, "count": 0, "acknowledge": acknowledge}
        self._cyclic = cyclic
        self._stopping = False
        self._link = connect(url, TAGS, timeout_s)
        self._thread = threading.Thread(target=self._poll)
        self._thread.start()

    def restart(self):
        self.state = dict.fromkeys(self.state, 0)

    def _poll(self):
        while not self._stopping:
            with suppress(LinkError):
                self._cycle(self.state)
            time.sleep(0.0005)

    def _cycle(self, state):
        if self._cyclic:
            self._link.write({"odd": state["odd"]})
        sequence, addend = self._link.read(["sequence", "addend"]).values()
        new = sequence.good and addend.good and sequence.value not in (0, state["acknowledge"])
        if new:
            total = state["total"] + addend.value
            state.update(odd=total % 2, total=total, echo=addend.value, acknowledge=sequence.value)
            state["count"] += 1
        if self._cyclic:
            self._link.write({name: state[name] for name in ("echo", "count", "acknowledge")})
            self._link.write({"total": state["total"]})
        elif new:
            for name, value in state.items():
                self._link.write({name: value})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
        self._link.close()
