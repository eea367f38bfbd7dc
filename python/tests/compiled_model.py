"""A small Llama under torch.compile. test_aten.py runs this file under `kernvet emulate`."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=96,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
)
model = LlamaForCausalLM(config).cuda()
tokens = torch.randint(config.vocab_size, (2, 12), device="cuda")


def logits_and_gradients(forward):
    out = forward(tokens, labels=tokens, use_cache=False)
    return out.logits, torch.autograd.grad(out.loss, list(model.parameters()))


torch.testing.assert_close(logits_and_gradients(torch.compile(model)), logits_and_gradients(model))
