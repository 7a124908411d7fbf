"""OPC UA, on asyncua."""

import logging

# Faults reach the user as readings and errors.
logging.getLogger("asyncua").addHandler(logging.NullHandler())
