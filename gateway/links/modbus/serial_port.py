"""A serial port with the methods of a socket."""

import errno
import math
import os
import threading
import time

import serial

from gateway.links.addresses import Address

_POLL_S = 0.02  # A new time-out would set the port up again, so it has one short one.
_BITS_PER_BYTE = 11
_LEAST_SILENCE_S = 0.00175  # between frames, as the standard has it above 19,200 baud


class SerialPort:
    """Every fault is an OSError. Once `ending` is set, it reads as a socket that was closed."""

    def __init__(self, address: Address, timeout_s: float, ending: threading.Event | None = None) -> None:
        self._timeout_s, self._heard_at, self._ending = timeout_s, -math.inf, ending
        self._silence_s = max(3.5 * _BITS_PER_BYTE / address.baud, _LEAST_SILENCE_S)
        virtual = os.path.realpath(address.path).startswith("/dev/pts/")  # Linux refuses it any parity.
        self._port = serial.Serial(
            baudrate=address.baud,
            parity="N" if virtual else address.parity[0].upper(),
            stopbits=address.stop_bits,
            timeout=_POLL_S,
            write_timeout=address.timeout_s,
            exclusive=True,
        )
        self._port.port = address.path
        try:
            self._port.open()
        except OSError as error:
            if error.errno == errno.EAGAIN:
                raise OSError("the port is already in use") from None
            raise OSError(os.strerror(error.errno) if error.errno else str(error)) from None
        except Exception as error:  # pyserial passes on what termios raises.
            raise OSError(f"the port refuses this baud rate or parity: {error}") from None

    def gettimeout(self) -> float:
        return self._timeout_s

    def settimeout(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s

    def sendall(self, frame: bytes) -> None:
        time.sleep(max(self._heard_at + self._silence_s - time.monotonic(), 0))
        self._port.write(frame)

    def recv(self, most: int) -> bytes:
        deadline = time.monotonic() + self._timeout_s
        while not (self._ending and self._ending.is_set()):
            if chunk := self._port.read(min(self._port.in_waiting, most) or int(self._timeout_s > 0)):
                self._heard_at = time.monotonic()
                return chunk
            if time.monotonic() >= deadline:
                raise TimeoutError("timed out")
        return b""

    def close(self) -> None:
        self._port.close()
