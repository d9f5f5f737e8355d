"""Gets each prompt's answer, written or ranked, and keeps it in the evaluation's folder as it comes."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from coat_jax.evaluation.folder import EvaluationFolder, prompt_hash
from coat_jax.inference.answering import Answerer, CutAnswer
from coat_jax.inference.choice import Answering
from coat_jax.inference.ranking import Question, Ranker
from coat_jax.models.loading import Model
from coat_jax.progress import OnProgress
from coat_jax.settings import flattened, picked

logger = logging.getLogger(__name__)


def _key(question: Question) -> str:
    return prompt_hash(json.dumps([question.prompt, question.ranked]) if question.ranked else question.prompt)


class Answers:
    """Those that the same weights have given in the folder, and the rest once `complete` has run. Hold its lock."""

    def __init__(self, folder: EvaluationFolder, name: str, model: Model, answering: Answering) -> None:
        self._folder, self._model, self._answering = folder, model, answering
        dtype = model.family.for_inference(jax.default_backend(), answering.dtype).config.dtype
        self.weights, self.settings = model.identity(), {"dtype": dtype}
        self.settings |= picked(flattened(answering), ["max_target_tokens", "penalties"])
        defaults = {"max_target_tokens": Answering.max_target_tokens, "penalties": True}
        self._known = folder.answers(name, self.weights, self.settings, defaults)

    def _new_rows(self, wanted: Mapping[str, Question]) -> Iterator[dict[str, Any]]:
        if written := [key for key, question in wanted.items() if not question.ranked]:
            for index, answer in Answerer(self._model, self._answering).as_made(
                [wanted[key].prompt for key in written]
            ):
                yield {"prompt": written[index], "answer": answer, "cut": isinstance(answer, CutAnswer)}
        if ranked := [key for key, question in wanted.items() if question.ranked]:
            scores = Ranker(self._model, self._answering).scores([wanted[key] for key in ranked])
            for key, scores_R in zip(ranked, scores, strict=True):
                yield {"prompt": key, "answer": wanted[key].ranked[scores_R.argmax()], "scores": scores_R.tolist()}

    def complete(self, questions: Sequence[Question], report: OnProgress) -> None:
        distinct = {_key(question): question for question in questions}
        wanted = {key: question for key, question in distinct.items() if key not in self._known}
        if before := len(distinct) - len(wanted):
            logger.info("%d of %d prompts are answered already.", before, len(distinct))
        report(before, len(distinct), "")
        for done, row in enumerate(self._new_rows(wanted), before + 1):
            self._folder.add_answer(row)
            self._known[row["prompt"]] = row
            report(done, len(distinct), "")

    def text(self, question: Question) -> str:
        """An answer from before cuts were recorded counts as cut if its text fills the limit."""
        row = self._known[_key(question)]
        cut = row.get("cut")
        if cut is None:
            cut = len(self._model.tokenizer.encode_answer(row["answer"])) >= self._answering.max_target_tokens
        return CutAnswer(row["answer"]) if cut else str(row["answer"])

    def scores(self, question: Question) -> np.ndarray:
        return np.array(self._known[_key(question)]["scores"])
