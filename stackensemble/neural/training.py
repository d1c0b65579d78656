"""The one training loop, used by the MLP head, the BiLSTM, fine-tuning and language modelling."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch.nn import functional
from transformers import get_scheduler

from .._core.base import draw_seed
from .._core.budget import ENDLESS, Budget, Cut, Stopwatch
from .._core.progress import Verbose, progress
from .._core.splitting import Splitter
from .._core.target import Target
from .batching import by_length, infer, shuffled_batches
from .devices import (
    autocast,
    compute_in,
    is_out_of_memory,
    pick_device,
    reduced_dtype,
    token_budget,
)

History = list[dict[str, float]]

_FEWEST_VALIDATION_ROWS = 20
_STEPS_TO_KNOW_THE_PACE = 4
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
    #: The peak rate of an output layer, if it is not `learning_rate`.
    head_rate: float | None = None
    #: The learning-rate schedule is compressed to end within it, and `on_cut` is then told.
    budget: Budget = ENDLESS
    on_cut: Callable[[Cut], None] | None = None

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
    target: Target
    #: Shape (n_rows, 1), or (n_rows, n_tags).
    weights: np.ndarray
    #: Makes the validation split.
    splitter: Splitter


@contextmanager
def seeded(options: Options) -> Iterator[None]:
    """Seed torch's global generator, which layers and dropout use, and restore it afterwards."""
    on_cpu = options.device.type == "cpu"
    devices = [] if on_cpu else range(torch.accelerator.device_count())
    with (
        _random_state_lock,
        torch.inference_mode(False),
        torch.random.fork_rng(devices, device_type=options.device.type),
        torch.enable_grad(),
        autocast(options.device, None),
    ):
        (torch.default_generator if on_cpu else torch).manual_seed(options.seed)
        yield


def train_classifier(
    network: torch.nn.Module,
    logits: Callable[[np.ndarray], torch.Tensor],
    targets: Targets,
    lengths: np.ndarray,
    options: Options,
    head: torch.nn.Module | None = None,
) -> History:
    target, smoothing = targets.target, options.label_smoothing
    truth = torch.tensor(target.values, device=options.device)
    weights = torch.tensor(targets.weights, dtype=torch.float32, device=options.device)

    def loss(rows: np.ndarray) -> torch.Tensor:
        scores = logits(rows).float()
        if target.multilabel:
            soft = truth[rows] * (1 - smoothing) + smoothing / 2
            losses = functional.binary_cross_entropy_with_logits(scores, soft, reduction="none")
        else:
            losses = functional.cross_entropy(
                scores, truth[rows].long(), reduction="none", label_smoothing=smoothing
            )[:, None]
        return (losses * weights[rows]).sum()

    splits = targets.splitter.hold_out(options.validation_fraction)
    if not splits or len(splits[0][1]) < _FEWEST_VALIDATION_ROWS:
        splits = [(np.arange(len(target)), np.arange(0))]
    objective = Objective(loss, targets.weights.mean(axis=1), lengths)
    return train(network, objective, *splits[0], options, head)


def train(
    network: torch.nn.Module,
    objective: Objective,
    rows: np.ndarray,
    validation: np.ndarray,
    options: Options,
    head: torch.nn.Module | None = None,
) -> History:
    """Train in place. With validation rows, stop early and end on the best epoch's weights.

    If the budget shortened the schedule, the last entry of the history has the ``steps`` taken.
    """
    parameters = [p for p in network.to(options.device).parameters() if p.requires_grad]
    steps_per_epoch = math.ceil(len(rows) / options.batch_size)
    step = _Step(parameters, head, objective, steps_per_epoch * options.epochs, options)
    generator = np.random.default_rng(options.seed)
    history: History = []
    best_loss, best_epoch = math.inf, 0
    best_weights: list[torch.Tensor] = []

    with progress(steps_per_epoch * options.epochs, "Training", options.verbose) as bar:
        for epoch in range(1, options.epochs + 1):
            network.train()
            total = weight = 0.0
            for batch in shuffled_batches(rows, objective.lengths, steps_per_epoch, generator):
                total, weight = total + step(batch), weight + float(objective.weights[batch].sum())
                bar.update(step.position - bar.n)
                if step.is_over:
                    break
            if not math.isfinite(total):
                raise ValueError(
                    f"Training diverged at a 'learning_rate' of {options.learning_rate}. Lower it."
                )
            history.append({"epoch": epoch, "loss": total / weight})
            if step.is_over and step.was_shortened:
                best_weights = []
                break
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

    if step.was_shortened:
        history[-1]["steps"] = step.n_taken
        if options.on_cut:
            options.on_cut(Cut(step.n_taken, step.n_steps, "steps"))
    for parameter, best in zip(parameters, best_weights, strict=False):
        parameter.data = best
    network.eval()
    return history


