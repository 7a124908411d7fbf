"""A trained agent, and its file: arrays in safetensors, with the plant and the training as metadata."""

import hashlib
import importlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from twin.clock import local_time
from twin.conditions import Conditions
from twin.errors import InputError
from twin.files import atomic_file
from twin.model.plant import Plant
from twin.model.schema import suggest
from twin.routine import Routine

FORMAT = "1"
DEFAULT_AGENT = "planner"
_ZEROED_CELLS = 64
# Each module has `train(plant, conditions, progress, **options) -> Policy` and `routine(policy, plant, seed)`.
AGENTS = {
    "planner": "controllers.network",  # which is the planner itself where no station feeds another
    "q-learning": "controllers.papers.q_learning",
    "actor-critic": "controllers.papers.actor_critic",
}


def agent_module(agent: str) -> ModuleType:
    if agent not in AGENTS:
        raise InputError(f"There is no agent called {agent}. {suggest(agent, list(AGENTS))}")
    return importlib.import_module(AGENTS[agent])


def training_range(plant: Plant, conditions: Conditions) -> dict[str, Any]:
    """What an agent was shown. Agents add to it, as `inflow_m3s`: each tank's [lowest, highest] estimate."""
    start, end = (
        local_time(edge, plant.timezone).isoformat() for edge in (conditions.start_ms, conditions.end_ms)
    )
    return {"source": "log" if conditions.logged else conditions.regime, "from": start, "to": end}


def _in_order(stored: bytes) -> bytes:
    """safetensors shuffles its header's metadata. Sorted, the same training gives the same file."""
    size = int.from_bytes(stored[:8], "little")
    header = json.dumps(json.loads(stored[8 : 8 + size]), sort_keys=True).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + stored[8 + size :]


