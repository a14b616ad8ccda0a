"""SGLang's attention, on its pool of single tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from sglang.srt.environ import envs
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend, SharedReadEnds
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.runtime_context import get_memory, get_parallel, get_spec
from torch import Tensor

from kiln._attention.options import Options
from kiln._engines.faults import Faults
from kiln._engines.layer import warm
from kiln._engines.step import Step, store
from kiln.sglang import logger
from kiln.sglang._batches import copy_trees, in_window_pool, lengths_of
from kiln.sglang._layers import Described, Reach, describe_layers, refuse

_CACHE_DTYPES = "auto", "bf16", "bfloat16", "fp8_e4m3", "fp8_e5m2"

faults = Faults(
    logger,
    {
        "block_table": "req_to_token",
        "cache_batch_idx": "req_pool_indices",
        "cache_leftpad": "its row of req_to_token",
        "cu_seqlens_k": "extend_seq_lens",
        "cu_seqlens_q": "extend_seq_lens",
        "seqused_k": "seq_lens",
        "sequence": "request",
        "slot_mapping": "out_cache_loc",
        "tree_mask": "custom_mask",
    },
)


@dataclass
class Steps:
    """One batch, for each place where a layer's keys may be."""

    own: Step
    pooled: Step
    windows: dict[Reach | None, Step]
    window_slots: Tensor | None


