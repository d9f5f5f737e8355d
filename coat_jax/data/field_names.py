"""Which field of a row holds what: the names that are looked for, and what is said of those that are passed over."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from coat_jax.data import concepts
from coat_jax.data.layouts import CHATS, DIALOGUE, flattened
from coat_jax.data.readers.class_labels import ClassName, name_field
from coat_jax.data.readers.records import Origin, Record, field_key, is_printed
from coat_jax.data.task_file import TaskSpec
from coat_jax.errors import CoatError, did_you_mean

logger = logging.getLogger(__name__)

_QUESTIONS = ("question", "question_text")
_INPUTS = ("input", "inputs", *_QUESTIONS)
_REQUESTS = ("instruction", "prompt")
_TEXTS = ("text", "sentence", "utterance", "query")
_TARGETS = ("target", "targets", "answer", "answers", "answers_objects", "output")
_LABELS = ("label", "labels", "label_text")
# Beside a question, such a field says what the question is about. It is the target of a plain text alone.
_CLASSES = ("category", "class", "intent", "sentiment")
LABEL_NAMES = (*_LABELS, *_CLASSES)
# In each, the first that a row has is taken.
USUAL_NAMES = {
    "id": ("id",),
    "input": (*_INPUTS, *_REQUESTS, *_TEXTS),
    "context": ("context", "context_text", "passage"),
    "target": (*_TARGETS, *_LABELS, "completion", "response"),
    "concept": ("concept", "concepts", "program_modules"),
}
BOOKKEEPING = re.compile(r"(.*_)?(id|idx|index)|qid|uuid|unnamed:.*|__index_level_\d+__")
# What a model would need to see, though no role takes it.
_NEEDED_PARTS = ("choices", "options", "history")
_PROMPT_PARTS = (*_NEEDED_PARTS, "system")
_OF_A_CHAT = {"input": "the user's message", "context": "the messages before it", "target": "the assistant's answer"}
MISSING = object()
# The usual names that a message gives.
_EXAMPLES = {"input": ("input", "question", "text"), "target": ("target", "answer", "label")}


def lookup(fields: Mapping[str, Any], name: str) -> Any:
    """The value of a field, or `MISSING`. A dot reaches into a nested one."""
    if name in fields:
        return fields[name]
    head, _, rest = name.partition(".")
    inner = fields.get(head)
    if not (rest and isinstance(inner, dict)):
        return MISSING
    return lookup({field_key(key): value for key, value in inner.items()}, rest)


def _given_names(spec: TaskSpec) -> dict[str, str]:
    names = spec.fields.model_dump() | {"concept": spec.concept and concepts.parse(spec.concept).field}
    return {role: field_key(name) for role, name in names.items() if name}


def wanted_names(spec: TaskSpec) -> set[str]:
    """The names that tell a table's header."""
    usual = [name for names in USUAL_NAMES.values() for name in names]
    return {*_given_names(spec).values(), *usual, *_CLASSES, *CHATS}


def example_rows(records: Iterable[Record], spec: TaskSpec, roles: Collection[str] = ("target",)) -> Iterator[Record]:
    """The rows with their passages and chats taken apart, so that each is one example."""
    inputs = [field_key(spec.fields.input)] if spec.fields.input else _INPUTS
    targets = [field_key(spec.fields.target)] if spec.fields.target else USUAL_NAMES["target"]
    return flattened(records, inputs, targets if "target" in roles else ())


def no_fields(record: Record, missing: Mapping[str, Sequence[str]]) -> CoatError:
    """One message for all the roles that the row has no field for, each with the names that were looked for."""
    lacks, flags, hints = [], [], ""
    for role, names in missing.items():
        shown, others = (names, "") if role not in _EXAMPLES or len(names) == 1 else (_EXAMPLES[role], " or the like")
        lacks.append(f"no {role} field called {' or '.join(map(repr, shown))}{others}")
        rules = " (which also takes first-word, answer-type, ...)"
        flags.append(f"--concept{rules}" if role == "concept" else f"--{role}-field")
        hints += did_you_mean(names[0], record.fields) if len(names) == 1 else ""
    if printed := [name for name, value in record.fields.items() if is_printed(value, record.origin)]:
        hints += f" {printed[0]!r} is a list or an object printed as text: to keep its parts, save the rows as JSONL."
    if record.origin == Origin.TABLE and missing.keys() >= {"input", "target"}:
        hints += " If the table has no header, add a first line that names its columns."
    mend = "Rename the field, or name it" if len(missing) == 1 else "Rename the fields, or name them"
    return CoatError(
        f"{record.where}: there is {', and '.join(lacks)}; the row has {', '.join(record.fields) or 'no fields'}."
        f"{hints} {mend} with {' and '.join(flags)} or in a task file."
    )


