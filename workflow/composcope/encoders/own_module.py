"""`embed`: one's own torch module on one's own images, ready for `audit`."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import to_tensor
from tqdm import tqdm

from composcope.arrays import Floats
from composcope.datasets import folder
from composcope.encoders.network import check_repeatable
from composcope.files.images import decode
from composcope.matrices import as_matrix
from composcope.messages import AuditWarning


class Embedded(NamedTuple):
    """The first two arguments of `audit`. `labels` is None if the images came without any."""

    embeddings: Floats
    labels: pd.DataFrame | None


def embed(
    module: torch.nn.Module,
    images: Dataset[Any] | str | PathLike[str],
    *,
    pattern: str | None = None,
    transform: Callable[[Image.Image], torch.Tensor] = to_tensor,
    batch_size: int = 64,
    workers: int = 0,
) -> Embedded:
    """Run a module over images, where its parameters are, and leave it as it was found.

    Parameters
    ----------
    module : maps a batch of inputs to one vector for each
    images : Dataset, or folder
        An item is an input, or (input, labels), with the labels as a dict or as one number per
        concept. A folder needs a `pattern`, such as "{colour}/{shape}_*.png", and its images go
        through `transform`, which by default gives floats from 0 to 1.
    workers : the DataLoader's processes
    """
    labels = None
    if isinstance(images, str | PathLike):
        if pattern is None:
            raise ValueError(
                'A folder needs a pattern that gives the labels, such as "{colour}/{shape}.png".'
            )
        source = folder.read({"path": str(Path(images).expanduser()), "pattern": pattern})
        for warning in source.warnings:
            warnings.warn(warning, AuditWarning, stacklevel=2)
        labels, images = (
            source.labels,
            _Files(source.files(np.arange(len(source.labels))), transform),
        )

    device = next(module.parameters(), torch.empty(0)).device
    # A generator of its own leaves the training loop's random numbers alone.
    loader = DataLoader(images, batch_size, num_workers=workers, generator=torch.Generator())
    vectors: list[Floats] = []
    tables = []
    with _evaluating(module):

        def run(inputs: torch.Tensor) -> torch.Tensor:
            output = module(inputs.to(device))
            if not isinstance(output, torch.Tensor):
                raise ValueError(
                    f"The module must return a tensor, not {type(output).__name__}. Wrap it."
                )
            return output.float().cpu()

        for batch in tqdm(loader, "Embedding", unit="batch", delay=10):
            inputs, own = _parts(batch)
            if not vectors:
                again = _parts(next(iter(loader)))[0]
                check_repeatable(run(inputs[:2]), run(again[:2]))
            vectors.append(as_matrix(run(inputs)))
            tables += [_table(own)] if own is not None else []
    if not vectors:
        raise ValueError("There are no images to embed.")
    return Embedded(np.vstack(vectors), pd.concat(tables, ignore_index=True) if tables else labels)


class _Files(Dataset[torch.Tensor]):
    def __init__(self, paths: list[Path], transform: Callable[[Image.Image], torch.Tensor]) -> None:
        self._paths, self._transform = paths, transform

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        try:
            with self._paths[index].open("rb") as file:
                return self._transform(Image.fromarray(decode(file)))
        except (OSError, ValueError) as error:
            raise ValueError(f"{self._paths[index]}: {error}") from error


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Some parts may be frozen in eval mode on purpose, so each gets its own mode back."""
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def _parts(batch: Any) -> tuple[torch.Tensor, Any]:
    inputs, *labels = batch if isinstance(batch, list | tuple) else [batch]
    if not isinstance(inputs, torch.Tensor):
        raise ValueError("An item of the Dataset must be a tensor, or (tensor, labels).")
    return inputs, labels[0] if len(labels) == 1 else labels or None


def _table(labels: Any) -> pd.DataFrame:
    if isinstance(labels, torch.Tensor):
        return pd.DataFrame(labels.numpy())
    columns = labels if isinstance(labels, Mapping) else dict(enumerate(labels))
    return pd.DataFrame({name: np.asarray(column) for name, column in columns.items()})
