"""An agent as the controller of a plant behind a PLC, whose readings come and go."""

import math
import threading
import time

from twin.observation import Observation
from twin.outside import Inbox
from twin.routine import Routine


class RemoteAgent(Inbox):
    """Asks the agent only when there is a level to see and time has passed. In between, its settings hold."""

    def __init__(self, agent: Routine) -> None:
        super().__init__(agent.plant, every_step=True)
        self.agent = agent
        self.parts.append(agent)
        self.sent_s = -1.0  # how long the PLC has had setpoints
        self.deciding_since = math.inf  # on the monotonic clock
        self.lock = threading.Lock()  # A decision that is under way does not return while this is held.
        self._seeing = False
        self._judged_s = self._following_s = self._lapsed_s = self._spanned_s = 0.0

    def poll(self, observation: Observation) -> None:
        if not any(observation.good):
            self.sent_s = -1.0
        elif self.sent_s < 0 or observation.elapsed_s > 0:
            self.deciding_since = time.monotonic()
            try:
                self.put(self.agent.decide(observation))
            finally:
                with self.lock:
                    self.deciding_since = math.inf
            self.sent_s = 0.0 if self.sent_s < 0 else self.sent_s + observation.elapsed_s

    def reason(self, observation: Observation) -> str:
        return self.agent.reason(observation)

    def count_following(self, observation: Observation, following: bool | None) -> None:
        """Take what the PLC said with each observation. As in the totals, gaps do not count."""
        # The observation on which the agent hung comes first, and the next one spans the lapse.
        lapsed_s, self._spanned_s, self._lapsed_s = self._spanned_s, self._lapsed_s, 0.0
        was_seeing, self._seeing = self._seeing, all(observation.good)
        if was_seeing and self._seeing and observation.elapsed_s:
            self._judged_s += observation.elapsed_s
            self._following_s += (
                math.nan if following is None else following * max(observation.elapsed_s - lapsed_s, 0)
            )

    def count_lapse(self, duration_s: float) -> None:
        """Time between two observations in which the PLC was seen not to follow, while the agent hung."""
        self._lapsed_s += duration_s

    @property
    def followed(self) -> float:
        """The share of the time for which the PLC followed the agent. NaN unless it always said."""
        return self._following_s / self._judged_s if self._judged_s else math.nan
