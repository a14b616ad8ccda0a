"""Replaces what cannot run here, or would take long. None of it is attention."""

from importlib import import_module

import vllm
from triton import language
from triton.runtime import interpreter
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.models import registry
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu.sample import logprob, sampler

# vLLM would start a process to look at each kind of model.
registry._run_in_subprocess = lambda function: function()
# Triton's interpreter cannot run this kernel.
topk_topp_sampler.HAS_TRITON = False
# It takes seconds for these two on a real vocabulary. Every request here is greedy.
sampler.gumbel_sample = lambda logits, *others, **options: logits.argmax(-1)
logprob.compute_token_logprobs = lambda logits, ids: (
    logits.float().log_softmax(-1).gather(1, ids.long())
)
# That mode would replace PyTorch's own operators with Triton's, for the rest of the process.
is_oldest = vllm.__version__.startswith("0.26.")
mode = import_module(
    f"vllm.model_executor.{'layers' if is_oldest else 'determinism'}.batch_invariant"
)
mode.enable_batch_invariant_mode = lambda: None
if not is_oldest:
    import_module("vllm_on_cpu.experts")
# Each layer makes one of vLLM's back ends for MLA's prompts, which Kiln never calls.
mla_attention.get_mla_prefill_backend = lambda config: lambda **sizes: None


def narrow_flags(handle):
    """The interpreter makes some of the drafter's flags 32 bits wide, and then refuses them."""
    if handle.dtype == language.int1:
        handle.data = handle.data.astype(bool)


interpreter.TensorHandle.__post_init__ = narrow_flags
