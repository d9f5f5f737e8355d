"""The examples of a task file or of a user's bare data file."""

import dataclasses
import functools
import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from coat_jax.data import collections, concepts, field_names, fields, generator, label_tables
from coat_jax.data.example import Example
from coat_jax.data.label_tables import TableKind, kind_of_table
from coat_jax.data.readers.class_labels import descriptions_beside
from coat_jax.data.readers.files import STANDARD_INPUT_NAMES, is_stream, named_file, on_disk, require_file, version_of
from coat_jax.data.readers.label_sets import LAYOUTS, files_beside, read_label_set
from coat_jax.data.readers.records import Record, field_key
from coat_jax.data.readers.rows import read_records
from coat_jax.data.task_file import SplitSpec, TaskSpec
from coat_jax.errors import CoatError
from coat_jax.settings import SettingsGroup, setting
from coat_jax.storage.cache import fleeting_dir
from coat_jax.storage.identity import record

logger = logging.getLogger(__name__)

# The parts of an example whose fields a flag can name.
NAMED_ROLES = ("input", "context", "target")


@functools.lru_cache(256)
def _sha256(path: Path, version: tuple[int, ...]) -> str:
    with on_disk(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataOptions(SettingsGroup):
    """What a flag or a gin macro can say about data, without a task file or on top of one."""

    validation_file: str | None = setting(
        None, "(default: a tenth of the data, by passage)", short="validation", common=True, metavar="FILE"
    )
    concept: str | Callable[..., Any] | None = setting(
        None,
        "a field, tags:FIELD, first-word, regex:PATTERN, answer-type, python:FILE_OR_MODULE:FUNCTION, "
        "clusters[:N[:MODEL]] or label-mapping (default: the field `concept` or `task`; else label-mapping for a "
        "table of labels, and a question's first word)",
        common=True,
        metavar="FIELD",
    )
    input_field: str | None = setting(None, "(default: a usual name, such as text or question)", metavar="FIELD")
    context_field: str | None = setting(
        None, "a passage, or a pair's second text (default: a usual name)", metavar="FIELD"
    )
    target_field: str | None = setting(None, "(default: a usual name, such as label or answer)", metavar="FIELD")
    instruction: str | None = setting(None, "a line to put before each prompt, or '' for none")
    encoding: str | None = setting(None, "of the text files, such as windows-1250 (default: guessed, with a warning)")
    max_context_chars: int | None = setting(None, "use only rows whose context is shorter", least=1)
    unanswerable: str | None = setting(None, "the target where there is no answer (default: the row is left out)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.concept:
            concepts.parse(self.concept)


@dataclasses.dataclass(frozen=True)
class TaskSource:
    """A `Source` over a task's splits. Relative files are looked for in each of `folders`.

    `read_tfds` is passed in because reading TFDS needs TensorFlow. `published` says that the files are a public
    dataset's, and so not the user's to mend. `likely_fields` are read where the first row has them and the task names
    no others. With `finds_labels`, a user's table of labels that names no concept has the concept `label-mapping`.
    With `whole_inputs`, a user's question isn't read without its dialogue or its choices, and rows of several
    tasks are a collection. Those have their tasks' instructions unless `own_instructions` is off.
    """

    spec: TaskSpec
    folders: tuple[Path, ...] = (Path(),)
    read_tfds: Callable[[str, str], Iterator[Record]] | None = None
    roles: tuple[str, ...] = ("input", "target", "concept")
    published: bool = False
    likely_fields: Mapping[str, str] = dataclasses.field(default_factory=dict)
    finds_labels: bool = True
    whole_inputs: bool = True
    own_instructions: bool = True

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def instruction(self) -> str:
        return self.spec.instruction

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.spec.splits)

    @property
    def _first_split(self) -> str:
        return "train" if "train" in self.splits else self.splits[0]

    @functools.cached_property
    def _collection(self) -> dict[str, str]:
        split = self._first_split
        if self.published or not self.whole_inputs or self._split(split).generated:
            return {}
        path = self.path(split)
        if path and path.is_dir():
            return {"task": "task", "instruction": "definition"}
        return collections.as_collection(self._records(split), self.spec) if "concept" in self.roles else {}

    @property
    def of_tasks(self) -> bool:
        return (
            "concept" in self.roles and bool(self._collection) and self.spec.concept in (None, self._collection["task"])
        )

    @functools.cached_property
    def _kind(self) -> TableKind:
        split = self._first_split
        if self.published or not self.finds_labels or self._split(split).generated:
            return TableKind()
        return kind_of_table(*self._records_and_spec(split))

    @property
    def has_labels(self) -> bool:
        """Whether its targets are classes, whatever its concept is."""
        return self.spec.concept == concepts.LABEL_MAPPING or self._kind.has_labels

    @property
    def labelled(self) -> bool:
        if self.spec.concept:
            return self.spec.concept == concepts.LABEL_MAPPING
        return self._kind.has_labels and not self._kind.has_concepts

    @property
    def fleeting(self) -> bool:
        files = (Path(file) for split in self.spec.splits.values() for file in split.file)
        return any(file.is_relative_to(fleeting_dir()) for file in files)

    def _with_concept(self, spec: TaskSpec) -> TaskSpec:
        if "concept" in self.roles and self.labelled:
            return spec.model_copy(update={"concept": concepts.LABEL_MAPPING})
        return spec

    @property
    def wanted_names(self) -> set[str]:
        of_tables = [name for names in label_tables.TEXTS for name in names]
        return field_names.wanted_names(self.spec) | set(map(field_key, [*self.likely_fields.values(), *of_tables]))

    def _spec_for(self, first: Record) -> TaskSpec:
        named = self.spec.fields.model_dump(exclude_none=True)
        found = {
            role: name
            for role, name in self.likely_fields.items()
            if role not in named and name not in named.values()
            if field_names.lookup(first.fields, field_key(name)) is not field_names.MISSING
        }
        return self.spec.model_copy(update={"fields": self.spec.fields.model_copy(update=found)})

    def with_options(self, options: DataOptions) -> "TaskSource":
        """The source with those of the options that are set in place of the task's own."""
        splits = dict(self.spec.splits)
        if file := options.validation_file:
            file = file if file in STANDARD_INPUT_NAMES else os.path.abspath(os.path.expanduser(file))
            splits["validation"] = SplitSpec(file=(file,))
        if limit := options.max_context_chars:
            splits = {name: split.model_copy(update={"max_context_chars": limit}) for name, split in splits.items()}
        named = {role: name for role in NAMED_ROLES if (name := getattr(options, f"{role}_field"))}
        changes = {"splits": splits, "fields": self.spec.fields.model_copy(update=named)}
        same_names = ("concept", "encoding", "unanswerable")
        changes |= {key: value for key in same_names if (value := getattr(options, key))}
        changes |= {} if options.instruction is None else {"instruction": options.instruction}
        spec = self.spec.model_copy(update=changes)
        return dataclasses.replace(self, spec=spec, own_instructions=options.instruction is None)

    def _split(self, split: str) -> SplitSpec:
        if split not in self.spec.splits:
            raise CoatError(f"The task {self.name} has no split {split!r}, only {', '.join(self.splits)}.")
        return self.spec.splits[split]

    def path(self, split: str) -> Path | None:
        """The split's file; None when its rows come from elsewhere."""
        files = [named_file(name) for name in self._split(split).file]
        tried = [file if is_stream(file) else folder / file for folder in self.folders for file in files]
        found = next((one for one in tried if one.is_file() or is_stream(one) or collections.task_files(one)), None)
        if tried and found is None:
            if len(set(tried)) == 1 and not self.spec.obtain:
                require_file(tried[0])
            raise CoatError(
                f"The {split} split of {self.name} is missing: there is no {' or '.join(map(str, tried))}. "
                f"Set the data folder with --data-dir or COAT_DATA_DIR. {self.spec.obtain}".strip()
            )
        return found

    def describe(self, split: str) -> str:
        return str(self.path(split) or f"{self.name} ({split})")

    def _find(self, name: str) -> Path:
        tried = [folder / Path(name).expanduser() for folder in self.folders]
        return next((path for path in tried if path.is_file()), tried[0])

    def _generator_inputs(self, origin: SplitSpec) -> tuple[generator.Settings, list[tuple[str, ...]] | None]:
        settings = origin.generator
        if (own_language := self._find(settings.language)).suffix:
            settings = settings.model_copy(update={"language": str(own_language)})
        return settings, generator.read_chains(self._find(origin.chains)) if origin.chains else None

    def _records(self, split: str) -> Iterator[Record]:
        origin = self._split(split)
        if path := self.path(split):
            if path.is_dir():
                return collections.read_tasks(path, self.spec.encoding)
            if origin.format in LAYOUTS:
                return read_label_set(path, origin.format, split)
            return read_records(
                path,
                file_format=origin.format,
                encoding=self.spec.encoding,
                wanted=self.wanted_names,
                sheet=origin.sheet,
            )
        if origin.generated:
            settings, chains = self._generator_inputs(origin)
            rows = generator.generate(origin.generated, seed=origin.seed, split=split, chains=chains, settings=settings)
            return (Record(row["id"], row) for row in rows)
        if self.read_tfds is None or origin.tfds is None:
            raise CoatError(f"The task {self.name} reads TFDS. Open it with coat_jax.sources.open_source.")
        return self.read_tfds(origin.tfds, origin.tfds_split or split)

    def _records_and_spec(self, split: str) -> tuple[Iterator[Record], TaskSpec]:
        records = self._records(split)
        if (first := next(records, None)) is None:
            return records, self.spec
        spec = self._spec_for(first)
        if found := self._collection:
            named = spec.fields.model_copy(update={"instruction": spec.fields.instruction or found.get("instruction")})
            spec = spec.model_copy(update={"fields": named, "concept": spec.concept or found["task"]})
        if self.whole_inputs and not self.published:
            row = next(field_names.example_rows([first], spec, self.roles), first)
            spec = field_names.with_whole_input(row, label_tables.with_table_fields(row, spec))
        return itertools.chain([first], records), spec

    def pair_fields(self, split: str) -> dict[str, str]:
        """The fields of the input and the context, if the split is read as a table of pairs or both are named."""
        named = self._records_and_spec(split)[1].fields
        return {"input": named.input, "context": named.context} if named.input and named.context else {}

    def columns_read(self, split: str) -> set[str]:
        """The top-level fields that the split's examples depend on."""
        return fields.columns_read(*self._records_and_spec(split), self.roles)

    def examples(self, split: str) -> Iterator[Example]:
        limit = self._split(split).max_context_chars
        kept = total = 0
        records, spec = self._records_and_spec(split)
        spec, without_instructions = self._with_concept(spec), spec.fields.instruction and not self.own_instructions
        for example in fields.to_examples(records, spec, self.roles, max_context_chars=limit, published=self.published):
            total += 1
            if limit is None or len(example.context) < limit:
                kept += 1
                yield dataclasses.replace(example, instruction="") if without_instructions else example
        if total == 0:
            raise CoatError(f"{self.describe(split)} has no rows.")
        if kept == 0:
            raise CoatError(f"{self.describe(split)} has no context under {limit} characters. Raise MAX_CONTEXT_CHARS.")
        if kept < total:
            logger.info(
                "%s: %d of %d rows have a context under %d characters.", self.describe(split), kept, total, limit
            )

    def fingerprint(self, split: str) -> Any:
        origin = record(self._split(split), without={"file"})
        origin |= {} if self.own_instructions else {"instructions": False}
        if (path := self.path(split)) and path.is_dir():
            origin["content"] = [[file.name, _sha256(file, version_of(file))] for file in collections.task_files(path)]
        elif path:
            origin["content"] = [_sha256(path, version_of(path)), path.suffixes]
            if (layout := origin["format"]) in LAYOUTS:
                origin["beside"] = [split, *(_sha256(one, version_of(one)) for one in files_beside(path, layout))]
            if not is_stream(path) and (described := descriptions_beside(path)):
                origin["classes"] = described
        elif origin["generated"]:
            settings, chains = self._generator_inputs(self._split(split))
            origin["content"] = [generator.VERSION, split, generator.load_wording(settings.language).digest, chains]
        elif origin["tfds"]:
            origin["content"] = split
        spec = self._with_concept(self.spec)
        return [record(spec, without={"name", "description", "obtain", "splits"}), origin, concepts.VERSION]


def file_source(path: str | os.PathLike[str]) -> TaskSource:
    """A source whose training split is a bare data file."""
    return TaskSource(TaskSpec(name="file", splits={"train": SplitSpec(file=(os.fspath(path),))}))
