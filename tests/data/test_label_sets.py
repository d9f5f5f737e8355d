import collections
import hashlib
import json

import pytest

from coat_jax.data import downloads
from coat_jax.errors import CoatError
from coat_jax.sources import open_source

_CLINC = {name: [["Book it", "book"], ["My pin", "pin_change"]] for name in ("train", "val", "test")}
_CLINC_FILES = {"data_full.json": json.dumps(_CLINC), "domains.json": '{"travel": ["book"], "banking": ["pin_change"]}'}
_EMOTIONS = {"train.tsv": '"Wow\t1\tx\nBoth\t0,1\ty\nHm\t2\tz\n', "labels.txt": "anger\njoy\nsurprise"}


@pytest.mark.parametrize(
    ("task", "files", "expected"),
    [
        ("clinc150", _CLINC_FILES, [("Book it", "book")]),
        ("clinc150_domains", _CLINC_FILES, [("Book it", "travel")]),
        (
            "hwu64",
            {"train/seq.in": "wake me\nplay\n", "train/label": "alarm\nmusic\n"},
            [("wake me", "alarm"), ("play", "music")],
        ),
        ("go_emotions", _EMOTIONS, [('"Wow', "joy"), ("Hm", "surprise")]),
        ("go_emotions_sentiment", _EMOTIONS, [('"Wow', "positive"), ("Hm", "ambiguous")]),
        ("go_emotions_polarity", _EMOTIONS, [('"Wow', "positive")]),
        ("poem_sentiment", {"train.tsv": "0\tso sad,\t-1\n"}, [("so sad,", "negative")]),
        ("trec", {"TREC.train": b"LOC:city Where is Z\xfcrich ?\n"}, [("Where is Zürich ?", "location")]),
        ("sst5", {"stsa.fine.train": "4 so good .\n"}, [("so good .", "very positive")]),
        (
            "customer_reviews",
            {"custrev.all": "0 bad\n1 \n1 fine\n1 tested\n"},
            [("bad", "negative"), ("fine", "positive")],
        ),
        ("ag_news", {"train.csv": '"2","Cup","It #39;s\\no #1 win"\n'}, [("Cup. It's no #1 win", "Sports")]),
    ],
)
def test_a_published_layout(tmp_path, task, files, expected):
    folder = tmp_path / ("go_emotions" if task.startswith("go_") else task.removesuffix("_domains"))
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    examples = list(open_source(task, tmp_path).examples("train"))
    assert [(one.input, *one.targets) for one in examples] == expected
    assert all(one.concepts == one.targets for one in examples)


def test_a_file_beside_counts_and_a_wrong_layout_is_named(tmp_path):
    (folder := tmp_path / "hwu64" / "train").mkdir(parents=True)
    (folder / "seq.in").write_text("a\nb\n")
    source, keys = open_source("hwu64", tmp_path), []
    with pytest.raises(CoatError, match="label"):
        source.fingerprint("train")
    for labels in ("x\ny\n", "x\n"):
        (folder / "label").write_text(labels)
        keys.append(source.fingerprint("train"))
    assert keys[0] != keys[1]
    with pytest.raises(CoatError, match="isn't laid out as the published hwu64 after row 1"):
        list(source.examples("train"))


# As their papers count them, less the rows that a task leaves out.
@pytest.mark.parametrize(
    ("task", "split", "rows", "classes"),
    [
        ("clinc150", "train", 12_000, 120),
        ("clinc150_domains", "validation", 2_400, 8),
        ("hwu64", "train", 8_954, 64),
        ("sib200", "train", 701, 7),
        ("go_emotions", "train", 43_410 - 7_102, 28),
        ("poem_sentiment", "train", 892, 4),
        ("banking77", "test", 3_080, 77),
        ("trec", "train", 5_452, 6),
        ("sst5", "test", 2_210, 5),
    ],
)
def test_the_real_files(data_dir, task, split, rows, classes):
    counts = collections.Counter(one.targets for one in open_source(task, data_dir).examples(split))
    assert (counts.total(), len(counts)) == (rows, classes)
    for download in downloads.datasets().get(task, []):
        assert (
            hashlib.sha256((data_dir / download.into / download.file_name).read_bytes()).hexdigest() == download.sha256
        )


def test_no_two_downloads_share_a_draft_or_a_place_on_a_mirror():
    every = downloads.downloads_of("all")
    assert len({one.staged_name for one in every}) == len({one.from_mirror("m").url for one in every}) == len(every)
