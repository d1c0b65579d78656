"""Masked-language-model training, on only the part of the vocabulary that a corpus uses."""

import copy
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForMaskedLM

from .._core.evidence import Evidence
from .._core.splitting import Splitter
from ..runtime.tokenizing import describe_tokenizer, tokenize
from . import hub
from .batching import Sequences, lengths_of, pad
from .devices import tune_attention
from .training import Objective, Options, evaluate, seeded, train


def adapt(
    model: str | os.PathLike[str],
    revision: str | None,
    texts: list[str],
    copies: np.ndarray,
    folder: Path,
    n_layers: int | None,
    max_length: int,
    mask_probability: float,
    options: Options,
) -> None:
    with seeded(options):
        network, tokenizer = _load(model, revision, n_layers)
        description = describe_tokenizer(tokenizer, network)
        tokens = tokenize(description, texts, max_length)
        splitter = Splitter(np.zeros(len(texts), int), Evidence(copies, copies), options.seed)
        splits = splitter.hold_out(options.validation_fraction)
        rows, held = splits[0] if splits else (np.arange(len(texts)), np.arange(0))
        masking = _Masking(network, description, tokenizer.mask_token_id, mask_probability, options)

        def held_out_loss() -> dict[str, float]:
            """Over the whole vocabulary, and with the same masks each time."""
            if not len(held):
                return {}
            objective = masking.objective(tokens, np.arange(network.config.vocab_size))
            return {"validation_loss": evaluate(network, objective, held, options)}

        # Ids up to the padding's keep their numbers, from which some models count positions.
        fixed = [*range(description["padding"] + 1), *description["control"]]
        used = np.union1d(np.concatenate(tokens), fixed)
        if not _can_shrink(network, used):
            used = np.arange(network.config.vocab_size)
        tune_attention(network.to(options.device), options.device)
        if network.config.model_type == "deberta":  # It overflows in 16 bits.
            masking.options = options = replace(options, mixed_precision=False)
        history = [{"epoch": 0, **held_out_loss()}]
        with _only_rows(network, used):
            history += train(network, masking.objective(tokens, used), rows, held[:0], options)
        history[-1] |= held_out_loss()

    # Written aside and then renamed, so that the folder is either whole or absent.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, hub.quiet():
        draft = Path(scratch, "model")
        network.cpu().save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        (draft / "history.json").write_text(json.dumps(history, indent=1))
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)


def _load(
    model: str | os.PathLike[str], revision: str | None, n_layers: int | None
) -> tuple[Any, Any]:
    network, tokenizer, missing = hub.load_pretrained(AutoModelForMaskedLM, model, revision)
    owner, body = f"The 'model' {os.fspath(model)!r}", f"{network.base_model_prefix}."
    hub.refuse_missing_weights(owner, {name for name in missing if name.startswith(body)})
    if any(not name.startswith(body) for name in missing):
        warnings.warn(
            f"{owner} has no masked-language-model head, so a new one is trained from scratch. "
            "The model that it was made from would adapt better.",
            stacklevel=4,
        )
    if tokenizer.mask_token_id is None:
        raise ValueError(f"The 'model' {os.fspath(model)!r} has no mask token to train with.")
    if n_layers is not None:
        config = copy.deepcopy(network.config)
        hub.shorten(config, hub.check_depth(n_layers, config.num_hidden_layers))
        with hub.quiet():
            network = type(network).from_pretrained(
                None, config=config, state_dict=network.state_dict()
            )
    return network, tokenizer


def _can_shrink(network: Any, used: np.ndarray) -> bool:
    """Whether its head is like BERT's. Those of DeBERTa-v2 and MobileBERT are not.

    `used`, of shape (n_used,), is token ids. The network must still be on the CPU: on a GPU, an
    index that is out of range cannot be caught.
    """
    ids = torch.zeros((1, 4), dtype=torch.long)
    try:
        with torch.no_grad(), _only_rows(network, used):
            return network(input_ids=ids).logits.shape[-1] == len(used)
    except RuntimeError, AttributeError, IndexError:
        return False


@contextmanager
def _only_rows(network: Any, used: np.ndarray) -> Iterator[None]:
    """Shrink the input and output tables to some rows, then write those back into the whole.

    `used`, of shape (n_used,), is token ids.
    """
    if len(used) == network.config.vocab_size:
        yield
        return
    rows = torch.as_tensor(used, device=network.device)
    output = network.get_output_embeddings()
    tables = {network.get_input_embeddings().weight, output.weight, output.bias} - {None}
    whole = {table: table.data for table in tables}
    parts = {table: table.data[rows] for table in tables}
    for table in tables:
        table.data = parts[table]
    try:
        yield
    finally:
        for table in tables:
            table.data = whole[table].index_copy(0, rows, table.data)


class _Masking:
    """BERT's objective: of the chosen tokens, mask 80%, replace 10% and leave 10%."""

    def __init__(
        self, network: Any, tokenizer: dict[str, Any], mask_id: int, share: float, options: Options
    ) -> None:
        self.network, self.tokenizer, self.mask_id = network, tokenizer, mask_id
        self.share, self.options = share, options

    def objective(self, tokens: Sequences, vocabulary: np.ndarray) -> Objective:
        """The loss of a network whose tables hold these rows of the vocabulary, in order."""
        device, generator = self.options.device, np.random.default_rng(self.options.seed)
        first, lengths = len(self.tokenizer["prefix"]), lengths_of(tokens)
        inner = np.maximum(lengths - first - len(self.tokenizer["suffix"]), 1)
        n_chosen = np.maximum(np.rint(inner * self.share), 1).astype(int)
        tokens = [vocabulary.searchsorted(ids).tolist() for ids in tokens]
        mask_id = int(vocabulary.searchsorted(self.mask_id))

        def loss(rows: np.ndarray) -> torch.Tensor:
            ids, mask = pad(tokens, rows, self.tokenizer["padding"], device)
            picks = [generator.choice(inner[row], n_chosen[row], replace=False) for row in rows]
            chosen = np.arange(len(rows)).repeat(n_chosen[rows]), first + np.concatenate(picks)
            answers = ids[chosen]
            dice = generator.random(len(answers))
            strangers = generator.integers(len(vocabulary), size=len(answers))
            # BERT's recipe: 80% are masked, 10% get a random token, and 10% stay.
            shown = np.select([dice < 0.8, dice < 0.9], [mask_id, strangers], answers.cpu().numpy())
            ids[chosen] = torch.as_tensor(shown, device=device)

            def keep_chosen(module: Any, inputs: Any, outputs: Any) -> None:
                outputs.last_hidden_state = outputs.last_hidden_state[chosen][None]

            # The output layer is the largest, so it is shown only the positions that count.
            with self.network.base_model.register_forward_hook(keep_chosen):
                logits = self.network(input_ids=ids, attention_mask=mask.long()).logits[0]
            return torch.nn.functional.cross_entropy(logits.float(), answers, reduction="sum")

        return Objective(loss, n_chosen, lengths)
