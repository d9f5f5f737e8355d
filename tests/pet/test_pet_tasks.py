"""Task files, rows and tokens."""

import collections
import json

import pet_support
import pytest
import sentencepiece
import support
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from coat_jax.errors import CoatError
from coat_jax.models.encoder.tokenizer import RobertaTokenizer
from coat_jax.models.hf_files import Repository
from coat_jax.models.t5.tokenizer import T5ClozeTokenizer
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.rows import Row, read_rows
from coat_jax.pet.settings import make_settings
from coat_jax.pet.splits import Files, read_data
from coat_jax.pet.task import load_task, make_task

FAST = tokenizers.Tokenizer.from_str(pet_support.tokenizer_json())
WORDS = RobertaTokenizer({"tokenizer.json": pet_support.tokenizer_json().encode()})

# The paper's patterns in the order of the authors' ids. Each piece between two dots is tokenised alone.
_NEWS = ["_·:·a·b", "_·News:·a·b", "a·(·_·)·b", "a·b·(·_·)", "[ Category:·_·]·a·b", "_·-·a·b"]
PAPER = {
    "ag_news": _NEWS,
    "yahoo": [pattern.replace("News", "Question") for pattern in _NEWS],
    "yelp": ["It was·_·.·a", "a·. All in all, it was·_·.", "Just·_·!·‖·a", "a·‖·In summary, the restaurant is·_·."],
    "mnli": ['"·A·" ?·‖·_·, "·b·"', "A·?·‖·_·,·b"] * 2,
    "xstance": ['"·a·"·‖·_·. "·b·"', "a·‖·_·.·b"] * 3,
}


def cloze_of(pattern, words=None, max_length=256, vocabulary=WORDS):
    task = make_task({"name": "t", "patterns": pattern, "verbalizers": words or {"x": "art", "y": "food"}})
    return Cloze(task, task.pairs[0], vocabulary, max_length)


def spelt(tokens):
    return FAST.decode(list(tokens), skip_special_tokens=False)


@pytest.fixture(scope="module")
def roberta_json():
    try:
        return Repository("FacebookAI/roberta-base").require("tokenizer.json").read_bytes()
    except CoatError as error:
        pytest.skip(str(error))


@pytest.mark.pretrained
def test_shipped_patterns_give_the_papers_ids(roberta_json):
    fast, vocabulary = (
        tokenizers.Tokenizer.from_buffer(roberta_json),
        RobertaTokenizer({"tokenizer.json": roberta_json}),
    )
    texts = {"a": 'Is it "so"?!', "A": 'Is it "so', "b": " It is, isn't it. "}

    def ids(piece, masks):
        text = texts.get(piece, piece)
        plain = fast.encode(text if text[0] == " " else f" {text}", add_special_tokens=False).ids
        return {"_": [50264] * masks, "‖": [2, 2]}.get(piece, plain)

    for name, patterns in PAPER.items():
        task = load_task(name)
        for pair, pattern in zip(task.pairs, patterns, strict=True):
            cloze = Cloze(task, pair, vocabulary, 256)
            query = cloze.encode(Row("1", (texts["a"], texts["b"])[: len(task.text_fields)]))
            masks = max(len(ids(word, 0)) for (word,) in pair.words)
            assert query.tokens == (0, *(i for piece in pattern.split("·") for i in ids(piece, masks)), 2), pattern
            # "Society" among them, which is two tokens without its leading space.
            assert not cloze.several_tokens or name == "xstance"
    assert [vocabulary.piece(word) for word in (".", "terrible", "World", "Yes")] == [(479,), (6587,), (623,), (3216,)]


def test_shipped_verbalizers_are_the_papers():
    words = {name: [" ".join(word for (word,) in pair.words) for pair in load_task(name).pairs] for name in PAPER}
    assert load_task("mnli").label_names == ("contradiction", "entailment", "neutral")
    assert words["mnli"] == ["Wrong Right Maybe"] * 2 + ["No Yes Maybe"] * 2
    assert words["xstance"] == ["Ja Nein"] * 2 + ["Yes No"] * 2 + ["Oui Non"] * 2
    assert set(words["yelp"]) == {"terrible bad okay good great"}
    assert set(words["ag_news"]) == {"World Sports Business Tech"}


@pytest.mark.parametrize(
    ("pattern", "max_length", "expected"),
    [
        ("{a} {mask} {b}.", 10, "<s> goal goal goal goal<mask> soup soup .</s>"),
        ("{a} {mask} {b}.", 7, "<s> goal goal goal<mask> .</s>"),
        ("{a} || {mask} {b}", 12, "<s> goal goal goal goal</s></s><mask> soup soup soup</s>"),
        ("{a} || {mask} {b}", 9, "<s> goal goal</s></s><mask> soup soup</s>"),
    ],
)
def test_only_the_text_is_cut_and_the_longer_segment_first(pattern, max_length, expected):
    query = cloze_of(pattern, max_length=max_length).encode(Row("1", ("goal goal goal goal", "soup " * 5 + "soup")))
    assert spelt(query.tokens) == expected
    assert [query.tokens[slot] for slot in query.slots] == [WORDS.mask]


