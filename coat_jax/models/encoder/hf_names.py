"""Translates an encoder's config and tensors between Hugging Face's spelling and ours."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.cloze import is_classifier
from coat_jax.models.encoder.modern_network import ModernBertConfig
from coat_jax.models.encoder.network import EncoderConfig, RobertaConfig
from coat_jax.models.hf_files import check_sizes, read_config, unsupported
from coat_jax.models.tensors import Place, Places, Tensors, params_of, without_copies
from coat_jax.storage.formats import Json

_SIZES = ("hidden_size", "intermediate_size", "max_position_embeddings", "num_hidden_layers", "vocab_size")
_FIXED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
_FIXED_IN_MODERNBERT = {
    **dict.fromkeys(["hidden_activation", "classifier_activation"], "gelu"),
    **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], False),
    "decoder_bias": True,
}
# These models have them, whatever their configs say.
_BUILT_INTO_DISTILBERT = {"type_vocab_size": 0, "layer_norm_eps": 1e-12}
_BUILT_INTO_MPNET = {"type_vocab_size": 0, "classifier_dropout": None, "pad_token_id": 1}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
# The fields of the config, by a part of the names of the tensors that they shape.
_SHAPING = {
    "position_embeddings": "max_position_embeddings hidden_size",
    "token_type_embeddings": "type_vocab_size hidden_size",
    ".layer": "num_hidden_layers hidden_size intermediate_size",
    "": "vocab_size hidden_size",
}
_LEAVES = {"kernel": "weight", "scale": "weight", "embedding": "weight", "bias": "bias"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spelling:
    """`scopes`, `in_layer` and `fields` map our names to Transformers'.

    `architecture` starts the names of its classes. In a layer's names, `{i}` is that layer's number. `tied` has the
    tensor that each copy must equal, and `unused` the starts of the names that no head of ours reads.
    """

    title: str
    architecture: str
    scopes: Mapping[str, str]
    in_layer: Mapping[str, str]
    tied: Mapping[str, str]
    unused: tuple[str, ...] = ()
    fields: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def field(self, ours: str) -> str:
        return self.fields.get(ours, ours)


def _embeddings(body: str) -> dict[str, str]:
    return {
        "encoder/words": f"{body}.embeddings.word_embeddings",
        "encoder/positions": f"{body}.embeddings.position_embeddings",
        "encoder/types": f"{body}.embeddings.token_type_embeddings",
        "encoder/embedding_norm": f"{body}.embeddings.LayerNorm",
    }


def _under(layer: str, **parts: str) -> dict[str, str]:
    return {ours: f"{layer}.{theirs}" for ours, theirs in parts.items()}


def _bert_layer(body: str) -> dict[str, str]:
    return _under(
        body + ".encoder.layer.{i}",
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        attention_out="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        mlp_in="intermediate.dense",
        mlp_out="output.dense",
        mlp_norm="output.LayerNorm",
    )


_ROBERTA = Spelling(
    title="RoBERTa",
    architecture="Roberta",
    scopes={
        **_embeddings("roberta"),
        "word_head": "lm_head",
        "word_head/dense": "lm_head.dense",
        "word_head/norm": "lm_head.layer_norm",
        "class_head/dense": "classifier.dense",
        "class_head/out_proj": "classifier.out_proj",
    },
    in_layer=_bert_layer("roberta"),
    tied={
        "lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    },
    unused=("roberta.pooler.", "roberta.embeddings.position_ids", "roberta.embeddings.token_type_ids"),
)
_BERT = Spelling(
    title="BERT",
    architecture="Bert",
    scopes={
        **_embeddings("bert"),
        "word_head": "cls.predictions",
        "word_head/dense": "cls.predictions.transform.dense",
        "word_head/norm": "cls.predictions.transform.LayerNorm",
        "class_head/dense": "bert.pooler.dense",
        "class_head/out_proj": "classifier",
    },
    in_layer=_bert_layer("bert"),
    tied={
        "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
    unused=("bert.pooler.", "bert.embeddings.position_ids", "bert.embeddings.token_type_ids", "cls.seq_relationship."),
)
_DISTILBERT = Spelling(
    title="DistilBERT",
    architecture="DistilBert",
    scopes={
        **_embeddings("distilbert"),
        "word_head": "vocab_projector",
        "word_head/dense": "vocab_transform",
        "word_head/norm": "vocab_layer_norm",
        "class_head/dense": "pre_classifier",
        "class_head/out_proj": "classifier",
    },
    in_layer=_under(
        "distilbert.transformer.layer.{i}",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        mlp_in="ffn.lin1",
        mlp_out="ffn.lin2",
        mlp_norm="output_layer_norm",
    ),
    tied={"vocab_projector.weight": "distilbert.embeddings.word_embeddings.weight"},
    unused=("distilbert.embeddings.position_ids",),
    fields={
        "hidden_size": "dim",
        "intermediate_size": "hidden_dim",
        "num_attention_heads": "n_heads",
        "num_hidden_layers": "n_layers",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
)
# Only as a sentence embedder, so without heads.
_MPNET = Spelling(
    title="MPNet",
    architecture="MPNet",
    scopes={**_embeddings("mpnet"), "encoder/offsets": "mpnet.encoder.relative_attention_bias"},
    in_layer=_bert_layer("mpnet")
    | _under(
        "mpnet.encoder.layer.{i}.attention",
        query="attn.q",
        key="attn.k",
        value="attn.v",
        attention_out="attn.o",
        attention_norm="LayerNorm",
    ),
    tied={},
    unused=("mpnet.embeddings.position_ids",),
)
_MODERNBERT = Spelling(
    title="ModernBERT",
    architecture="ModernBert",
    scopes={
        "encoder/words": "model.embeddings.tok_embeddings",
        "encoder/embedding_norm": "model.embeddings.norm",
        "encoder/last_layer/next_norm": "model.final_norm",
        "word_head": "decoder",
        "word_head/dense": "head.dense",
        "word_head/norm": "head.norm",
        "class_head/dense": "head.dense",
        "class_head/norm": "head.norm",
        "class_head/out_proj": "classifier",
    },
    in_layer={
        **_under("model.layers.{i}", attention_in="attn.Wqkv", attention_out="attn.Wo"),
        **_under("model.layers.{i}", mlp_norm="mlp_norm", mlp_in="mlp.Wi", mlp_out="mlp.Wo"),
        "next_norm": "model.layers.{next}.attn_norm",
    },
    tied={"decoder.weight": "model.embeddings.tok_embeddings.weight"},
)

# By `model_type`.
SPELLINGS = {
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, architecture="XLMRoberta"),
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "mpnet": _MPNET,
    "modernbert": _MODERNBERT,
}


def _checked(raw: Mapping[str, Any], source: str, fixed: Mapping[str, Any]) -> Any:
    theirs, field = read_config(raw, source), SPELLINGS[raw["model_type"]].field
    for name, supported in fixed.items():
        if (value := getattr(theirs, field(name), supported)) != supported:
            raise unsupported(source, field(name), value, repr(supported))
    if not theirs.tie_word_embeddings and not is_classifier(raw):
        raise unsupported(source, "tie_word_embeddings", False, "true")
    check_sizes(theirs, tuple(map(field, (*_SIZES, "num_attention_heads"))), source)
    if theirs.hidden_size % theirs.num_attention_heads:
        instead = f"a divisor of {field('hidden_size')}"
        raise unsupported(source, field("num_attention_heads"), theirs.num_attention_heads, instead)
    if theirs.pad_token_id is None:
        raise unsupported(source, "pad_token_id", None, "the id of the tokenizer's pad_token")
    return theirs


def _values(kind: type[EncoderConfig], theirs: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(kind) if field.name not in (*kind.how_to_run, *given)]
    return {**{name: getattr(theirs, SPELLINGS[theirs.model_type].field(name)) for name in names}, **given}


def roberta_config(raw: Mapping[str, Any], source: str) -> RobertaConfig:
    theirs = _checked(raw, source, _FIXED)
    if theirs.model_type == "distilbert":
        return RobertaConfig(**_values(RobertaConfig, theirs, _BUILT_INTO_DISTILBERT))
    if theirs.model_type == "mpnet":
        return RobertaConfig(**_values(RobertaConfig, theirs, _BUILT_INTO_MPNET))
    check_sizes(theirs, ("type_vocab_size",), source)
    if theirs.classifier_dropout == theirs.hidden_dropout_prob:
        theirs.classifier_dropout = None
    return RobertaConfig(**_values(RobertaConfig, theirs, {}))


def modernbert_config(raw: Mapping[str, Any], source: str) -> ModernBertConfig:
    theirs = _checked(raw, source, _FIXED_IN_MODERNBERT)
    ropes, kinds = theirs.rope_parameters, theirs.layer_types
    if any(rope["rope_type"] != "default" for rope in ropes.values()):
        raise unsupported(source, "rope_parameters", ropes, "of the rope_type default")
    period = [*kinds, _GLOBAL].index(_GLOBAL, 1)
    if kinds != [_LOCAL if i % period else _GLOBAL for i in range(theirs.num_hidden_layers)]:
        raise unsupported(source, "layer_types", kinds, f"{_GLOBAL} in the first layer and at even intervals")
    derived = {
        "global_attn_every_n_layers": period,
        "global_rope_theta": ropes[_GLOBAL]["rope_theta"],
        "local_rope_theta": ropes[_LOCAL]["rope_theta"],
    }
    return ModernBertConfig(**_values(ModernBertConfig, theirs, derived))


def to_hugging_face(config: EncoderConfig, head: str) -> Json:
    """`head` ends the name of Transformers' class: "MaskedLM" or "SequenceClassification"."""
    spelling = SPELLINGS[config.model_type]
    ours = config.architecture() | ({"hidden_act": "gelu"} if isinstance(config, RobertaConfig) else {})
    built_in = _BUILT_INTO_DISTILBERT if config.model_type == "distilbert" else {}
    raw = {spelling.field(name): value for name, value in ours.items() if name not in built_in}
    return {"architectures": [f"{spelling.architecture}For{head}"], **raw, "dtype": "float32"}


