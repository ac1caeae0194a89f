"""`embed`: one's own torch module on one's own images, ready for `audit`."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, SequentialSampler
from torchvision.transforms.functional import to_tensor

from composcope.core.arrays import Floats
from composcope.core.matrices import as_matrix
from composcope.core.space import by_position
from composcope.data.own import read_folder
from composcope.encoders.network import check_repeatable
from composcope.encoders.sequences import padded_on_the_right
from composcope.io.images import ImageOptions, decode
from composcope.util.messages import listing, warn
from composcope.util.progress import progress

_INPUT_KEYS = ("image", "img", "pixel_values", "input", "inputs", "x")


class Embedded(NamedTuple):
    """The first two arguments of `audit`. `labels` is None if the images came without any."""

    embeddings: Floats
    labels: pd.DataFrame | None


def embed(
    module: torch.nn.Module,
    images: Any,
    *,
    pattern: str | None = None,
    transform: Callable[[Image.Image], torch.Tensor] = to_tensor,
    batch_size: int = 64,
    workers: int = 0,
    bits: int | None = None,
    frame: int | None = None,
) -> Embedded:
    """Run a module over images, where its parameters are, and leave it as it was found.

    Parameters
    ----------
    module : maps a batch of inputs to one vector for each
    images : Dataset, DataLoader, or folder
        An item is an input; or (input, labels), with the labels as a dict or as one number per
        concept; or a dict of one input and its labels. A folder needs a `pattern`, such as
        "{colour}/{shape}_*.png", and its images go through `transform`, which by default gives
        floats from 0 to 1.
        For a SentenceTransformer it is a list of texts, and the labels are an empty table.
    workers : the DataLoader's processes
    bits, frame : for a folder: the depth of camera data in 16-bit files, and the frame of a stack
    """
    if any(base.__name__ == "SentenceTransformer" for base in type(module).__mro__):
        return _of_sentences(module, images, batch_size)
    labels = None
    if isinstance(images, str | PathLike):
        if pattern is None:
            raise ValueError(
                'A folder needs a pattern that gives the labels, such as "{colour}/{shape}.png".'
            )
        source = read_folder({"path": str(Path(images).expanduser()), "pattern": pattern})
        warn(source.warnings)
        labels = source.labels
        paths = source.files(np.arange(len(labels)))
        images = _Files(paths, transform, ImageOptions(frame, bits))

    if isinstance(images, DataLoader):
        vectors, item_labels = _of_batches(module, images, reread_first=False)
    else:
        loader = DataLoader(images, batch_size, num_workers=workers)
        vectors, item_labels = _of_batches(module, loader, reread_first=True)
    return Embedded(vectors, labels if item_labels is None else item_labels)


def _of_batches(module: torch.nn.Module, loader: DataLoader[Any], reread_first: bool) -> Embedded:
    """Return the vectors and labels of all of a loader's batches.

    With `reread_first`, the first batch is read twice, which shows a random augmentation. A user's
    own loader may shuffle, so its first batch need not come again.
    """
    device = next(module.parameters(), torch.empty(0)).device
    in_order = isinstance(loader.sampler, SequentialSampler) or isinstance(
        loader.dataset, IterableDataset
    )
    vectors: list[Floats] = []
    tables = []
    # The training loop's random numbers are left as they were.
    with _evaluating(module), torch.random.fork_rng(devices=[]):

        def run(inputs: torch.Tensor) -> torch.Tensor:
            output = module(inputs.to(device))
            if not isinstance(output, torch.Tensor):
                raise ValueError(
                    f"The module must return a tensor, not {type(output).__name__}. Wrap it."
                )
            return output.float().cpu()

        for batch in progress(loader, "Embedding", unit="batch", delay=10):
            inputs, labels = _inputs_and_labels(batch)
            if not vectors:
                again = inputs
                if reread_first:
                    again, _ = _inputs_and_labels(next(iter(loader)))
                if labels is None and not in_order:
                    raise ValueError(
                        "The DataLoader shuffles or samples, and gives no labels, so no vector "
                        "could be traced to its image. Let it give labels, or turn off `shuffle`."
                    )
                check_repeatable(run(inputs[:2]), run(again[:2]))
            vectors.append(as_matrix(run(inputs)))
            if labels is not None:
                tables.append(_table(labels))
    if not vectors:
        raise ValueError("There are no images to embed.")
    return Embedded(np.vstack(vectors), pd.concat(tables, ignore_index=True) if tables else None)


def _of_sentences(model: Any, sentences: Any, batch_size: int) -> Embedded:
    texts = [] if isinstance(sentences, str) else list(sentences)
    if not texts:
        raise ValueError("A SentenceTransformer needs a list of one or more texts.")
    empty = [row for row, text in enumerate(texts) if not (isinstance(text, str) and text.strip())]
    if empty:
        raise ValueError(f"There is no text in {by_position(empty)}.")
    prompt = model.prompts.get(model.default_prompt_name, "")
    with _evaluating(model), padded_on_the_right(model):
        # A static model's tokenizer is of another kind, and has no limit.
        if callable(model.tokenizer):
            tokens = model.tokenizer([prompt + text for text in texts], verbose=False)["input_ids"]
            count = sum(len(ids) > model.max_seq_length for ids in tokens)
            if count:
                warn([f"{count:,} of {len(texts):,} sentences are too long, and were cut short."])
        vectors = model.encode(texts, batch_size=batch_size)
    return Embedded(vectors, pd.DataFrame(index=range(len(texts))))


class _Files(Dataset[torch.Tensor]):
    def __init__(
        self,
        paths: list[Path],
        transform: Callable[[Image.Image], torch.Tensor],
        options: ImageOptions,
    ) -> None:
        self._paths = paths
        self._transform = transform
        self._options = options
        for path in paths:
            self._read(path, lambda data: data)
        options.check()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        pixels = self._read(self._paths[index], lambda data: decode(io.BytesIO(data)))
        return self._transform(Image.fromarray(pixels))

    def _read(self, path: Path, use: Callable[[bytes], Any]) -> Any:
        try:
            return use(self._options.apply(str(path), path.read_bytes()))
        except (OSError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from error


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


def _inputs_and_labels(batch: Any) -> tuple[torch.Tensor, Any]:
    """Return the module's input in a batch, and the batch's labels or None."""
    if isinstance(batch, Mapping):
        return _split_mapping(batch)
    parts = batch if isinstance(batch, list | tuple) else [batch]
    inputs, *labels = parts
    if not isinstance(inputs, torch.Tensor):
        raise ValueError("An item of the Dataset must be a tensor, (tensor, labels), or a dict.")
    if len(labels) == 1:
        return inputs, labels[0]
    return inputs, labels or None


def _split_mapping(batch: Mapping[Any, Any]) -> tuple[torch.Tensor, Any]:
    """The input is the tensor with a usual name, or else the one of floats, or the only one."""
    tensor_keys = [
        key for key, part in batch.items() if isinstance(part, torch.Tensor) and part.ndim > 1
    ]
    usual_keys = [key for key in tensor_keys if key in _INPUT_KEYS]
    float_keys = [key for key in tensor_keys if batch[key].is_floating_point()]
    candidates = usual_keys or float_keys or tensor_keys
    if len(candidates) != 1:
        raise ValueError(
            f"It is unclear which of {listing(batch)} is the module's input. Name it 'image'."
        )
    input_key = candidates[0]
    # Tensors of more dimensions, such as masks, are no labels.
    labels = {
        key: part
        for key, part in batch.items()
        if key != input_key and (key not in tensor_keys or part.ndim == 2)
    }
    return batch[input_key], labels or None


def _table(labels: Any) -> pd.DataFrame:
    """Return a batch's labels as a table, with nested ones side by side."""
    if isinstance(labels, torch.Tensor):
        return pd.DataFrame(labels.numpy())
    columns = labels if isinstance(labels, Mapping) else dict(enumerate(labels))
    tables = []
    for name, column in columns.items():
        if isinstance(column, Mapping) or getattr(column, "ndim", 1) > 1:
            tables.append(_table(column))
        else:
            tables.append(pd.DataFrame({name: np.asarray(column)}))
    return pd.concat(tables, axis=1)
