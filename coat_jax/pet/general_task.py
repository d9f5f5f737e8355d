"""The task of a table that comes without one: general patterns, and words for its labels."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from coat_jax.data import limits
from coat_jax.data.field_names import unused_fields
from coat_jax.data.label_tables import LABELS, TEXTS, Spellings, table_fields
from coat_jax.data.readers.class_labels import NO_LABEL, label_number, name_field
from coat_jax.data.readers.records import Doubts, Record, composed, field_key
from coat_jax.data.readers.rows import read_records
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.pet.modelling.language_models import LanguageModelFiles
from coat_jax.pet.modelling.verbalizers import best_patterns, found_words, named_words
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import MANY_LABELS, MULTILINGUAL_MODEL, PetSettings
from coat_jax.pet.stages.check import make_clozes
from coat_jax.pet.stages.folder import TASK, PetFolder
from coat_jax.pet.task import Task, label_key, load_task, make_task
from coat_jax.text.languages import reads_well
from coat_jax.text.words import spoken

logger = logging.getLogger(__name__)

# For a tone, a topic, and a label of any kind. Those of pairs also ask how the two texts relate.
_OF_A_TEXT = ("{text} It was {mask}.", "{text} This is about {mask}.", "[ Category: {mask} ] {text}", "{mask}: {text}")
_OF_A_PAIR = (
    "{a}? || {mask}, {b}",
    '"{a}"? || {mask}. "{b}"',
    "[ Category: {mask} ] {a} {b}",
    "{a} {b} It was {mask}.",
)
# How many words are found for a label.
_BESIDE_A_NAME, _WITHOUT_A_NAME = 3, 10
# With fewer rows a label, the words found in them do worse than the label's name alone.
_ENOUGH_ROWS = 3
_MOST_LABELS_OF_ONE_ROW = 256
_HEADING = "# Edit the patterns and the words, and give this file to `coat pet train --task`, with a new --out.\n"
_HEADING += (
    "# `found_words` counts the last words of each label, which came from the rows. Remove it if you change those.\n"
)


def wordless_task(name: str, labels: Iterable[str], text_fields: Sequence[str], label_field: str = "label") -> Task:
    """It is enough to read rows with. Until `with_general_words`, a label's word is its number."""
    labels = [composed(label.strip()) for label in labels]
    spellings = list(dict.fromkeys(labels))
    if len(spellings) < 2:
        found = f"only the label {spellings[0]!r}, one class," if spellings else "no label"
        raise CoatError(f"{name} has {found} in {label_field!r}, and a classifier needs two or more.")
    most = _MOST_LABELS_OF_ONE_ROW if len(spellings) == len(labels) else limits.LABELS
    if len(spellings) > most:
        raise CoatError(
            f"{name} has {len(spellings):,} labels in {label_field!r} for {len(labels):,} rows. PET takes at most "
            f"{limits.LABELS:,}, and {_MOST_LABELS_OF_ONE_ROW} if each has one row. Check that this field holds "
            "classes, and not ids or free text."
        )
    if len(text_fields) > 2:
        raise CoatError(f"A row may have one text or two, not {', '.join(text_fields)}. For more, write a task file.")
    names = sorted(spellings, key=lambda label: ((key := label_key(label)).isdecimal() and len(key), key, label))
    places, patterns = (["text"], _OF_A_TEXT) if len(text_fields) == 1 else (["a", "b"], _OF_A_PAIR)
    settings = {"name": name, "texts": dict(zip(places, text_fields, strict=True)), "label": label_field}
    verbalizer = {label: str(number) for number, label in enumerate(names)}
    return make_task(settings | {"verbalizers": verbalizer, "patterns": patterns, "preset": "table"}, name)


def _labels(records: Sequence[Record], field: str, *, named: bool) -> list[str]:
    cells = [one.as_text(one.fields.get(name_field(one, field) or field), field).strip() for one in records]
    minus = [one for one, cell in zip(records, cells, strict=True) if label_number(cell) == NO_LABEL]
    if minus and not named and len({label_key(cell) for cell in cells if cell}) > 2:
        raise CoatError(
            f"{minus[0].where}: the label {NO_LABEL} may be a class, or mean that the row has none. If it is a class, "
            f"say so with --target-field {field}. Otherwise leave such labels empty."
        )
    spellings = Spellings(doubts := Doubts())
    for record, cell in zip(records, cells, strict=True):
        spellings.check(record.where, cell)
    doubts.report()
    return [cell for cell in cells if cell]


