"""Records one layer of a Llama-family model as a case file, forward and backward, on real text.

pip install torch transformers safetensors
python examples/llama_layer.py layer.safetensors
./run verify layer.safetensors                      # judges PyTorch
./run run layer.safetensors -o ours.safetensors     # the same inputs through the CPU kernels
./run verify ours.safetensors
"""

import argparse
import json
import sys
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, "
    "must be in want of a wife. However little known the feelings or views of such a man may be on "
    "his first entering a neighbourhood, this truth is so well fixed in the minds of the "
    "surrounding families, that he is considered as the rightful property of some one or other of "
    "their daughters."
)  # Jane Austen, Pride and Prejudice


def load(name: str) -> tuple[Any, torch.Tensor]:
    """The model and the text's tokens."""
    try:
        tokens = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
        return AutoModelForCausalLM.from_pretrained(name), tokens
    except OSError as error:
        print(f"Cannot load {name}, so the weights are RANDOM: {error}", file=sys.stderr)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        num_hidden_layers=12,
    )
    return LlamaForCausalLM(config), torch.tensor([list(TEXT.encode())[:96]])


def parameters_of(layer: Any) -> dict[str, list[torch.Tensor]]:
    """By kernvet's names. Those that share a name are stacked: w1 is gate, then up."""
    attention, mlp = layer.self_attn, layer.mlp
    named = {
        "ln1_gamma": [layer.input_layernorm.weight],
        "ln2_gamma": [layer.post_attention_layernorm.weight],
    }
    for suffix, linears in {
        "q": [attention.q_proj],
        "k": [attention.k_proj],
        "v": [attention.v_proj],
        "o": [attention.o_proj],
        "1": [mlp.gate_proj, mlp.up_proj],
        "2": [mlp.down_proj],
    }.items():
        named["w" + suffix] = [linear.weight for linear in linears]
        if linears[0].bias is not None:
            named["b" + suffix] = [linear.bias for linear in linears]
    return named


def record(model: Any, tokens: torch.Tensor, index: int) -> dict[str, torch.Tensor]:
    """Runs the language-model loss, and keeps what enters and leaves one layer."""
    layer = model.model.layers[index]
    tensors = {}

    def keep(_module: Any, args: Any, kwargs: Any, result: Any) -> None:
        tensors["input"] = args[0] if args else kwargs["hidden_states"]
        tensors["out"] = result[0] if isinstance(result, tuple) else result
        tensors["input"].retain_grad()
        tensors["out"].retain_grad()
        # Transformers repeats each table's [T, D/2] along the channels.
        for name, table in zip(
            ("rope_cos", "rope_sin"), kwargs["position_embeddings"], strict=True
        ):
            tensors[name] = table[0, :, : table.shape[-1] // 2]

    layer.register_forward_hook(keep, with_kwargs=True)
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    tensors |= {"d_input": tensors["input"].grad, "d_out": tensors["out"].grad}
    for name, parts in parameters_of(layer).items():
        tensors[name] = torch.cat(parts)
        tensors["d_" + name] = torch.cat([part.grad for part in parts])
    return {name: tensor.detach().contiguous() for name, tensor in tensors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=5)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()

    model, tokens = load(arguments.model)
    if not 0 <= arguments.layer < len(model.model.layers):
        parser.error(f"--layer is {arguments.layer}; the model has {len(model.model.layers)}")
    tensors = record(model.to(getattr(torch, arguments.dtype)).eval(), tokens, arguments.layer)
    options = {
        "num_heads": model.config.num_attention_heads,
        "num_kv_heads": model.config.num_key_value_heads,
        "eps": model.config.rms_norm_eps,
    }
    metadata = {"kernvet": "1", "op": "layer", "options": json.dumps(options)}
    save_file(tensors, arguments.output, metadata)
    print(f"wrote {arguments.output}: layer {arguments.layer}, {tokens.shape[1]} tokens")


if __name__ == "__main__":
    main()