class KilnBackend(AttentionBackend):
    needs_cpu_seq_lens = False
    forward_metadata: Steps

    def __init__(self, runner: Any) -> None:
        super().__init__()
        self.runner, self.runner_ids = runner, runner.runner_ids
        self.req_to_token_pool = runner.req_to_token_pool
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.device, self.kv_cache_dtype = torch.device(runner.device), runner.kv_cache_dtype
        self.layers = dict(describe_layers(runner))
        self.reaches = {x.reach for x in self.layers.values() if x.reach and x.is_in_window_pool}
        self.shares = not get_memory().disable_radix_cache
        self.trees = None
        if (get_spec().speculative_eagle_topk or 0) > 1:
            rows = len(self.req_to_token_pool.req_to_token)
            count = get_spec().speculative_num_draft_tokens
            self.trees = torch.ones(rows, count, count, dtype=torch.bool, device=self.device)
        self._refuse_the_unsupported()
        warm(self._kinds(), logger, device=self.device, page_sizes=[1], dtype=runner.dtype)

    def _refuse_the_unsupported(self) -> None:
        runner, parallel, has_trees = self.runner, get_parallel(), self.trees is not None
        pools = (self.kv_layers.layer(module.layer_id).key() for module in self.layers)
        refuse(
            {
                f"--kv-cache-dtype {runner.kv_cache_dtype_str}": runner.kv_cache_dtype_str
                not in _CACHE_DTYPES,
                "--enable-unified-memory": self.runner_ids.is_translating,
                "context parallelism": parallel.attn_cp_size > 1 or parallel.attn_dcp_size > 1,
                "prefill_aware_swa": getattr(runner, "prefill_aware_swa", False),
                "a pool that is not (slots, heads, head size)": any(x.dim() != 3 for x in pools),
                # A draft token's position is its depth, and Kiln would take its place in the tree.
                "--speculative-eagle-topk above 1 with windows or chunks": has_trees
                and any(x.reach for x in self.layers.values()),
                "--speculative-eagle-topk above 1 with SGLANG_ENABLE_METADATA_GLUE_GRAPH": has_trees
                and envs.SGLANG_ENABLE_METADATA_GLUE_GRAPH.get(),
            }
        )

    def _kinds(self) -> Iterator[dict[str, Any]]:
        for module, described in self.layers.items():
            if described.is_projected:
                yield from described.layer.kinds(shares=False, key_layouts=["packed"])
                continue
            kind = {
                "key_layouts": ["block_table"],
                "kv_dtype": self.kv_layers.layer(module.layer_id).key().dtype,
                "cache_batch_idx": not described.is_in_window_pool,
                "sinks": described.has_sinks,
                "qv": described.is_latent,
            }
            for has_tree in {False, self.trees is not None}:
                yield from described.layer.kinds(shares=self.shares, tree_mask=has_tree, **kind)

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        """A graph reads SGLang's own buffers, and `trees`."""

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def shared_read_ends(self, forward_mode: object) -> SharedReadEnds:
        """Every layer reads req_to_token itself."""
        return SharedReadEnds.POST_REPLAY

    def init_forward_metadata_out_graph(
        self, forward_batch: ForwardBatch, in_capture: bool = False
    ) -> None:
        faults.begin_step(self.device)
        mode = forward_batch.forward_mode
        refuse(
            {"full CUDA graphs for prefill": in_capture and mode.is_extend_without_speculative()}
        )
        if self.trees is not None and mode.is_target_verify():
            copy_trees(forward_batch, self.trees)

    def init_forward_metadata_in_graph(self, forward_batch: ForwardBatch) -> None:
        if forward_batch.forward_mode.is_idle():
            return
        (queries, keys), rows = lengths_of(forward_batch), forward_batch.req_pool_indices
        table = self.req_to_token_pool.req_to_token
        pooled = Options(block_table=table, cache_batch_idx=rows, seqused_k=keys)
        if self.trees is not None and forward_batch.forward_mode.is_target_verify():
            pooled["tree_mask"] = self.trees[: len(rows)]

        def step(batch: Options, shares: bool = False) -> Step:
            return Step(faults, queries | batch, shares=shares)

        self.forward_metadata = Steps(
            step(Options(cu_seqlens_k=queries["cu_seqlens_q"])),
            step(pooled, self.shares),
            {x: step(in_window_pool(queries, keys, rows, x, self.runner)) for x in self.reaches},
            self.runner_ids.ids_in(IdSpaceKind.SLIDING_WINDOW, forward_batch.out_cache_loc)
            if self.reaches
            else None,
        )

    def forward_extend(
        self,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: RadixAttention,
        forward_batch: ForwardBatch,
        save_kv_cache: bool = True,
        sinks: Tensor | None = None,
        **others: object,
    ) -> Tensor:
        if others or forward_batch.mha_return_lse:
            asked = {name: x is not None and x is not False for name, x in others.items()}
            refuse(asked | {"mha_return_lse": forward_batch.mha_return_lse})
        described, steps = self.layers[layer], self.forward_metadata
        q = q.reshape(-1, layer.tp_q_head_num, layer.qk_head_dim)
        out = q.new_empty(len(q), layer.tp_q_head_num, layer.v_head_dim)
        if described.is_projected:
            assert k is not None
            assert v is not None
            steps.own.attend(described.layer, q, k, v, out, sinks=sinks)
            return out.flatten(1)

        step, slots = steps.pooled, forward_batch.out_cache_loc
        if described.is_in_window_pool:
            step, slots = steps.windows[described.reach], steps.window_slots
        pools, more = self._pools_of(layer, described)
        if save_kv_cache and k is not None and v is not None:
            if described.is_latent:
                v, k = k[..., : layer.v_head_dim], k[..., layer.v_head_dim :]
            store(faults, k, v, pools, slots, **more)
        if described.is_latent:
            more["qv"], q = q[..., : layer.v_head_dim], q[..., layer.v_head_dim :]
        step.attend(described.layer, q, *pools, out, **more | Options(sinks=sinks))
        return out.flatten(1)

    forward_decode = forward_extend

    def _pools_of(
        self, layer: RadixAttention, described: Described
    ) -> tuple[tuple[Tensor, Tensor], Options]:
        """The keys and the values in pages of one token, and their descales."""
        pool = self.kv_layers.read(layer.layer_id)
        keys = pool.key()[:, None]
        if described.is_latent:  # The model also writes there by itself, with no scale.
            return (keys[..., layer.v_head_dim :], keys[..., : layer.v_head_dim]), {}
        descales = Options(k_descale=layer.k_scale, v_descale=layer.v_scale)
        return (keys, pool.value()[:, None]), descales if keys.itemsize == 1 else {}