def evaluate(
    network: torch.nn.Module, objective: Objective, rows: np.ndarray, options: Options
) -> float:
    def losses(places: np.ndarray) -> list[float]:
        return [float(_loss(objective, rows[places], options)) / len(places)] * len(places)

    network.eval()
    total = sum(infer(losses, objective.lengths[rows], options.device, False))
    return total / float(objective.weights[rows].sum())


def _loss(objective: Objective, rows: np.ndarray, options: Options) -> torch.Tensor:
    return compute_in(options.device, _dtype(options), lambda: objective.loss(rows))


def _dtype(options: Options) -> torch.dtype | None:
    return reduced_dtype(options.device) if options.mixed_precision else None


class _Step:
    """One update from one batch, which is run in pieces of similar length to save padding."""

    def __init__(
        self,
        parameters: list[Any],
        head: torch.nn.Module | None,
        objective: Objective,
        n_steps: int,
        options: Options,
    ) -> None:
        self.parameters, self.objective, self.options = parameters, objective, options
        self.n_steps, self.n_taken, self.watch = n_steps, 0, Stopwatch()
        self.mean_weight = float(objective.weights.mean())
        self.most_tokens = token_budget(options.device)
        in_head = {id(p) for p in head.parameters()} if head and options.head_rate else set()
        groups = [
            {
                "params": [p for p in parameters if (id(p) in in_head, p.ndim > 1) == kind],
                "lr": options.head_rate if kind[0] and in_head else options.learning_rate,
                "weight_decay": options.weight_decay * kind[1],
            }
            for kind in product([False, True], repeat=2)
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=options.device.type in ("cpu", "cuda"))
        warmup = options.warmup if options.warmup >= 1 else round(options.warmup * n_steps)
        name = "constant_with_warmup" if options.schedule == "constant" else options.schedule
        self.schedule = get_scheduler(name, self.optimizer, int(warmup), n_steps)
        self.scaler = torch.amp.GradScaler(
            options.device.type, enabled=_dtype(options) == torch.float16
        )

    @property
    def position(self) -> int:
        return self.schedule.last_epoch

    @property
    def is_over(self) -> bool:
        return self.position >= self.n_steps

    @property
    def was_shortened(self) -> bool:
        return self.position > self.n_taken

    def __call__(self, batch: np.ndarray) -> float:
        """Make one update, and give the summed loss. `batch` is row numbers, of shape (n_rows,)."""
        scale, total = self.scaler.get_scale(), self._backward(batch)
        if self.options.max_grad_norm is not None:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.parameters, self.options.max_grad_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if 1 <= self.scaler.get_scale() < scale:
            return self(batch)  # Its float16 gradients overflowed, so the update was skipped.
        self.n_taken += 1
        self._advance()
        return total

    def _backward(self, batch: np.ndarray) -> float:
        """If memory runs out, start the batch again in pieces of half the size."""
        while True:
            total = 0.0
            try:
                for piece in by_length(batch, self.objective.lengths, self.most_tokens):
                    loss = _loss(self.objective, piece, self.options)
                    self.scaler.scale(loss / (len(batch) * self.mean_weight)).backward()
                    total += loss.item()
            except RuntimeError as error:
                if len(piece) == 1 or not is_out_of_memory(error):
                    raise
                self.most_tokens = len(piece) * self.objective.lengths[piece[0]] // 2
                self.optimizer.zero_grad()
            else:
                return total

    def _advance(self) -> None:
        """Take one step of the schedule, or as many as it takes to end it within the budget."""
        affordable = self.options.budget.seconds_left * self.n_taken / self.watch.seconds
        left, n_skipped = self.n_steps - self.position, 1
        if affordable < 1 or (self.n_taken >= _STEPS_TO_KNOW_THE_PACE and affordable < left - 1):
            n_skipped = max(1, round(left / max(affordable, 1)))
        with warnings.catch_warnings():  # torch warns after an update that the scaler skipped.
            warnings.filterwarnings("ignore", "Detected call of")
            for _ in range(n_skipped):
                self.schedule.step()


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