def task_of_table(path: Path, options: DataOptions) -> Task:
    """A `wordless_task`. Fields that the options don't name are found as for the few-shot classifier."""
    named = [field_key(name) for name in (options.input_field, options.context_field) if name]
    named_label = field_key(options.target_field or "")
    wanted = {*named, *([named_label] if named_label else LABELS), *(name for names in TEXTS for name in names)}
    if not (records := list(read_records(path, encoding=options.encoding, wanted=wanted))):
        raise CoatError(f"{path} has no rows.")
    first, has = records[0], f"the row has {', '.join(records[0].fields)}."
    if absent := [name for name in (*named, named_label) if name and name not in first.fields]:
        raise CoatError(f"{first.where}: there is no field {absent[0]!r}; {has}{did_you_mean(absent[0], first.fields)}")
    texts, label = table_fields(first, named if options.input_field else (), named_label)
    texts = [*texts[:1], *named] if named and not options.input_field else texts
    if not (label and texts):
        what, flag = (
            ("text", "--input-field, and a second with --context-field") if label else ("label", "--target-field")
        )
        raise CoatError(
            f"{first.where}: it isn't clear which field holds the {what}; {has} Name it with {flag}. A table needs a "
            "header, or else a task file with its `columns`."
        )
    others = unused_fields(first, dict(enumerate([*texts, label])))
    unread = f" Not read: {', '.join(others)}." if others else ""
    logger.info("Fields: text from %s, label from %s.%s", " and ".join(texts), label, unread)
    return wordless_task(path.name, _labels(records, label, named=bool(named_label)), texts, label)


def resumed_task(new: Task, out: str | os.PathLike[str]) -> Task | None:
    """The task that an earlier start left in the run's folder, with its words. It must read the `new` one's rows."""
    folder = PetFolder(out)
    if not (folder.exists() and (folder.path / TASK).exists()):
        return None
    earlier = load_task(folder.path / TASK)
    same_labels = set(map(earlier.index_of, new.label_names)) == set(range(len(earlier.label_names)))
    if not same_labels or (earlier.texts, earlier.label) != (new.texts, new.label):
        raise CoatError(f"{folder.path} holds a run with other labels or fields. Name a new folder.")
    return earlier


def _with_verbalizer(task: Task, words: Iterable[Sequence[str]], found: int = 0) -> Task:
    verbalizer = dict(zip(task.label_names, words, strict=True))
    return make_task(task.model_dump() | {"verbalizers": verbalizer, "found_words": found}, task.name)


def _with_names_as_they_are(task: Task, files: LanguageModelFiles) -> Task:
    """Where the model can't tell the names apart, the labels keep their numbers. Training gives either a meaning."""
    phrases = [spoken(name) for name in task.label_names]
    tokens = {tuple(sorted(files.tokenizer.piece(phrase))) for phrase in phrases if phrase}
    is_usable = len(tokens) == len(phrases) and not any(map(files.tokenizer.count_unknown, tokens))
    return _with_verbalizer(task, zip(phrases)) if is_usable else task


def with_general_words(task: Task, files: LanguageModelFiles, labeled: Sequence[Row], settings: PetSettings) -> Task:
    """The labels' names where they are words, and words that the model finds in the labelled rows, if those help.

    Names alone can't tell `negative` from `very negative` well. They have to do where the labels are many, the rows
    few, or a phrase takes several masks. They also choose the patterns, as words found in the rows would flatter all.
    """
    labels, names = len(task.label_names), named_words(task.label_names, files.tokenizer)
    reads = reads_well(files.tokenizer, [row.text for row in labeled])
    if not reads:
        logger.warning("%s doesn't read this text well, so it finds no words. Try %s.", files.name, MULTILINGUAL_MODEL)
    if not (reads and settings.pattern_models):
        return _with_verbalizer(task, names) if names else _with_names_as_they_are(task, files)
    enough_rows = len(labeled) >= _ENOUGH_ROWS * labels
    if names and not (enough_rows and (settings.one_mask_from or MANY_LABELS) <= labels < MANY_LABELS):
        return _with_verbalizer(task, names)
    if not labeled:
        raise CoatError("The labels' names aren't words that the model knows, so it needs labelled rows to find some.")
    model = files.load(settings.dtype, settings.batch_tokens).on_device()
    if names and settings.best_patterns:
        named = make_clozes(_with_verbalizer(task, names), files, settings.max_length, one_mask_from=2)
        patterns = best_patterns(model, named, labeled, settings.best_patterns)
        task = make_task(task.model_dump() | {"patterns": patterns}, task.name)
    # Any distinct words will do for asking about the whole vocabulary.
    stand_ins = [[" ".join(["a"] * number)] for number in range(1, labels + 1)]
    clozes = make_clozes(_with_verbalizer(task, stand_ins), files, settings.max_length, one_mask_from=2)
    given, count = (names, _BESIDE_A_NAME) if names else (((),) * labels, _WITHOUT_A_NAME)
    words = found_words(model, clozes, labeled, given, count, check=bool(names))
    return _with_verbalizer(task, words, len(words[0]) - bool(names))


def as_yaml(task: Task) -> str:
    settings = {"version": task.version, **task.model_dump(mode="json", exclude_defaults=True)}
    return _HEADING + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)
