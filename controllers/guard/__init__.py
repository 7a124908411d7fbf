"""The guard: it passes on a controller's settings only as far as the station can afford them.

Each rule has a module, and `routine` applies them from the weakest to the strongest. The station's operating
rules follow in `rules`. All work in signed volumes: for emptying pumps the volume in the tank, and for filling pumps
its negative, so that pumping always lowers it.
docs/reference/safety.md states the guarantee. guard.st.jinja and rules.st.jinja in plc_programs repeat the arithmetic.
"""

from controllers.guard.routine import Guard, GuardRoutine

__all__ = ["Guard", "GuardRoutine"]
