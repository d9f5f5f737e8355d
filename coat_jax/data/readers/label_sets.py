"""Public classification sets whose files have a layout of their own. A task file names one as a split's `format`."""

import dataclasses
import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from coat_jax.data.readers.files import read_lines, read_text, require_file
from coat_jax.data.readers.records import Record
from coat_jax.data.readers.table_rows import read_cells
from coat_jax.errors import CoatError
from coat_jax.storage.formats import json_object

# Each row's number, text and label.
_Rows = Iterator[tuple[int, str, str]]

# These overlap Banking77, on which a learner is tested.
_BANKING_DOMAINS = ("banking", "credit_cards")
_AG_NEWS = {"1": "World", "2": "Sports", "3": "Business", "4": "Sci/Tech"}
_POEMS = {"-1": "negative", "0": "no impact", "1": "positive", "2": "mixed"}
_SST5 = {"0": "very negative", "1": "negative", "2": "neutral", "3": "positive", "4": "very positive"}
_REVIEWS = {"0": "negative", "1": "positive"}
_TREC = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "person",
    "LOC": "location",
    "NUM": "number",
}
# GoEmotions' authors group its emotions so. The others are ambiguous.
_SENTIMENTS = {
    "positive": "admiration amusement approval caring desire excitement gratitude joy love optimism pride relief",
    "negative": "anger annoyance disappointment disapproval disgust embarrassment fear grief nervousness remorse "
    "sadness",
    "neutral": "neutral",
}


def _lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(read_lines(path, encoding), 1) if line.strip())


def _clinc150(path: Path, split: str, by_domain: bool) -> _Rows:
    rows = json_object(path.read_bytes(), path)["val" if split == "validation" else split]
    domains = json_object(path.with_name("domains.json").read_bytes(), path.with_name("domains.json"))
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    for number, (text, intent) in enumerate(rows, 1):
        if domain_of[intent] not in _BANKING_DOMAINS:
            yield number, text, domain_of[intent] if by_domain else intent


def _hwu64(path: Path, split: str) -> _Rows:
    for (number, text), (_, label) in zip(_lines(path), _lines(path.with_name("label")), strict=True):
        yield number, text, label


def _go_emotions(path: Path, split: str) -> _Rows:
    """A row with several emotions is no example of one class, so it is left out."""
    names = dict(enumerate(read_text(path.with_name("labels.txt")).split()))
    for number, line in _lines(path):
        text, labels, _ = line.split("\t")
        if "," not in labels:
            yield number, text, names[int(labels)]


def _go_sentiments(path: Path, split: str) -> _Rows:
    sentiment_of = {emotion: name for name, emotions in _SENTIMENTS.items() for emotion in emotions.split()}
    return ((number, text, sentiment_of.get(label, "ambiguous")) for number, text, label in _go_emotions(path, split))


def _go_polarities(path: Path, split: str) -> _Rows:
    return (row for row in _go_sentiments(path, split) if row[2] in ("positive", "negative"))


def _poem_sentiment(path: Path, split: str) -> _Rows:
    for number, line in _lines(path):
        _, text, label = line.split("\t")
        yield number, text, _POEMS[label]


def _trec(path: Path, split: str) -> _Rows:
    for number, line in _lines(path, "latin-1"):
        label, _, text = line.partition(" ")
        yield number, text, _TREC[label.partition(":")[0]]


def _digit_first(path: Path, names: dict[str, str]) -> _Rows:
    for number, line in _lines(path):
        label, _, text = line.partition(" ")
        if text:
            yield number, text, names[label]


def _customer_reviews(path: Path, split: str) -> _Rows:
    """The file has no splits, so every fourth line is a test row."""
    return (row for row in _digit_first(path, _REVIEWS) if (row[0] % 4 == 0) == (split == "test"))


def _ag_news(path: Path, split: str) -> _Rows:
    """A backslash stands for a line break, and HTML's entities have lost their ampersands."""
    for number, (_, (label, title, body)) in enumerate(read_cells(path, "utf-8", ","), 1):
        text = re.sub(r" (#\d+;|quot;|amp;)", r"&\1", f"{title}. {body}".replace("\\", " "))
        yield number, " ".join(html.unescape(text).split()), _AG_NEWS[label]


@dataclasses.dataclass(frozen=True)
class Layout:
    """`beside` names the other files of its folder that `rows` reads."""

    rows: Callable[[Path, str], _Rows]
    beside: tuple[str, ...] = ()


LAYOUTS = {
    "clinc150": Layout(lambda path, split: _clinc150(path, split, by_domain=False), ("domains.json",)),
    "clinc150_domains": Layout(lambda path, split: _clinc150(path, split, by_domain=True), ("domains.json",)),
    "hwu64": Layout(_hwu64, ("label",)),
    "go_emotions": Layout(_go_emotions, ("labels.txt",)),
    "go_emotions_sentiment": Layout(_go_sentiments, ("labels.txt",)),
    "go_emotions_polarity": Layout(_go_polarities, ("labels.txt",)),
    "poem_sentiment": Layout(_poem_sentiment),
    "trec": Layout(_trec),
    "sst5": Layout(lambda path, split: _digit_first(path, _SST5)),
    "customer_reviews": Layout(_customer_reviews),
    "ag_news": Layout(_ag_news),
}


def files_beside(path: Path, layout: str) -> list[Path]:
    files = [path.with_name(name) for name in LAYOUTS[layout].beside]
    for file in files:
        require_file(file)
    return files


def read_label_set(path: Path, layout: str, split: str) -> Iterator[Record]:
    files_beside(path, layout)
    number = 0
    try:
        for number, text, label in LAYOUTS[layout].rows(path, split):
            yield Record(f"{path}, row {number}", {"id": f"{split}-{number}", "text": text, "label": label})
    except CoatError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise CoatError(
            f"{path} isn't laid out as the published {layout} after row {number} ({error!r}). Fetch it again."
        ) from error
