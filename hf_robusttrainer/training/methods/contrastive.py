"""The paper's prototypical contrastive loss, and the projection head that it trains."""

import torch
from torch import Tensor, nn

from ...detection.interface import Transform
from ...detection.paper import Prototypes
from ...numerics import seed_generators

PROJECTION_SIZE = 128


def compute_prototypical_loss(points: Tensor, labels: Tensor, prototypes: Prototypes) -> Tensor:
    """Equation 4 for each row, as printed: no temperature, and only other classes' prototypes in the denominator."""
    cosines, is_same_class = (
        nn.functional.normalize(points) @ prototypes.vectors.T,
        prototypes.classes == labels[:, None],
    )
    attraction = (cosines * is_same_class).sum(1) / is_same_class.sum(1).clamp(min=1)
    return cosines.masked_fill(is_same_class, -1e4).logsumexp(1) - attraction


class Projection:
    """A one-hidden-layer MLP with an optimizer of its own.

    It stays out of the model and of Trainer's optimizer, so both save and load unchanged.
    """

    def __init__(self, width: int, device: torch.device, seed: int) -> None:
        with seed_generators(seed):
            self.layers = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, PROJECTION_SIZE)).to(device)
        self.optimizer = torch.optim.Adam(self.layers.parameters())

    def step(self, learning_rate: float, sum_across_processes: Transform) -> None:
        # Adam ignores the gradients' scale, so they need neither averaging nor clipping.
        for parameter in self.layers.parameters():
            if parameter.grad is not None:
                parameter.grad = sum_across_processes(parameter.grad).nan_to_num(0, 0, 0)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        moments = self.optimizer.state_dict()["state"]
        flat = {f"{index}/{name}": value for index, entries in moments.items() for name, value in entries.items()}
        return self.layers.state_dict() | flat

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.layers.load_state_dict({name: value for name, value in state.items() if "/" not in name})
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            index, _, name = key.partition("/")
            if name:
                moments.setdefault(int(index), {})[name] = value.cpu()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
