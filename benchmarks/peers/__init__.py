"""The sweeps that a user would write with other tools. Nothing in here imports the product."""

from typing import Literal, NamedTuple


class Peer(NamedTuple):
    module: str
    """Has `search(task) -> Outcome`."""
    framework: Literal["keras", "torch"]
    own_environment: bool = True


PEERS = {
    "stock": Peer("peers.keras_under_optuna", "keras", own_environment=False),
    "keras_tuner": Peer("peers.keras_under_tuner", "keras"),
    "timm": Peer("peers.timm_under_optuna", "torch"),
    "ray_tune": Peer("peers.timm_under_ray", "torch"),
}