def test_a_mask_written_in_the_text_is_only_text():
    query = cloze_of("{a} {mask}").encode(Row("1", ("a <mask> </s> <pad>",)))
    assert query.slots == (len(query.tokens) - 2,)
    assert not set(query.tokens[1:-2]) & WORDS.special


@given(st.integers(1, 12), st.integers(0, 12), st.integers(8, 20))
def test_a_classifiers_text_is_cut_as_the_tokenizer_cuts_it(first, second, max_length):
    texts = (" ".join(["goal"] * first), " ".join(["soup"] * second))
    fast = tokenizers.Tokenizer.from_str(pet_support.tokenizer_json())
    fast.enable_truncation(max_length, strategy="longest_first")
    assert list(encode_plain(Row("1", texts), WORDS, max_length)) == fast.encode(texts[0], texts[1] or None).ids


def test_the_mask_of_mt5_is_its_files_own_first_sentinel():
    pieces = sentencepiece.SentencePieceProcessor(model_proto=pet_support.mt5_spiece())
    vocabulary = T5ClozeTokenizer({"spiece.model": pet_support.mt5_spiece()})
    assert (vocabulary.mask, vocabulary.size) == (pieces.piece_to_id("▁<extra_id_0>"), pieces.get_piece_size())
    query = cloze_of("{a} {mask}", pet_support.LONG_WORDS, vocabulary=vocabulary).encode(Row("1", ("<extra_id_0>",)))
    assert query.tokens.count(vocabulary.mask) == 1
    with pytest.raises(CoatError, match="can't spell '好'"):
        cloze_of("{a} {mask}", {"x": "art", "y": "好"}, vocabulary=vocabulary)


@pytest.mark.pretrained
def test_the_mask_of_t5_comes_after_its_files_pieces():
    tokenizer = support.pretrained("google/flan-t5-small").tokenizer
    assert open_language_model("google/flan-t5-small").tokenizer.sentinels == tuple(range(32099, 31999, -1))
    assert T5ClozeTokenizer({"tokenizer.json": tokenizer.files["tokenizer.json"]}).mask == 32099


@pytest.mark.parametrize(
    ("words", "max_length", "message"),
    [
        ({"x": "art", "y": " art"}, 256, "x and y both have the tokens of 'art'"),
        ({"x": ["art", "poem"], "y": "very good"}, 256, "x has several words"),
        ({"x": "art", "y": "food"}, 5, "leaves no room for the text"),
    ],
)
def test_unusable_verbalizers_and_lengths_are_refused(words, max_length, message):
    with pytest.raises(CoatError, match=message):
        cloze_of("It is {mask} {a}", words, max_length)


@pytest.mark.parametrize("phrases", [("art food", "food art"), ("food art", "art food")])
def test_at_one_mask_the_same_tokens_in_another_order_are_refused(phrases):
    task = make_task({"name": "t", "patterns": "{a} {mask}", "verbalizers": dict(zip("xy", phrases, strict=True))})
    with pytest.raises(CoatError, match="x and y both have the tokens"):
        Cloze(task, task.pairs[0], WORDS, 256, one_mask=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patterns": ["{text}"]}, "needs {mask} once"),
        ({"patterns": ["{mask} {mask} {text}"]}, "not 2 times"),
        ({"patterns": ["It is {mask}"]}, "none of the row's text"),
        ({"patterns": ["{mask} {text"]}, "broken placeholder"),
        ({"patterns": ["{mask} || {text} || !"]}, "may have one"),
        ({"patterns": [{"a": "{mask}"}]}, "put it in quotes"),
        ({"patterns": ["{mask} {label}"]}, "is the label"),
        ({"patterns": []}, "patterns"),
        ({"texts": {"a": "text"}}, "names 'text', which `texts` lacks"),
        ({"labels": {1: "sport", 2: "food"}}, "verbalizer 1 has words for sport, food, art"),
        ({"labels": {"a": "b", "b": "a"}, "verbalizers": {"a": "x", "b": "y"}}, "can't be told apart"),
        ({"verbalizers": {"a": "x"}}, "two labels or more"),
        ({"columns": ["text", "language"]}, "`columns` lacks 'label'"),
        ({"pattern": "x"}, "Did you mean 'patterns'"),
        ({"version": 2}, "Upgrade"),
    ],
)
def test_a_faulty_task_file_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(CoatError, match=f"faulty.yaml.*{message}"):
        load_task(pet_support.write_task(tmp_path / "faulty.yaml", **changes))


def test_yes_and_no_stay_words(tmp_path):
    (tmp_path / "t.yaml").write_text("patterns: '{q}? {mask}'\nverbalizers: {true: Yes, 0: No}\n")
    assert load_task(tmp_path / "t.yaml").pairs[0].words == (("Yes",), ("No",))


