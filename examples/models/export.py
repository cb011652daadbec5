"""Export the example models: tiny random-weight models, written by the real exporters.

    python export.py 2025    # optimum-onnx 0.1.0, transformers 4.57.6, torch 2.13.0, onnxscript
    python export.py 2024    # optimum 1.23.3, transformers 4.46.3, onnx 1.17, onnxruntime 1.20

Every parameter is random, biases and norm gains too: zeros and ones would hide a wrong fold.
Of the files that T5 and Whisper come in, only some are kept here.
"""

import functools
import shutil
import sys
import tempfile
from pathlib import Path

import torch
import transformers as T

VOCAB = 64
TOKENS = {"vocab_size": VOCAB, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 160}
BASE = dict(**TOKENS, **SIZE, intermediate_size=32)
GPT = dict(**TOKENS, n_embd=16, n_head=2, n_layer=2, n_positions=256)
DISTIL = {
    "vocab_size": VOCAB,
    "dim": 16,
    "hidden_dim": 32,
    "n_layers": 2,
    "n_heads": 2,
    "max_position_embeddings": 160,
}
SEQ2SEQ = dict(
    **TOKENS,
    d_model=16,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=2,
    decoder_attention_heads=2,
    encoder_ffn_dim=32,
    decoder_ffn_dim=32,
    decoder_start_token_id=1,
)
PAST, CLASSIFY = "text-generation-with-past", "text-classification"


def build(cls, **config):
    torch.manual_seed(0)
    model = cls(cls.config_class(**config)).eval()
    with torch.no_grad():
        for name, p in model.named_parameters():
            is_gain = p.ndim == 1 and name.endswith("weight")
            p.copy_(1 + 0.1 * torch.randn_like(p) if is_gain else 0.2 * torch.randn_like(p))
    return model


def optimum(out, name, model, task, **options):
    from optimum.exporters.onnx import main_export

    with tempfile.TemporaryDirectory() as tmp:
        model.save_pretrained(f"{tmp}/src")
        main_export(f"{tmp}/src", f"{tmp}/onnx", task=task, do_validation=False, **options)
        for path in Path(tmp, "onnx").glob("*.onnx"):
            part = path.stem.replace("_model", "").replace("_", "-")
            shutil.copy(path, out / (f"{name}.onnx" if part == "model" else f"{name}-{part}.onnx"))


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        model.config.use_cache = False

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def dynamo(out, name, model, opset):
    axes = {0: "batch_size", 1: "sequence_length"}
    sample = torch.randint(3, 60, (2, 6)), torch.ones(2, 6, dtype=torch.int64)
    torch.onnx.export(
        Logits(model).eval(),
        sample,
        out / f"{name}.onnx",
        dynamo=True,
        opset_version=opset,
        dynamic_shapes=(axes, axes),
        input_names=["input_ids", "attention_mask"],
        output_names=["logits"],
    )
    drop_source_paths(out / f"{name}.onnx")


def drop_source_paths(path):
    import onnx

    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        del node.metadata_props[:]
    path.write_bytes(model.SerializeToString())


def int8(out, name):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(out / f"{name}.onnx", out / f"{name}-int8.onnx")


def use_torchscript_exporter():
    """optimum 1.23 expects the exporter, and two helpers, that torch has since moved."""
    from torch.onnx import symbolic_opset14 as public
    from torch.onnx._internal.torchscript_exporter import symbolic_opset14 as moved

    for name in (
        "_attention_scale",
        "_causal_attention_mask",
        "_onnx_symbolic",
        "_type_utils",
        "jit_utils",
        "symbolic_helper",
    ):
        if hasattr(moved, name):
            setattr(public, name, getattr(moved, name))
    torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)


def static(out, name, model, batch, length):
    """Traced without dynamic axes, so that both sizes are baked in."""
    sample = torch.randint(3, 60, (batch, length)), torch.ones(batch, length, dtype=torch.int64)
    names = {"input_names": ["input_ids", "attention_mask"], "output_names": ["logits"]}
    path = out / f"{name}-static-{batch}x{length}.onnx"
    torch.onnx.export(Logits(model).eval(), sample, path, dynamo=False, opset_version=17, **names)


def export(out, year):
    gpt2 = build(T.GPT2LMHeadModel, **GPT)
    bert = build(T.BertForSequenceClassification, **BASE)
    llama = build(T.LlamaForCausalLM, **BASE, num_key_value_heads=1)
    if year == "2024":
        use_torchscript_exporter()
        optimum(out, "gpt2-2024", gpt2, PAST, opset=14, optimize="O1")
        optimum(out, "bert-2024-O3", bert, CLASSIFY, optimize="O3")
        optimum(out, "llama-2024", llama, PAST)
        return
    optimum(out, "gpt2", gpt2, PAST)
    optimum(out, "gpt2-O2", gpt2, PAST, optimize="O2")
    optimum(out, "bert", bert, CLASSIFY)
    optimum(out, "bert-O2", bert, CLASSIFY, optimize="O2")
    int8(out, "bert")
    optimum(out, "distilbert-mlm", build(T.DistilBertForMaskedLM, **DISTIL), "fill-mask")
    optimum(out, "distilbert-qa", build(T.DistilBertForQuestionAnswering, **DISTIL), "question-answering")
    optimum(out, "roberta", build(T.RobertaForSequenceClassification, **BASE), CLASSIFY)
    relative = {
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 16,
        "pooler_hidden_size": 16,
    }
    optimum(out, "deberta", build(T.DebertaV2ForSequenceClassification, **BASE, **relative), CLASSIFY)
    optimum(out, "llama", llama, PAST)
    optimum(out, "opt", build(T.OPTForCausalLM, **TOKENS, **SIZE, ffn_dim=32, word_embed_proj_dim=16), PAST)
    optimum(out, "bloom", build(T.BloomForCausalLM, **TOKENS, hidden_size=16, n_layer=2, n_head=2), PAST)
    t5 = {
        "vocab_size": VOCAB,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    }
    optimum(out, "t5", build(T.T5ForConditionalGeneration, **t5), "text2text-generation-with-past")
    whisper = build(T.WhisperForConditionalGeneration, **SEQ2SEQ, begin_suppress_tokens=None)
    optimum(out, "whisper", whisper, "automatic-speech-recognition-with-past")
    vit = build(T.ViTForImageClassification, **SIZE, intermediate_size=32, image_size=16, patch_size=8)
    optimum(out, "vit", vit, "image-classification")
    resnet = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1], "layer_type": "basic"}
    optimum(out, "resnet", build(T.ResNetForImageClassification, **resnet), "image-classification")
    masked_lm = build(T.BertForMaskedLM, **BASE)
    for batch, length in ((1, 8), (3, 8), (1, 12)):  # 8 is also the head size
        static(out, "bert", masked_lm, batch, length)
    dynamo(out, "gpt2-dynamo", gpt2, 18)
    dynamo(out, "llama-dynamo-opset23", llama, 23)


if __name__ == "__main__":
    export(Path(__file__).parent, sys.argv[1])
