"""The tests of TensorRT-LLM's fmha_v2, as command lines of its fmha.exe."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, product

from grids.grid import Case

HEAD_DIMS = 32, 40, 64, 72, 80, 96, 104, 128, 160, 192, 256
TYPES = "-fp16", "-fp16-fp32", "-bf16"

PAGED, CONTIGUOUS = "-paged-kv", "-contiguous-q-kv"
SOFTCAP, SINKS = "-softcapping-scale-bmm1 30", "-use-attention-sinks"
VARIANTS = PAGED, f"{PAGED} -s-q 128", f"{PAGED} -s-q 63", CONTIGUOUS, SOFTCAP, SINKS

MASKS = {  # Each with the variants that run it.
    "": VARIANTS,
    "-causal-mask": VARIANTS,
    "-causal-mask -gqa 2": VARIANTS,
    "-causal-mask -multi-query-attention -sliding-window-size 54": VARIANTS,
    "-causal-mask -alibi": tuple(v for v in VARIANTS if v not in (SOFTCAP, SINKS)),
    "-custom-mask -gqa 2": (PAGED, CONTIGUOUS),
}


def main() -> Iterator[Case]:
    return _main(HEAD_DIMS, TYPES)


def e4m3() -> Iterator[Case]:
    return _main([size for size in HEAD_DIMS if size % 16 == 0], ["-e4m3"])


def _main(head_dims: Iterable[int], types: Iterable[str]) -> Iterator[Case]:
    for head_dim, dtype, mask in product(head_dims, types, MASKS):
        for variant in MASKS[mask]:
            if variant != SOFTCAP or head_dim == 128:
                loose = dtype == "-bf16" or (dtype, variant) == ("-fp16", SOFTCAP)
                epsilon = 0.2 if dtype == "-e4m3" else 0.03 if loose else 0.02
                sizes = f"-d {head_dim} -h 16 -b 8 -s 1024 -min-s 128"
                yield _case(sizes, dtype, variant, mask, f"-epsilon {epsilon}")


def context_mla() -> Iterator[Case]:
    options = "-causal-mask", "-causal-mask -save-softmax", "-save-softmax"
    for length, option in product((1024, 4096), options):
        sizes = f"-d 192 -dv 128 -h 8 -b 8 -s {length} -min-s 1024"
        epsilon = "-epsilon 0.03" if length == 4096 else ""
        yield _case(sizes, "-bf16 -separate-q-k-v", option, epsilon)


def context_mla_e4m3() -> Iterator[Case]:
    options = (
        "-causal-mask",
        "-causal-mask -save-softmax",
        "-save-softmax",
        "-causal-mask -bf16-output",
    )
    for length, option in product((1024, 4096), options):
        yield _case(
            f"-d 192 -dv 128 -h 8 -b 8 -s {length} -min-s 1024 -e4m3 -separate-q-k-v", option
        )


def generation_mla() -> Iterator[Case]:
    types = "-bf16", "-e4m3", "-e4m3 -bf16-output"
    for length, dtype, group in product((1024, 4096), types, (16, 32, 64, 128)):
        sizes = f"-d 576 -dv 512 -h 1 -b 8 -s {length} -min-s 1024 -s-q 128"
        epsilon = "-epsilon 0.03" if (length, dtype) == (4096, "-bf16") else ""
        yield _case(sizes, dtype, PAGED, f"-num-grouped-heads {group}", epsilon)


def sage() -> Iterator[Case]:
    for length, head_dim in product((1024, 4096), (80, 128)):
        sizes = f"-d {head_dim} -h 8 -b 16 -s {length} -min-s 1024"
        yield _case(sizes, "-bf16 -sage-block-q 64 -sage-block-k 32 -sage-block-v 32")


def save_softmax() -> Iterator[Case]:
    for length, mask in product((128, 256, 384, 512), ("", "-causal-mask")):
        yield _case(
            f"-d 64 -h 4 -b 1 -s {length} -min-s 1 -fp16", CONTIGUOUS, mask, "-save-softmax"
        )


def chunked() -> Iterator[Case]:
    layouts = "-b 4", f"-b 4 {PAGED}", f"-b 8 {PAGED} -s-q 256"
    for chunk, layout in product((128, 256, 512, 1024), layouts):
        sizes = "-d 128 -h 5 -s 8192 -min-s 4096"
        yield _case(sizes, layout, f"-fp16 -chunked-attention-size {chunk}")


def _case(*flags: str) -> Case:
    words = " ".join(flags).split()
    size = {flag: int(value) for flag, value in pairwise(words) if value.isdigit()}
    pairs = size["-b"] * size["-h"] * size.get("-s-q", size["-s"]) * size["-s"]
    return Case(" ".join(words), 2 * pairs * (size["-d"] + size.get("-dv", size["-d"])))