@pytest.mark.parametrize(
    ("name", "content", "label"),
    [
        ("bare.csv", '"4","A, b","c\\d ""e"""\n', 3),
        ("semicolons.csv", '\n4.0;A, b;"c\\d ""e"""\r\n', 3),
        ("header.csv", 'Description,Title,Label\n"c\\d ""e""","A, b",sci/tech\n', 3),
        ("unlabelled.csv", '"A, b","c\\d ""e"""\n', None),
        ("gap.csv", ',"A, b","c\\d ""e"""\n', None),
        ("rows.jsonl", json.dumps({"label": 4, "title": "A, b", "description": 'c\\d "e"'}), 3),
        ("lines.txt", 'A, b\tc\\d "e"\n\n', None),
    ],
)
def test_a_row_is_the_same_in_every_layout(tmp_path, name, content, label):
    (tmp_path / name).write_text(content)
    assert read_rows(load_task("ag_news"), tmp_path / name) == [Row("1", ("A, b", 'c d "e"'), label)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,a,b\n7,a,b\n", r"line 2: '7' isn't one of the task's labels: 1 \(World\)"),
        ("1,a,b\n1,a,b,c\n", "line 2: the row has 4 cells"),
        ("1,only a title\n", "line 1: the row has 2 cells"),
        ('1,a,b\n1,"a"b,c\n', "line 2: a quoted cell is broken"),
        ("1,a,b\n2,, \n", "line 2: the text is empty"),
        ("label,titel,description\n1,a,b\n", "line 2: there is no field called 'title'.*Did you mean 'titel'"),
        ("\n", "has no rows"),
    ],
)
def test_a_faulty_row_is_refused_by_its_line(tmp_path, content, message):
    (tmp_path / "rows.csv").write_text(content)
    with pytest.raises(CoatError, match=f"rows.csv.*{message}"):
        read_rows(load_task("ag_news"), tmp_path / "rows.csv")


def test_commas_in_the_text_are_not_taken_for_the_delimiter(tmp_path):
    (tmp_path / "rows.csv").write_text("2;One, two;and three, four\n")
    assert read_rows(load_task("ag_news"), tmp_path / "rows.csv") == [Row("1", ("One, two", "and three, four"), 1)]


def test_yahoo_joins_the_question_and_drops_its_line_breaks(tmp_path):
    (tmp_path / "rows.csv").write_text('"10","Why?","One\\ntwo\\three",""\n')
    assert read_rows(load_task("yahoo"), tmp_path / "rows.csv") == [Row("1", ("Why? One two three", ""), 9)]


def test_examples_are_the_first_of_each_label_and_zero_means_none(tmp_path):
    (tmp_path / "ag_news").mkdir()
    for split in ("train", "test"):
        (tmp_path / "ag_news" / f"{split}.csv").write_text("".join(f"{4 - i // 10},t{i},d\n" for i in range(40)))
    task, files, settings = load_task("ag_news"), Files(data_dir=tmp_path), make_settings(unlabeled_per_label=2)
    data = read_data(task, files, settings, limit=3)
    assert [int(row.id) for row in data.labeled] == [1, 2, 11, 12, 21, 22, 23, 31, 32, 33]
    assert [(int(row.id), row.label) for row in data.unlabeled] == [(i, None) for i in (1, 2, 11, 12, 21, 22, 31, 32)]
    assert len(data.test) == 3
    assert read_data(task, files, settings, examples=0).labeled == []
    with pytest.raises(CoatError, match=r"44 examples need 11 of World, and .* has 10"):
        read_data(task, files, settings, examples=44)
    with pytest.raises(CoatError, match=r"give --train.*ag_news/train\.csv"):
        read_data(task, Files(data_dir=tmp_path / "elsewhere"), settings)


def test_one_file_may_hold_both_labelled_and_unlabelled_rows(tmp_path):
    rows = [row | {"label": row["label"] if i < 4 else None} for i, row in enumerate(pet_support.topic_rows(30))]
    task, path = load_task(pet_support.write_task(tmp_path / "t.yaml")), support.write_jsonl(tmp_path / "r.jsonl", rows)
    data = read_data(task, Files(train=path), make_settings())
    assert ([row.label for row in data.labeled], len(data.unlabeled), data.test) == ([0, 1, 2, 0], 30, [])


def test_the_real_files_are_read_as_a_plain_split_reads_them(data_dir):
    if not all((data_dir / name).is_dir() for name in ("mnli", "xstance", "ag_news")):
        pytest.skip("COAT_DATA_DIR lacks mnli, xstance or ag_news")
    task, path = load_task("mnli"), data_dir / "mnli" / "dev_matched.tsv"
    lines = [line.split("\t") for line in path.read_text(encoding="utf-8").rstrip("\n").split("\n")[1:]]
    assert [(*row.texts, task.label_names[row.label]) for row in read_rows(task, path)] == [
        (cells[8].lstrip(" "), cells[9].lstrip(" "), cells[-1]) for cells in lines
    ]
    news = read_data(load_task("ag_news"), Files(data_dir=data_dir), make_settings("paper"))
    assert collections.Counter(row.label for row in news.labeled) == {0: 3, 1: 3, 2: 2, 3: 2}
    assert not any("\\" in text for row in news.test for text in row.texts)
    assert "it" in {row.group for row in Files(data_dir=data_dir).read(load_task("xstance"), "test")}
