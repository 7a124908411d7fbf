"""What `plc` names."""

from controllers.switches import LevelSwitches
from twin.seams import ModelControls


class PresentControls(LevelSwitches, ModelControls):
    """A model's own controls, or else the level switches. In a vote it is always the switches."""
