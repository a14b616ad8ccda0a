"""vLLM's HTTP server on loopback, with Kiln in processes that it spawns."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from checkpoints import expect_as_transformers, saved, tokens

import kiln

FLAGS = """--attention-backend KILN --host 127.0.0.1 --dtype float32 --enforce-eager
    --skip-tokenizer-init --max-model-len 256 --max-num-seqs 4 --max-num-batched-tokens 32
    --block-size 16 --kv-cache-memory-bytes 32M --return-tokens-as-token-ids"""


@contextmanager
def server(model, *flags, program=("-m", "vllm.entrypoints.cli.main"), **settings):
    """Gives its port. What it prints goes to a file named log, beside the model."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *program, "serve", model, "--port", str(port), *FLAGS.split()]
    with (model / "log").open("w") as log:
        child = subprocess.Popen(
            [*command, *flags],
            env=os.environ | settings,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 600
        while not is_listening(port):
            assert child.poll() is None, (model / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield port
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def complete(port, prompts):
    body = {"prompt": prompts, "temperature": 0, "max_tokens": 5, "logprobs": 0}
    body |= {"ignore_eos": True, "return_token_ids": True}
    connection = HTTPConnection("127.0.0.1", port, timeout=300)
    connection.request(
        "POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"}
    )
    answer = json.load(connection.getresponse())
    assert "choices" in answer, answer
    return [(x["token_ids"], x["logprobs"]["token_logprobs"]) for x in answer["choices"]]


@pytest.mark.essential
def test_two_tensor_parallel_ranks(tmp_path):
    model, prompts = saved("llama", tmp_path), [tokens(3), tokens(50)]
    with server(tmp_path, "--tensor-parallel-size", "2") as port:
        expect_as_transformers(model, prompts, complete(port, prompts))
    assert (tmp_path / "log").read_text().count("Kiln's kernels are loaded") == 2


def test_a_bundle_of_what_start_up_compiled(tmp_path):
    """With a bundle, a kernel that is missing is an error."""
    model, prompts = saved("gemma3_text", tmp_path), [tokens(3), tokens(50)]
    with server(tmp_path, KILN_CACHE_DIR=str(tmp_path / "cache")):
        pass
    command = Path(kiln.__file__).parent / "bin" / "kiln"
    flags = ["--target", "cpu", "--out", tmp_path / "bundle"]
    subprocess.run([command, "warm", tmp_path / "cache", *flags], check=True)
    with server(tmp_path, KILN_BUNDLE=str(tmp_path / "bundle")) as port:
        expect_as_transformers(model, prompts, complete(port, prompts))
    assert "loaded: 0 were compiled" in (tmp_path / "log").read_text()


def test_the_drop_in_modules_do_not_stop_it(tmp_path):
    model, prompts = saved("llama", tmp_path), [tokens(3)]
    (tmp_path / "main.py").write_text(
        "import kiln.compat\n"
        "kiln.compat.install()\n"
        "from vllm.entrypoints.cli.main import main\n"
        "from vllm.vllm_flash_attn import flash_attn_varlen_func\n"
        "assert flash_attn_varlen_func.__module__.startswith('kiln.')\n"
        "if __name__ == '__main__':\n"
        "    main()\n"
    )
    with server(tmp_path, program=[tmp_path / "main.py"]) as port:
        expect_as_transformers(model, prompts, complete(port, prompts))
