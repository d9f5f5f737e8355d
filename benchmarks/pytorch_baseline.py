"""The plain PyTorch code that ours is timed against: inference mode, all cores, float32 on a CPU, else bfloat16."""

import sys
import time
from collections.abc import Callable, Sequence

import torch
import transformers
from turns import timed

from coat_jax.models.family import Request
from coat_jax.selection.episode import Episode, StoredRow


class PyTorchBaseline:
    def __init__(self, name: str) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=sys.maxsize)
        dtype = torch.float32 if self.device == "cpu" else torch.bfloat16
        models = {
            attention: transformers.AutoModelForSeq2SeqLM.from_pretrained(
                name, attn_implementation=attention, dtype=dtype
            )
            for attention in ("sdpa", "eager")
        }
        self.attention = min(models, key=lambda attention: self._probe(models[attention].to(self.device).eval()))
        self.model = models[self.attention]

    @torch.inference_mode()
    def _probe(self, model: torch.nn.Module) -> float:
        """The seconds of a padded batch, warm, to choose the faster attention by."""
        batch = self.tokenizer(["word " * 700, "word " * 600], padding=True, return_tensors="pt").to(self.device)
        for _ in ("cold", "warm"):
            start = time.perf_counter()
            float(model.encoder(**batch).last_hidden_state.sum())
        return time.perf_counter() - start

    def describe(self) -> dict[str, object]:
        versions = {"torch": torch.__version__, "transformers": transformers.__version__}
        return {**versions, "device": self.device, "attention": self.attention, "threads": torch.get_num_threads()}

    @torch.inference_mode()
    def pick(self, episode: Episode) -> tuple[list[StoredRow], list[float]]:
        """CoAT's greedy pick with one padded batch a round, as the authors' code has it."""
        picks: list[StoredRow] = []
        scores: list[float] = []
        target = episode.sample.targets[0]
        labels_1T = self.tokenizer(target, return_tensors="pt").input_ids.to(self.device)
        for _ in range(episode.k):
            rivals = [candidate for candidate in episode.candidates if candidate not in picks]
            prompts = [episode.text([*picks, rival]) for rival in rivals]
            batch = self.tokenizer(prompts, padding=True, return_tensors="pt").to(self.device)
            labels_BT = labels_1T.repeat(len(rivals), 1)
            starts_BT = self.model.prepare_decoder_input_ids_from_labels(labels_BT)
            logits_BTV = self.model(**batch, decoder_input_ids=starts_BT, use_cache=False).logits.float()
            likelihood_B = logits_BTV.softmax(-1).gather(-1, labels_BT[..., None]).mean((1, 2))
            picks.append(rivals[int(likelihood_B.argmin())])
            scores.append(float(likelihood_B.min()))
        return picks, scores

    @torch.inference_mode()
    def answer(self, prompts: Sequence[str], batch_size: int, max_tokens: int) -> list[str]:
        """Greedy `generate` on length-sorted batches."""
        order = sorted(range(len(prompts)), key=lambda i: len(self.tokenizer(prompts[i]).input_ids))
        answers: dict[int, str] = {}
        for start in range(0, len(order), batch_size):
            some = order[start : start + batch_size]
            batch = self.tokenizer([prompts[i] for i in some], padding=True, return_tensors="pt").to(self.device)
            tokens_BT = self.model.generate(**batch, max_new_tokens=max_tokens, do_sample=False, num_beams=1)
            texts = self.tokenizer.batch_decode(tokens_BT, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            answers |= dict(zip(some, texts, strict=True))
        return [answers[i] for i in range(len(prompts))]


def pytorch_step(name: str, dtype: str, requests: Sequence[Request]) -> Callable[[], None]:
    def add_gradient(model: torch.nn.Module, request: Request) -> None:
        prompt_1L, target_1T = (torch.tensor(ids[None], dtype=torch.long) for ids in (request.prompt, *request.targets))
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(input_ids=prompt_1L, labels=target_1T, use_cache=False).loss
        (loss / len(requests)).backward()

    load = transformers.AutoModelForSeq2SeqLM.from_pretrained
    models = [load(name, attn_implementation=attention, dropout_rate=0.1).train() for attention in ("sdpa", "eager")]
    model = min(models, key=lambda one: min(timed(add_gradient, one, requests[0])[1] for _ in ("cold", "warm")))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0.0, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        for request in requests:
            add_gradient(model, request)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step