def _usual_names(first: Record, role: str, names: Mapping[str, str]) -> Sequence[str]:
    """The names to look for, now that the earlier roles have `names`."""
    if role == "target" and names.get("input") in _TEXTS:
        return (*USUAL_NAMES[role], *_CLASSES)
    if role == "input" and {"instruction", "input"} <= first.fields.keys() and first.origin != Origin.CHAT:
        return ("instruction",)  # Alpaca's `input` is what its instruction is about.
    if role == "context" and names.get("input") == "instruction":
        return (*USUAL_NAMES[role], "input")
    return USUAL_NAMES[role]


def is_label_name(name: str) -> bool:
    """
    >>> [is_label_name(name) for name in ("label", "gold_label", "label_name", "meta.category", "answer")]
    [True, True, True, True, False]
    """
    return bool(re.fullmatch(rf"(.*[_.])?({'|'.join(LABEL_NAMES)})(_name)?", name))


def is_question_and_answer(names: Mapping[str, str]) -> bool:
    """Whether the name of the input or of the target says that something is asked and answered."""
    answers = {*USUAL_NAMES["target"]} - {*_LABELS, "target", "targets"}
    return names["input"] in (*_INPUTS, *_REQUESTS) or names["target"] in answers or "context" in names


def guess_names(first: Record, spec: TaskSpec) -> dict[str, str]:
    """The field that each role would be read from. `choose_names` also checks and reports them."""
    names = _given_names(spec)
    for role in USUAL_NAMES:
        if role in names or (role == "concept" and spec.concept):
            continue
        usual = USUAL_NAMES[role] if role == "context" and spec.fields.input else _usual_names(first, role, names)
        free = [name for name in (*usual, *USUAL_NAMES[role]) if name in first.fields and name not in names.values()]
        if role == "target" and not free:
            classes = [name for name, value in first.fields.items() if isinstance(value, ClassName)]
            free = classes if len(classes) == 1 and classes[0] not in names.values() else []
        if free:
            names[role] = free[0]
    if "target" in names and not spec.fields.target:
        names["target"] = name_field(first, names["target"]) or names["target"]
    is_request = first.origin == Origin.CHAT or (names.get("input") in _REQUESTS and not spec.fields.input)
    if is_request and "system" not in names.values():
        names["system"] = "system"  # Any row may have one, or lack it.
    return names


def with_whole_input(first: Record, spec: TaskSpec) -> TaskSpec:
    """Unless the input is named, a question comes after its dialogue, and one that needs more is refused."""
    if spec.fields.input:
        return spec
    if first.origin == Origin.PASSAGE and DIALOGUE in first.fields:
        return spec.model_copy(update={"fields": spec.fields.model_copy(update={"input": DIALOGUE})})
    names = guess_names(first, spec)
    parts = [name for name in unused_fields(first, names) if name in _NEEDED_PARTS and first.fields[name]]
    if parts and "input" in names:
        raise CoatError(
            f"{first.where}: the model would be asked without {parts[0]!r}. Add its text to the input. "
            f"To leave it out, say --input-field {names['input']}."
        )
    return spec


def _refuse_two_inputs(first: Record, names: Mapping[str, str]) -> None:
    rivals = [name for name in (*_INPUTS, "instruction") if name in first.fields.keys() - names.values()]
    if rivals and first.origin != Origin.CHAT:
        raise CoatError(
            f"{first.where}: both {names['input']!r} and {rivals[0]!r} could be the input. Name it with --input-field, "
            "and the other with --context-field if it belongs in the prompt too."
        )


def _needs_concept_field(first: Record, names: Mapping[str, str]) -> bool:
    """Only a plain `input` does. Questions, labelled texts and users' own columns are grouped by their first word."""
    asks = names.get("input", "input") not in ("input", "inputs") or first.origin in (Origin.PASSAGE, Origin.CHAT)
    return not (asks or names.get("target") in LABEL_NAMES)


