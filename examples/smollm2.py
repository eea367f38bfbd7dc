"""Runs SmolLM2 on kernvet's CPU kernels, and reports tokens a second beside stock PyTorch.

Needs torch and transformers. The model comes from the Hugging Face hub, or from a folder.
"""

import argparse
import copy
import statistics
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

import kernvet.torch as kernels


def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    # With no padding there is no mask. A static cache is then longer than the prompt.
    causal = attention_mask is None and query.shape[2] > 1
    out = kernels.attention(
        query, key, value, mask=attention_mask, scale=scaling, causal=causal, align="top_left"
    )
    return out.transpose(1, 2), None


AttentionInterface.register("kernvet", attention)
AttentionMaskInterface.register("kernvet", sdpa_mask)


def gated_mlp(mlp: LlamaMLP, x: Tensor) -> Any:
    return mlp.down_proj(kernels.swiglu(mlp.gate_proj(x), mlp.up_proj(x)))


def with_kernvet(stock: Any, everywhere: bool) -> Any:
    model = copy.deepcopy(stock)
    model.set_attn_implementation("kernvet")
    for module in model.modules() if everywhere else ():
        if isinstance(module, nn.Linear):
            module.forward = partial(kernels.linear, weight=module.weight, bias=module.bias)
        elif isinstance(module, LlamaRMSNorm):
            eps = module.variance_epsilon
            module.forward = partial(kernels.rmsnorm, gamma=module.weight, eps=eps)
        elif isinstance(module, LlamaMLP):
            module.forward = partial(gated_mlp, module)
    return model


@torch.inference_mode()  # type: ignore[untyped-decorator]
def generate(model: Any, prompt: Tensor, count: int) -> tuple[list[int], float, float]:
    """Greedy tokens, and tokens a second in the prompt and after it."""
    marks, tokens, cache, step = [time.perf_counter()], [], None, prompt
    for _ in range(count + 1):
        result = model(step, cache=cache, logits_to_keep=1)
        cache, step = result.cache, result.logits.argmax(-1)
        tokens.append(int(step))
        marks.append(time.perf_counter())
    return tokens, prompt.shape[1] / (marks[1] - marks[0]), count / (marks[-1] - marks[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    stock = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    question = "Floating-point sums depend on their order. " * 24 + "Explain why."
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
    )["input_ids"]
    models = {
        "stock PyTorch": stock,
        "kernvet's attention": with_kernvet(stock, everywhere=False),
        "also linear, rmsnorm, swiglu": with_kernvet(stock, everywhere=True),
    }
    rounds = [
        {name: generate(model, prompt, arguments.tokens) for name, model in models.items()}
        for _ in range(arguments.rounds)
    ]
    expected = rounds[0]["stock PyTorch"][0]
    print(f"tokens a second, for a prompt of {prompt.shape[1]} and then {arguments.tokens} more")
    for name in models:
        answers, prefill, decode = zip(*(each[name] for each in rounds), strict=True)
        print(
            f"{name:30} prefill {statistics.median(prefill):6.0f}   "
            f"decode {statistics.median(decode):5.1f}   "
            f"{'the same text' if answers[0] == expected else 'another text'}"
        )
    print(tokenizer.decode(answers[0]))


if __name__ == "__main__":
    main()