def _checksum(described: Mapping[str, str], arrays: Mapping[str, NDArray[Any]]) -> str:
    """Of every array and all the metadata but the checksum itself."""
    rest = {key: text for key, text in described.items() if key != "checksum"}
    shapes = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([rest, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _signs_of_damage(policy: "Policy", fingerprint: str) -> Iterator[str]:
    """What can still be checked in a policy from before checksums. Storage mostly fails by leaving zeros."""
    if fingerprint != policy.plant.fingerprint():
        yield "its plant is not the one that it was trained on"
    for name, array in policy.arrays.items():
        zeros = array == 0
        if np.isnan(array).any():
            yield f"its array {name} holds something that is no number"
        # Every switch level lay a margin above the floor, and every weight began as a random number.
        if name.endswith("_mm") and policy.plant.guard.margin_m >= 0.001 and zeros.any():
            yield f"its array {name} holds levels of zero"
        if (
            policy.agent == "actor-critic"
            and array.dtype.kind == "f"
            and "bias" not in name
            and zeros.sum() > 16
        ):
            yield f"its array {name} holds weights of zero"
        if policy.agent == "q-learning" and name.startswith("values.") and _out_of_step(policy.arrays, name):
            yield f"its array {name} does not agree with its counts of visits"


def _out_of_step(arrays: Mapping[str, NDArray[Any]], name: str) -> bool:
    """Only a visit moves a Q-value from zero. A few visits earn exactly nothing, but not all those of a block."""
    counts = [arrays.get(name.replace("values", kind)) for kind in ("visits", "seeded")]
    visited = np.any([each > 0 for each in counts if each is not None], axis=0).ravel()
    valued = arrays[name].ravel() != 0
    stretches = np.cumsum(valued)[visited & ~valued]
    zeroed = valued.any() and np.bincount(stretches).max(initial=0) >= _ZEROED_CELLS
    return bool(zeroed or (valued & ~visited).any())


@dataclass(frozen=True, eq=False)
class Policy:
    """What `train` made: a controller for one plant. `save` writes it, and `load_policy` reads it back."""

    agent: str
    plant: Plant  # as it was in training
    seed: int
    arrays: Mapping[str, NDArray[Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    training: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The policy"  # for messages

    def array(self, name: str, dtype: type, shape: tuple[int | None, ...]) -> NDArray[Any]:
        """A read-only array, checked because compiled code indexes it blindly. None admits any length."""
        found = self.arrays.get(name)
        if (
            found is None
            or found.dtype != dtype
            or found.ndim != len(shape)
            or any(
                size == 0 or wanted not in (None, size)
                for wanted, size in zip(shape, found.shape, strict=True)
            )
        ):
            raise self.damaged(f"its array {name} is missing or has the wrong shape")
        view = np.ascontiguousarray(found).view()
        view.flags.writeable = False
        return view

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.source} is damaged: {cause}. Train it again.")

    def check_fits(self, plant: Plant) -> None:
        if not plant.step_given:  # a chosen step follows the switch levels, which are no part of the fit
            plant = plant.model_copy(update={"step_s": self.plant.step_s})
        # Between two tanks, the order of a pump's levels says which of them works it.
        worked, trained = ([part.tank for part in each.actuators.values()] for each in (plant, self.plant))
        if plant.fingerprint() != self.plant.fingerprint() or worked != trained:
            raise InputError(
                f"{self.source} does not fit {plant.name}: it was trained on {self.plant.name}, with other "
                "tanks, pumps or timing. Train it again on this plant."
            )

    def tariff_alarms(self, plant: Plant) -> list[str]:
        """A sentence if the plant's prices are not those that it was trained on."""
        changed = plant.tariff.differences(self.plant.tariff)
        if self.settings.get("plans") and plant.tariff.log and self.plant.tariff.log:
            changed = [part for part in changed if part != "price log"]  # plans follow whichever it is
        if not changed:
            return []
        return [
            f"The tariff is not the one that this policy was trained on: it differs in its {' and '.join(changed)}. "
            "Train it again to save what it could."
        ]

    def routine(self, plant: Plant, seed: int = 0) -> Routine:
        self.check_fits(plant)
        try:
            routine = agent_module(self.agent).routine(self, plant, seed)
        except (KeyError, TypeError) as error:
            raise self.damaged(f"its settings are incomplete ({error})") from error
        routine.alarms += tuple(self.tariff_alarms(plant))
        return routine

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        described = {
            "format": FORMAT,
            "agent": self.agent,
            "fingerprint": self.plant.fingerprint(),
            "seed": str(self.seed),
            "training": json.dumps(self.training),
            "settings": json.dumps(self.settings),
            "plant": self.plant.to_toml(),
        }
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        described["checksum"] = _checksum(described, arrays)
        with atomic_file(Path(path), overwrite) as scratch:
            scratch.write_bytes(_in_order(save(arrays, described)))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy file. InputError if it is missing, damaged or no policy."""
    try:
        with safe_open(path, "numpy") as file:
            described, names = file.metadata() or {}, file.keys()
            if described.get("format", FORMAT) != FORMAT and "agent" in described:
                raise InputError(
                    f"{path} has policy format {described['format']}. Upgrade pumptwin to read it."
                )
            plant = Plant.model_validate(tomllib.loads(described["plant"]))
            settings, training = (dict(json.loads(described[key])) for key in ("settings", "training"))
            arrays = {name: file.get_tensor(name) for name in names}
        policy = Policy(
            described["agent"], plant, int(described["seed"]), arrays, settings, training, str(path)
        )
        if "checksum" not in described:
            for cause in _signs_of_damage(policy, described["fingerprint"]):
                raise policy.damaged(cause)
        elif described["checksum"] != _checksum(described, arrays):
            raise policy.damaged("it does not match its checksum")
        return policy
    except InputError:
        raise
    except OSError:
        raise InputError(f"{path}: there is no such policy file, or it cannot be read.") from None
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{path} is not a pumptwin policy, or it is damaged. `pumptwin train` writes one."
        ) from None