def their_name(config: EncoderConfig, path: str, layer: int | None = None) -> str:
    """PyTorch's name for a parameter. `layer` indexes a stacked one: every layer but the last is in the stack."""
    spelling, (scope, _, leaf) = SPELLINGS[config.model_type], path.rpartition("/")
    number = config.num_hidden_layers - 1 if layer is None else layer
    module = spelling.scopes.get(scope) or spelling.in_layer[scope.rpartition("/")[2]].format(i=number, next=number + 1)
    return f"{module}.{_LEAVES[leaf]}"


def places(config: EncoderConfig, tree: Params) -> Places:
    return {
        their_name(config, path, layer): Place(path, layer, transposed=path.endswith("kernel"))
        for path, leaf in traverse_util.flatten_dict(tree, sep="/").items()
        for layer in (range(len(leaf)) if path.startswith("encoder/layers/") else [None])
    }


def of_the_encoder(config: EncoderConfig, tensors: Tensors) -> Tensors:
    """A BERT's or RoBERTa's without any head, under the names that its masked language model has for them."""
    body = SPELLINGS[config.model_type].scopes["encoder/words"].partition(".")[0]
    found = {name: re.fullmatch(rf"(?:{body}\.)?((?:embeddings|encoder)\..*)", name) for name in tensors}
    return {f"{body}.{match[1]}": tensors[name] for name, match in found.items() if match}


def params_from_hugging_face(config: EncoderConfig, shapes: Params, tensors: Tensors, source: str) -> Params:
    spelling, wanted = SPELLINGS[config.model_type], places(config, shapes)
    used = {name: tensor for name, tensor in tensors.items() if name in wanted or not name.startswith(spelling.unused)}
    tensors = without_copies(used, spelling.tied, source, spelling.title)
    if "word_head" in shapes and (head := their_name(config, "word_head/dense/kernel")) not in tensors:
        raise CoatError(f"{source} lacks {head}. PET needs a masked language model, head included.")
    shaping = {part: " ".join(map(spelling.field, fields.split())) for part, fields in _SHAPING.items()}
    return params_of(wanted, shapes, tensors, source, spelling.title, shaping)
