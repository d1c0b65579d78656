"""The one training loop, used by the MLP head, the BiLSTM, fine-tuning and language modelling."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from .._base import draw_seed
from .._progress import Verbose, progress
from .._splitting import hold_out
from .batching import by_length, shuffled_batches
from .devices import autocast, pick_device, token_budget, training_dtype

History = list[dict[str, float]]

_FEWEST_VALIDATION_ROWS = 20
_random_state_lock = threading.RLock()


@dataclass(frozen=True)
class Options:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    warmup: float
    schedule: str
    max_grad_norm: float | None
    validation_fraction: float
    device: torch.device
    seed: int
    verbose: Verbose
    patience: int | None = None
    label_smoothing: float = 0.0
    mixed_precision: bool = False

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        params = dict(params) | {
            "device": pick_device(params["device"]),
            "seed": draw_seed(params["random_state"]),
        }
        return cls(**{f.name: params[f.name] for f in fields(cls) if f.name in params})


@dataclass(frozen=True)
class Objective:
    """What to minimise: the weighted mean of a loss over rows."""

    #: The weighted sum of the losses of some rows.
    loss: Callable[[np.ndarray], torch.Tensor]
    weights: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class Targets:
    codes: np.ndarray
    n_classes: int
    weights: np.ndarray | None
    #: Rows with equal numbers stay on one side of the validation split.
    groups: np.ndarray


@contextmanager
def seeded(options: Options) -> Iterator[None]:
    """Seed torch's global generator, which layers and dropout use, and restore it afterwards."""
    on_cpu = options.device.type == "cpu"
    devices = [] if on_cpu else range(torch.accelerator.device_count())
    with _random_state_lock, torch.random.fork_rng(devices), torch.enable_grad():
        (torch.default_generator if on_cpu else torch).manual_seed(options.seed)
        yield


def train_classifier(
    network: torch.nn.Module,
    logits: Callable[[np.ndarray], torch.Tensor],
    targets: Targets,
    lengths: np.ndarray,
    options: Options,
) -> History:
    codes = torch.as_tensor(targets.codes, dtype=torch.long, device=options.device)
    weights = np.ones(len(codes)) if targets.weights is None else targets.weights
    row_weights = torch.tensor(weights, dtype=torch.float32, device=options.device)

    def loss(rows: np.ndarray) -> torch.Tensor:
        losses = torch.nn.functional.cross_entropy(
            logits(rows).float(),
            codes[rows],
            reduction="none",
            label_smoothing=options.label_smoothing,
        )
        return (losses * row_weights[rows]).sum()

    share = options.validation_fraction
    fitting, validation = hold_out(targets.codes, targets.groups, share, options.seed)
    if len(validation) < _FEWEST_VALIDATION_ROWS:
        fitting, validation = np.arange(len(codes)), validation[:0]
    return train(network, Objective(loss, weights, lengths), fitting, validation, options)


def train(
    network: torch.nn.Module,
    objective: Objective,
    rows: np.ndarray,
    validation: np.ndarray,
    options: Options,
) -> History:
    """Train in place. With validation rows, stop early and end on the best epoch's weights."""
    parameters = [p for p in network.to(options.device).parameters() if p.requires_grad]
    steps_per_epoch = math.ceil(len(rows) / options.batch_size)
    step = _Step(parameters, objective, steps_per_epoch * options.epochs, options)
    generator = np.random.default_rng(options.seed)
    history: History = []
    best_loss, best_epoch, best_weights = math.inf, 0, []

    with progress(steps_per_epoch * options.epochs, "Training", options.verbose) as bar:
        for epoch in range(1, options.epochs + 1):
            network.train()
            total = 0.0
            for batch in shuffled_batches(rows, objective.lengths, steps_per_epoch, generator):
                total += step(batch)
                bar.update()
            if not math.isfinite(total):
                raise ValueError(
                    f"Training diverged at a 'learning_rate' of {options.learning_rate}. Lower it."
                )
            history.append({"epoch": epoch, "loss": total / float(objective.weights[rows].sum())})
            if len(validation):
                loss = history[-1]["validation_loss"] = evaluate(
                    network, objective, validation, options
                )
                if loss < best_loss:
                    best_loss, best_epoch = loss, epoch
                    last = epoch == options.epochs
                    best_weights = [] if last else [p.detach().clone() for p in parameters]
                elif options.patience is not None and epoch - best_epoch >= options.patience:
                    break
            bar.set_postfix(history[-1], refresh=False)

    for parameter, best in zip(parameters, best_weights, strict=False):
        parameter.data = best
    network.eval()
    return history


def evaluate(
    network: torch.nn.Module, objective: Objective, rows: np.ndarray, options: Options
) -> float:
    network.eval()
    batches = by_length(rows, objective.lengths, token_budget(options.device))
    with torch.no_grad(), autocast(options.device, _dtype(options)):
        total = sum(float(objective.loss(batch)) for batch in batches)
    return total / float(objective.weights[rows].sum())


def rate_factor(step: int, n_steps: int, options: Options) -> float:
    """The share of the full learning rate to use at a step."""
    warmup = options.warmup if options.warmup >= 1 else round(options.warmup * n_steps)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / max(1, n_steps - warmup)
    shapes = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return shapes[options.schedule]


def _dtype(options: Options) -> torch.dtype | None:
    return training_dtype(options.device) if options.mixed_precision else None


class _Step:
    """One update from one batch, which is run in pieces of similar length to save padding."""

    def __init__(
        self, parameters: list[Any], objective: Objective, n_steps: int, options: Options
    ) -> None:
        self.parameters, self.objective, self.options = parameters, objective, options
        self.mean_weight = float(objective.weights.mean())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups,
            lr=options.learning_rate,
            weight_decay=options.weight_decay,
            fused=options.device.type in ("cpu", "cuda"),
        )
        self.rates = (
            options.learning_rate * rate_factor(i, n_steps, options) for i in range(n_steps)
        )
        self.scaler = torch.amp.GradScaler("cuda", enabled=_dtype(options) == torch.float16)

    def __call__(self, batch: np.ndarray) -> float:
        device, total = self.options.device, 0.0
        for piece in by_length(batch, self.objective.lengths, 2 * token_budget(device)):
            with autocast(device, _dtype(self.options)):
                loss = self.objective.loss(piece)
            self.scaler.scale(loss / (len(batch) * self.mean_weight)).backward()
            total += loss.item()
        if self.options.max_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.parameters, self.options.max_grad_norm)
        rate = next(self.rates)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return total


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
