"""Train Stable-Baselines3's PPO on a plant, and run it like any other controller.

python examples/ppo.py storm-station --seconds 60
pumptwin run storm-station --storms --controller plc --controller examples/ppo.py:Ppo
pumptwin hil storm-station --duration 2d --controller examples/ppo.py:Ppo
"""

import argparse
import time
from pathlib import Path
from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from pumptwin import ModelController, Plant, PumpEnv

MODEL_FILE = "ppo.zip"
TWINS = 32
DISCOUNT = 0.99  # looks about a day ahead, at 15 minutes a decision


def train_ppo(plant: Plant | str, seconds: float = 60, seed: int = 0, **options: Any) -> PPO:
    """Learn for about `seconds`, behind the guard, as it will run. `options` are PumpEnv's, such as `log`."""
    twins = DummyVecEnv([lambda: PumpEnv(plant, guard=True, **options)] * TWINS)
    model = PPO(
        "MlpPolicy",
        # Observations are scaled already. Rewards are in money, of any size.
        VecNormalize(twins, norm_obs=False, gamma=DISCOUNT),
        n_steps=128,
        batch_size=512,
        n_epochs=5,
        gamma=DISCOUNT,
        ent_coef=0.003,
        seed=seed,
        device="cpu",
    )
    end = time.monotonic() + seconds
    model.lr_schedule = lambda _: 2e-3 * max(end - time.monotonic(), 0) / seconds
    return model.learn(10**12, ConvertCallback(lambda *_: time.monotonic() < end))


class Ppo(ModelController):
    """`--controller` passes the plant. A model file can run code as it loads, so load only your own."""

    def __init__(self, plant: Plant, model: PPO | None = None) -> None:
        trained = model or PPO.load(MODEL_FILE, device="cpu")
        super().__init__(plant, lambda vector: trained.predict(vector, deterministic=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=f"Train PPO and save it as {MODEL_FILE}.")
    parser.add_argument("plant")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", help="Default: generated storms.")
    parser.add_argument("--unit")
    parser.add_argument("--to", dest="end")
    parser.add_argument("--force", action="store_true", help=f"Replace an earlier {MODEL_FILE}.")
    options = vars(parser.parse_args())
    if not options.pop("force") and Path(MODEL_FILE).exists():
        parser.error(f"{MODEL_FILE} already exists. Pass --force to replace it.")
    train_ppo(**options, storms=not options["log"]).save(MODEL_FILE)
    print(f"Saved {MODEL_FILE}.")


if __name__ == "__main__":
    main()
