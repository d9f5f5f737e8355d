from coat_jax.models.loading import open_model
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source


def test_a_callback_gets_the_work_done_all_the_work_and_a_note(tiny_dir, qa_file, tmp_path):
    construction, seen = Construction(open_source(qa_file), open_model(tiny_dir), Rules(strategy="info"), limit=3), []
    construction.write(tmp_path / "prompts.jsonl", lambda *report: seen.append(report))
    assert seen[-1] == (3, 3, "")