def unused_fields(first: Record, names: Mapping[Any, str]) -> list[str]:
    used = {*names.values(), *(name.partition(".")[0] for name in names.values())}
    # A label's number and its name say the same.
    used |= {name for name in first.fields if name_field(first, name) in used}
    used |= {name_field(first, name) or name for name in used}
    return [name for name in first.fields if name not in used and not BOOKKEEPING.fullmatch(name)]


def _rivals(first: Record, role: str, names: Mapping[str, str], unused: Sequence[str]) -> list[str]:
    """The unused fields that could have the role: those of a usual name, or of one like `answer_2` or `gold_label`."""
    usual = "|".join((*_usual_names(first, role, names), *USUAL_NAMES[role]))
    is_varied = role in ("context", "target") and first.origin != Origin.PASSAGE
    pattern = rf"(.*_)?({usual})[_.]?\d*" if is_varied else usual
    return [name for name in unused if re.fullmatch(pattern, name)]


def _warn_of_rivals(where: str, role: str, names: Mapping[str, str], rivals: Sequence[str]) -> None:
    flag = "--concept" if role == "concept" else f"--{role}-field"
    mend = f"If that is wrong, name the field with {flag}"
    if role == "input" and "context" not in names:
        mend += ", or add it with --context-field"
    passed_over = " nor ".join(map(repr, rivals))
    logger.warning("%s: the %s is read from %r, and not from %s. %s.", where, role, names[role], passed_over, mend)


def _warn_of_unused(first: Record, names: Mapping[str, str], spec: TaskSpec, roles: Collection[str]) -> None:
    """Names the fields that could have had a role, or could belong in the prompt."""
    unused, given = unused_fields(first, names), _given_names(spec)
    if first.origin in (Origin.PASSAGE, Origin.CHAT):  # What a layout gives a usual name keeps its own too.
        taken = [first.fields.get(name) for name in names.values()]
        unused = [name for name in unused if first.fields[name] not in taken]
    for role in ("input", "context", "target", "concept"):
        if role in names and role not in given:
            rivals = _rivals(first, role, names, unused)
            if rivals and role in ("context", *roles):
                _warn_of_rivals(first.where, role, names, rivals)
            unused = [name for name in unused if name not in rivals]
    asks = names["input"] in _QUESTIONS
    if unused and "context" not in names and "fields" not in roles and (asks or "input" not in given):
        logger.warning(
            "%s: the %s are read without a context. If one of %s holds it, name it with --context-field.",
            *(first.where, "questions" if asks else "inputs", ", ".join(unused)),
        )
    elif parts := [name for name in unused if name in _PROMPT_PARTS and first.fields[name]]:
        logger.warning("%s: %r isn't read. If the model needs it, add its text to the input.", first.where, parts[0])


def _report_guesses(first: Record, names: Mapping[str, str], spec: TaskSpec, roles: Collection[str]) -> None:
    taken = {"concept": spec.concept or "the input's first word"} | dict(names)
    taken = {role: taken[role] for role in USUAL_NAMES if role in taken and role in ("id", "context", *roles)}
    if first.origin == Origin.CHAT:
        taken |= {role: source for role, source in _OF_A_CHAT.items() if taken.get(role) == role}
    if taken.keys() - {"id", *_given_names(spec), *(["concept"] if spec.concept else [])}:
        unused = unused_fields(first, names) if first.origin in (Origin.OBJECT, Origin.TABLE) else []
        guesses = ", ".join(f"{role} from {name}" for role, name in taken.items())
        logger.info("Fields: %s.%s", guesses, f" Not read: {', '.join(unused)}." if unused else "")


def choose_names(first: Record, spec: TaskSpec, roles: Collection[str]) -> dict[str, str]:
    """The field for each role, settled on the first row. No `concept` entry means that a rule gives it."""
    names = guess_names(first, spec)
    if "input" in names and not spec.fields.input:
        _refuse_two_inputs(first, names)
    missing: dict[str, Sequence[str]] = {}
    for role in (role for role in USUAL_NAMES if role in ("context", *roles)):
        if role in names and lookup(first.fields, names[role]) is MISSING:
            missing[role] = [names[role]]
        elif role in names or role == "context":
            continue
        elif role != "concept" or (not spec.concept and _needs_concept_field(first, names)):
            missing[role] = USUAL_NAMES[role]
    if missing.keys() <= {"concept"}:
        _warn_of_unused(first, names, spec, roles)
    if missing:
        raise no_fields(first, missing)
    _report_guesses(first, names, spec, roles)
    return names
