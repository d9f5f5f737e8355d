"""What Transformers calls the parts of each kind of encoder."""

import dataclasses
from collections.abc import Mapping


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
