"""One long sequence on several ranks: torchrun --standalone --nproc-per-node 2 examples/ring.py"""

import os

import torch
import torch.distributed as dist

import kiln
from kiln.distributed import gather, ring_attention, shard


def main() -> None:
    if not dist.is_torchelastic_launched():
        raise SystemExit(__doc__)
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")

    torch.manual_seed(0)  # A real program would load only its own share.
    whole = torch.randn(3, 1, 2048, 4, 64).to("cuda" if has_gpus else "cpu", torch.bfloat16)
    q, k, v = (shard(x).requires_grad_() for x in whole)
    out = ring_attention(q, k, v, causal=True)
    out.sum().backward()

    difference = (gather(out) - kiln.attention(*whole, causal=True)).abs().max()
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks differ from one by at most {difference:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
