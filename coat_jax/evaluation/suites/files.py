"""Where the built-in evaluation tasks find their rows: the official files, or else a prepared TFDS dataset."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from coat_jax.data.example import Source
from coat_jax.data.readers.records import Record
from coat_jax.errors import CoatError
from coat_jax.evaluation.task import MissingData
from coat_jax.storage import paths


@dataclasses.dataclass(frozen=True)
class Folders:
    """The data folder, and PromptSource's if its templates are wanted in place of ours."""

    data_dir: str | os.PathLike[str] | None = None
    promptsource: str | os.PathLike[str] | None = None

    def find(self, *patterns: str) -> Path | None:
        """The first file in the data folder that matches, trying the patterns in turn."""
        folder = paths.data_dir(self.data_dir)
        return next((path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()), None)

    def missing(self, pattern: str, download: str) -> MissingData:
        return MissingData(
            f"There is no {paths.data_dir(self.data_dir) / pattern}. Run `coat data fetch {download}`, "
            "or set the data folder with --data-dir or COAT_DATA_DIR."
        )

    def require(self, pattern: str, download: str) -> Path:
        if path := self.find(pattern):
            return path
        raise self.missing(pattern, download)


def require_splits(source: Source) -> None:
    """A split without its file is `MissingData`."""
    try:
        for split in source.splits:
            source.describe(split)
    except CoatError as error:
        raise MissingData(str(error)) from error


def prepared_tfds(name: str, split: str) -> Iterator[Record] | None:
    """The rows of a dataset that is already under `TFDS_DATA_DIR`; None otherwise, without importing TensorFlow."""
    folder = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser() / name
    if not any(folder.glob("*/dataset_info.json")):
        return None
    from coat_jax.tf_data import tfds_records

    return tfds_records.read(name, split)


@contextlib.contextmanager
def layout_of(dataset: str, where: str) -> Iterator[None]:
    """Turns a failed reach into a row into a message that names the row."""
    try:
        yield
    except CoatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise CoatError(f"{where}: this isn't in the layout of {dataset}: {cause}.") from error
