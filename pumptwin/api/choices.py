"""From a controller's name on the command line to the controller."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from controllers.guard import Guard
from controllers.papers.vote import Vote
from controllers.policy import Policy, load_policy
from controllers.present import PresentControls
from controllers.retuned import Retuned
from controllers.stations import is_supply_network
from plc_programs.readers.formats import is_program
from twin.conditions import Conditions
from twin.errors import InputError
from twin.files import PathLike
from twin.model.plant import Plant
from twin.outside import describe_exception
from twin.seams import AnyController, CompiledController, Controller, StationLogic

Choice = PathLike | AnyController
Choices = Choice | Sequence[Choice] | Mapping[str, Choice]


def named(choices: Choices | None) -> dict[str, Choice]:
    """Each controller under the name that its result will carry."""
    if isinstance(choices, Mapping):
        return dict(choices) or named(None)
    listed = list(choices) if isinstance(choices, list | tuple) else [] if choices is None else [choices]
    names: dict[str, Any] = {}
    for choice in listed or ["plc"]:
        if isinstance(choice, str | os.PathLike):
            name = str(choice)
        else:
            own = choice.agent if isinstance(choice, Policy) else getattr(choice, "name", None)
            name = own if isinstance(own, str) else type(choice).__name__
        repeats = sum(taken == name or taken.startswith(f"{name} #") for taken in names)
        names[f"{name} #{repeats + 1}" if repeats else name] = choice
    return names


def _import(module: str) -> Any:
    """As with `python`, a module in the working folder comes first, and can import its neighbours."""
    path = Path(module if module.endswith(".py") else f"{module}.py").resolve()
    if (folder := str(path.parent)) not in sys.path:
        sys.path.append(folder)
    if not module.endswith(".py"):
        usual = importlib.util.find_spec(module)
        if not path.is_file() or (usual and usual.origin and Path(usual.origin).resolve() == path):
            return importlib.import_module(module)
    # Under a name of its own, since controllers.py or random.py would otherwise mean another module.
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec and spec.loader
    loaded = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _user_class(choice: str, plant: Plant) -> AnyController:
    module, _, name = choice.rpartition(":")
    try:
        made: Any = getattr(_import(module), name, None)
        if isinstance(made, type) or (callable(made) and not isinstance(made, Controller)):
            return made(plant=plant) if "plant" in inspect.signature(made).parameters else made()
    except (ModuleNotFoundError, FileNotFoundError, SyntaxError) as error:
        raise InputError(f"Cannot load {choice}: {error}.") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {choice}: {describe_exception(error)}") from None
    if made is None:
        raise InputError(f"Cannot load {choice}: {module} has no {name}.")
    return made


@dataclass(frozen=True)
class Chooser:
    """`plc` replaces the level switches where that name is given, as with a live program in a vote."""

    plant: Plant
    conditions: Conditions | None = None
    tags: PathLike | None = None
    guard: bool = True
    plc: AnyController | None = None

    def __call__(self, choice: Choice) -> AnyController:
        controller, trusted = self._unguarded(choice)
        return controller if trusted or not self.guard else Guard(controller)

    def _unguarded(self, choice: Choice) -> tuple[AnyController, bool]:
        """The controller, and whether it runs without the guard, as a station's own logic does."""
        if isinstance(choice, Vote):
            voters, trusted = zip(*map(self._unguarded, choice.voters), strict=True)
            return Vote(voters, choice.names or list(named(choice.voters))), all(trusted)
        if isinstance(choice, Policy):
            choice.check_fits(self.plant)
            return choice, False
        if not isinstance(choice, str | os.PathLike):
            if not isinstance(choice, Controller | CompiledController):
                raise InputError(
                    f"{type(choice).__name__} is no controller: it needs a decide(observation) method."
                )
            return choice, isinstance(choice, StationLogic)
        name = os.fspath(choice)
        if name == "plc":
            return self.plc or PresentControls(), True
        if name == "equal-filling":
            from controllers.network.equal_filling import EqualFilling

            return EqualFilling(), True
        if name in ("optimum", "retuned"):
            return self._hindsight(name), True
        if name.startswith("vote:"):
            names = [voter.strip() for voter in name.removeprefix("vote:").split(",")]
            return self._unguarded(Vote(names, names))
        if is_program(name):
            from pumptwin.api.export import program_controller

            return program_controller(self.plant, name, self.tags), True
        if Path(name).is_file():
            return self._unguarded(load_policy(name))
        if name.rpartition(":")[2].isidentifier() and name.rpartition(":")[0]:
            return self._unguarded(_user_class(name, self.plant))
        raise InputError(
            f"There is no controller or policy file {name}. Give plc, a policy file, a PLC program, vote:C,C,C, "
            "optimum, retuned, equal-filling or module:Class."
        )

    def _hindsight(self, name: str) -> AnyController:
        if self.conditions is None:
            raise InputError(
                f"{name} needs to know the whole inflow in advance, so only run, replay and hil take it."
            )
        model = self.conditions.model
        if name == "optimum" and (model.engine == "epanet" if model else is_supply_network(self.plant)):
            from controllers.supply.optimum import SupplyOptimum

            return SupplyOptimum(self.conditions)
        from controllers.network.topology import feeders

        if name == "optimum" and (model or feeders(self.plant)):
            from controllers.network.optimum import NetworkOptimum

            return NetworkOptimum(self.conditions)
        if model:
            raise InputError(f"{name} plans on the twin's own flows, so it cannot run with --model.")
        if name == "optimum":
            from controllers.optimum import Optimum

            return Optimum(self.conditions)
        return Retuned(self.conditions)
