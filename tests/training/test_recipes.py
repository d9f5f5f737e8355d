import re
from unittest import mock

import pytest
import support
from hypothesis import given, strategies

import coat_jax
from coat_jax.cli.main import _parser
from coat_jax.cli.train import recipe_of, rewrite_gin_flags
from coat_jax.errors import CoatError
from coat_jax.training.embedded import train
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.recipe import Recipe

STAGE_1 = "gin/coat_stage1.gin"
ADD_ONS = ["gin/fast.gin", *sorted(str(path.relative_to(support.ROOT)) for path in support.ROOT.glob("gin/*/*.gin"))]


def test_the_two_stages_are_the_paper_s():
    one, two = (load_recipe([f"gin/coat_stage{stage}.gin"]).for_rows([False]).settings() for stage in (1, 2))
    paper = {"batch_size": 30, "patience": 2000, "candidates": 20, "k_min": 2, "k_max": 8, "strategy": "coat"}
    paper |= {"likelihood": "mean", "pretrained_model": "google/mt5-large"}
    assert one.items() >= (paper | {"learning_rate": 5e-5, "mixture_or_task_name": "teabreac"}).items()
    assert two.items() >= (paper | {"learning_rate": 2e-5, "mixture_or_task_name": "adversarial_qa"}).items()
    assert two["initial_checkpoint_path"] == one["model_dir"] != two["model_dir"]


@pytest.mark.parametrize("add_on", ADD_ONS)
def test_every_add_on_opens_with_its_command_and_works_in_any_folder(add_on, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (support.ROOT / add_on).read_text().splitlines()[0].split()
    files = [word.removeprefix("--gin_file=") for word in command[4:]]
    assert (command[:4], files[-1]) == (["#", "python", "-m", "t5x.train"], add_on)
    packaged = [file.replace("gin/", "coat_jax/recipes/") for file in files]
    assert load_recipe(packaged) == load_recipe(files)
    assert (load_recipe(files) == load_recipe(files[:1])) == add_on.endswith("mt5_large.gin")


@pytest.mark.parametrize("add_on", ADD_ONS)
def test_every_add_on_makes_an_update_from_an_empty_home(add_on, tiny_dir, qa_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("COAT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    files = re.findall(r"--gin_file=(\S+)", (support.ROOT / add_on).read_text().splitlines()[0])
    small = support.small_run(tiny_dir, qa_file) | {"train_steps": 1, "validation_prompts": 1, "k_max": 2}
    recipe = load_recipe(files, overrides=small | {"initial_checkpoint_path": None})
    assert train(recipe).step == 1
    assert (tmp_path / recipe.model_dir / "checkpoint_1").is_dir()


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("TRAIN_STEP = 5", "no setting TRAIN_STEP. Did you mean 'TRAIN_STEPS'"),
        ("train_steps = 5", "no setting train_steps. Did you mean 'TRAIN_STEPS'"),
        ("TRAIN_STEPS = 0", "TRAIN_STEPS can't be 0"),
        ("K_MAX = 'many'", "K_MAX can't be 'many'"),
        ("K_MAX = 1", "k must run upwards"),
        ("DTYPE = 'float16'", "Use bfloat16"),
        ("TRAIN_STEPS = 400000", "Raise DECAY_STEPS"),
        ("MODEL_DIR = runs/a", "isn't valid gin"),
        ("MODEL_DIR = %NOTHING", "needs a plain value"),
        ("utils.SaveCheckpointConfig.keep = 3", "macros alone"),
        ("include 'gin/hardware/cpus.gin'", "Did you mean 'gin/hardware/cpu.gin'"),
    ],
)
def test_mistakes_are_refused_by_name(binding, message):
    with pytest.raises(CoatError, match=message):
        load_recipe([STAGE_1], [binding])


def test_a_user_s_own_file_may_include_ours_and_define_macros(tmp_path):
    (tmp_path / "mine.gin").write_text(f"include '{STAGE_1}'\nN = 7\nTRAIN_STEPS = %N\nPATIENCE = %N\n")
    recipe = load_recipe([tmp_path / "mine.gin"], ["N = 9"])
    assert (recipe.train_steps, recipe.patience) == (9, 9)


def test_flags_take_text_with_or_without_quotes():
    flags = ['--gin.MODEL_DIR="a b"', "--gin.DATA_DIR=/x/y", "--gin.LEARNING_RATE=1e-3", "--gin.SHORTLIST=None"]
    recipe = load_recipe([STAGE_1], [flag.removeprefix("--gin_bindings=") for flag in rewrite_gin_flags(flags)])
    assert (recipe.model_dir, recipe.data_dir, recipe.learning_rate, recipe.rules.shortlist) == (
        "a b",
        "/x/y",
        1e-3,
        None,
    )


WHOLE, WORD = strategies.integers(1, 50), strategies.sampled_from(["topic", "a b", "Zoë's", "3"])
# Each setting's flag, and its values.
FLAGGED = {
    "train_steps": ("--steps", WHOLE),
    "batch_size": ("--batch-size", WHOLE),
    "learning_rate": ("--lr", strategies.floats(1e-6, 1)),
    "lora_rank": ("--lora", WHOLE),
    "save_period": ("--save-every", WHOLE),
    "eval_period": ("--eval-every", WHOLE),
    "pick_after": ("--pick-after", WHOLE),
    "microbatch_size": ("--microbatch-size", WHOLE),
    "random_seed": ("--seed", WHOLE),
    "strategy": ("--strategy", strategies.sampled_from(["coat", "info", "random"])),
    "likelihood": ("--likelihood", strategies.sampled_from(["mean", "joint"])),
    "candidates": ("--candidates", strategies.integers(8, 50)),
    "shortlist": ("--shortlist", WHOLE),
    "max_prompt_tokens": ("--max-prompt-tokens", WHOLE),
    "concept": ("--concept", WORD | strategies.just("label-mapping")),
    "instruction": ("--instruction", WORD),
    "input_field": ("--input-field", WORD),
    "dtype": ("--dtype", strategies.sampled_from(["float32", "bfloat16"])),
    "prompt_format": ("--prompt-format", strategies.sampled_from(["paper", "authors"])),
}


@given(strategies.fixed_dictionaries({}, optional={name: values for name, (_, values) in FLAGGED.items()}))
def test_flags_macros_and_arguments_make_the_same_recipe(settings):
    words = ["train", "--data=a.csv", "--model=m", "--out=run", *(f"{FLAGGED[n][0]}={v}" for n, v in settings.items())]
    whole = settings | {"mixture_or_task_name": "a.csv", "pretrained_model": "m", "model_dir": "run"}
    with mock.patch("coat_jax.training.embedded.train", lambda recipe, *_, **__: recipe):
        from_python = coat_jax.train("a.csv", model="m", out="run", **settings)
    from_flags = recipe_of(_parser("train").parse_args(words))
    from_gin = load_recipe(bindings=[f"{name.upper()} = {value!r}" for name, value in whole.items()])
    for recipe in (from_flags, from_gin, Recipe.from_settings(whole)):
        assert recipe.fitted(600, {}).settings() == from_python.fitted(600, {}).settings()
    assert from_python.learning_rate == settings.get("learning_rate", 3e-4 if "lora_rank" in settings else 5e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": "many"}, "batch_size can't be 'many'"),
        ({"batchsize": 2}, "batchsize"),
        ({"rules": 5}, "rules"),
        ({"k_max": "many"}, "k_max"),
        ({"instruction": "a\ud800"}, "instruction"),
        ({"mixture_or_task_name": ["a", "b"], "rates": [1e308, 1e308]}, "RATES are too large"),
    ],
)
def test_a_recipe_s_wrong_argument_is_a_coat_error(settings, message):
    with pytest.raises(CoatError, match=message):
        Recipe(**{"model_dir": "-", "mixture_or_task_name": "-"} | settings)


