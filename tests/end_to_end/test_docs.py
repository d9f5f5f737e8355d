"""The manual's commands and examples, run as they are pasted, with tiny models in place of the named ones."""

import contextlib
import importlib.util
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import decoders
import pet_support
import pytest
import support

from coat_jax.cli import main as cli
from coat_jax.cli.train import rewrite_gin_flags
from coat_jax.models.hf_files import Repository
from coat_jax.pet import settings as pet_settings
from coat_jax.study.design import Design
from coat_jax.study.spec import load_study
from coat_jax.training.gin_files import load_recipe

pytestmark = pytest.mark.usefixtures("pet_on_one_device")

DOCS = support.ROOT / "docs"
FIRST = [support.ROOT / "README.md", *sorted(DOCS.glob("tutorials/*.md"))]
PAGES = [*FIRST, *sorted(set(DOCS.rglob("*.md")) - set(FIRST))]
NEEDS = "# Needs "
SHORTER = {"train": ["--steps=1"], "eval": ["--limit=4", "--max-target-tokens=8"]}
SMALL_PET = {"steps": 1, "classifier_steps": 1, "max_length": 64, "batch_tokens": 512, "dtype": "float32"}


def page_id(page):
    return page.relative_to(support.ROOT).with_suffix("").as_posix()


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    """Each line's words, with the shell's variables filled in."""
    for line, name, value in re.findall(r'^((\w+)="(.*)")$', block, re.MULTILINE):
        block = block.replace(line, "").replace(f"${name}", value)
    return list(filter(None, (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())))


def check_without_running(program, *words):
    if program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=support.ROOT, check=True, capture_output=True)
    elif program == "source":
        assert words == (".venv/bin/activate",)
    elif program == "lm_eval":
        assert Path(words[words.index("--tasks") + 1] + ".yaml").exists()
    elif program == "coat":
        args = cli._parser().parse_args(rewrite_gin_flags(words))
        if getattr(args, "gin_file", None):
            load_recipe(["gin/coat_stage1.gin", *args.gin_file], args.gin_bindings)
    elif words[0] == "-m":
        files = [word.partition("=")[2] for word in words if word.startswith("--gin_file")]
        assert [file for file in files if not (file.startswith("t5x/") or (support.ROOT / file).exists())] == []
    else:
        script = (support.ROOT / words[0]).read_text(encoding="utf-8")
        assert [word for word in words if word.startswith("--") and f'"{word}"' not in script] == []


def follow(page, done=()):
    """Does what the page says, but for commands that are `done`, and gives those that it ran."""
    ran = []
    for language, block in blocks(page):
        if named := re.match(r"# (\w+\.(py|yaml))\n", block):
            Path(named[1]).write_text(block)
        elif language == "python":
            if block.startswith(NEEDS):
                compile(block, page, "exec")
            elif "transformers.pipeline" not in block or importlib.util.find_spec("torch"):
                exec(block, {})
        elif language == "sh":
            for program, *words in commands(block):
                if block.startswith(NEEDS) or program in ("make", "source"):
                    check_without_running(program, *words)
                elif words not in done:
                    assert program == "coat"
                    assert cli.main(support.later_flags_win([*words, *SHORTER.get(words[0], [])])) == 0, words
                    ran.append(words)
        else:
            assert language in ("text", ""), block
    return ran


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    folder, opened = tmp_path_factory.mktemp("models"), Repository.__init__
    writer = decoders.write(folder / "llama", "llama", max_position_embeddings=2048)
    masked = pet_support.write_roberta(folder / "roberta")
    stand_ins = {"google/": writer, "HuggingFaceTB/": writer, "FacebookAI/": masked, "sentence-transformers/": masked}

    def open_stand_in(self, name):
        opened(self, str(next((tiny for owner, tiny in stand_ins.items() if name.startswith(owner)), name)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Repository, "__init__", open_stand_in)
        for name in ("quick", "table"):
            patch.setitem(pet_settings.PRESETS, name, pet_settings.PRESETS[name] | SMALL_PET)
        yield


@pytest.fixture(scope="module")
def after_the_tutorials(tiny_models, tmp_path_factory):
    folder, done = tmp_path_factory.mktemp("clone"), []
    shutil.copytree(support.ROOT / "examples", folder / "examples")
    with contextlib.chdir(folder):
        for page in FIRST:
            done += follow(page, done)
    return folder


def test_the_readme_and_the_tutorials_leave_what_they_say(after_the_tutorials):
    named = ["prompts.jsonl", "tickets.html", "runs/tickets/report.html", "runs/tickets/task.yaml", "report.html"]
    named += ["runs/shipments/final_weights", "my-model/README.md", "ticket-classifier"]
    assert [name for name in named if not (after_the_tutorials / name).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES[len(FIRST) :] if blocks(page)], ids=page_id)
def test_a_page_can_be_followed(page, after_the_tutorials, monkeypatch):
    monkeypatch.chdir(after_the_tutorials)
    follow(page)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_code_names_only_pages_that_exist():
    files = [
        *support.ROOT.glob("coat_jax/**/*.py"),
        *support.ROOT.glob("gin/**/*.gin"),
        *support.ROOT.glob("tasks/**/*.yaml"),
    ]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert named <= {page.relative_to(support.ROOT).as_posix() for page in PAGES}


def test_the_example_task_and_study_files(coat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tickets.csv", "tickets_dev.csv"):
        (tmp_path / name).write_text("subject,body,team,product\n" + "".join(f"s{i},b,t,p\n" for i in range(4)))
    (tmp_path / "task.yaml").write_text(support.doc_blocks("reference/data", "yaml")[0])
    assert "Name the team" in coat("data", "inspect", "task.yaml")[1]
    (tmp_path / "study.yaml").write_text(support.doc_blocks("how-to/study", "yaml")[0])
    assert len(Design(load_study("study.yaml"), "out").replicates) == 6
