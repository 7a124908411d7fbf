"""Two pseudo-terminals joined as by a cable."""

import os
import select
import threading
import time
import tty


class SerialLine:
    """`urls` are its two ends. It spoils messages as a FaultProxy does, for a server at the first end."""

    def __init__(self, late_s=0.6):
        self.down, self.late_s, self._late, self._closed = False, late_s, False, False
        self._ends = [os.openpty() for _ in range(2)]
        for _, port in self._ends:
            tty.setraw(port)
        self.urls = [f"modbus+serial://{os.ttyname(port)}?baud=115200" for _, port in self._ends]
        self.url = self.urls[1]
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def plan(self, fault):
        assert fault == "late reply"
        self._late = True

    def _carry(self):
        server, client = (end for end, _ in self._ends)
        while not self._closed:
            for source in select.select([server, client], [], [], 0.05)[0]:
                data = os.read(source, 4096)
                if source == server and self._late:
                    self._late = False
                    time.sleep(self.late_s)
                if not self.down:
                    os.write(client if source == server else server, data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        self._thread.join()
        for descriptor in (each for end in self._ends for each in end):
            os.close(descriptor)