def test_a_schedule_is_fitted_to_the_data_but_given_and_earlier_values_stay():
    def schedule(samples, earlier=None, **given):
        recipe = Recipe(model_dir="-", mixture_or_task_name="-", fit_to_data=True, **given).fitted(
            samples, earlier or {}
        )
        return recipe.train_steps, recipe.warmup_steps, recipe.eval_period, recipe.patience

    assert schedule(600) == (200, 20, 10, 40)
    assert schedule(5_000_000) == (300_000, 1000, 100, 2000)
    assert schedule(600, train_steps=30, patience=3) == (30, 3, 7, 3)
    assert schedule(600, {"warmup_steps": 3}, train_steps=500)[:2] == (500, 3)


def test_the_docs_name_every_setting():
    docs = (support.ROOT / "docs/reference/settings.md").read_text()
    assert [name for name in Recipe.setting_names() if f"`{name.upper()}`" not in docs] == []


@pytest.mark.parametrize(
    ("settings", "labelled", "strategy"),
    [
        ({}, False, "info"),
        ({"k": 3}, False, "info"),
        ({"strategy": "coat"}, True, "coat"),
        ({"candidates": 20}, False, "coat"),
        ({"one_round": True}, False, "coat"),
        ({"candidates": 20}, True, "info"),
    ],
)
def test_training_picks_only_when_it_is_asked_to(settings, labelled, strategy):
    recipe = Recipe(model_dir="-", mixture_or_task_name="-", **settings)
    assert recipe.for_rows([labelled]).rules.strategy == strategy


def test_a_run_of_the_first_defaults_goes_on_picking():
    recipe = Recipe(model_dir="-", mixture_or_task_name="-")
    assert recipe.under_first_defaults(recipe.settings()).for_rows([False]).rules.strategy == "coat"
