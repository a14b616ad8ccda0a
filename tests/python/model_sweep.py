"""Runs a tiny model of every type in transformers with Kiln, and with eager attention.

    python tests/python/model_sweep.py RESULTS.jsonl [MODEL_TYPE ...]

Each result is added to the file. A type that the file has already is run again only if it is named.
The exit status is 1 if any type is wrong or crashes.
"""

import argparse
import gc
import json
import logging
import os
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import AttentionInterface

import kiln.transformers
from model_cases import CASES, documents_kept_apart, one_by_one
from tiny_models import MODEL_TYPES, tiny_model

TOLERANCE = 1e-3  # Of the largest value of an output. Rounding explains up to 1e-5.
SECONDS = 240
# From the best to the worst. A type's verdict is the worst of its cases'.
VERDICTS = "not built", "own attention", "equal", "refused", "crashed", "wrong"


@contextmanager
def watching_kiln():
    """Yields the keywords of each call of Kiln's attention."""
    calls, attend = [], AttentionInterface()["kiln"]

    def note_and_attend(*arguments, **named):
        calls.append(named)
        return attend(*arguments, **named)

    with patch.dict(AttentionInterface._global_mapping, kiln=note_and_attend):
        yield calls


@torch.no_grad()
def run(function, model):
    torch.manual_seed(1)
    return function(model)


def error_of(ours, theirs):
    errors = [0.0]
    for x, y in zip(ours, theirs, strict=True):
        # Eager attention may give NaN for a row of padding, which says nothing of the right value.
        finite = y.isfinite()
        if x.shape != y.shape or not ((x.isfinite() == finite) | y.isnan()).all():
            return torch.inf
        if finite.any():
            errors.append(float((x - y)[finite].abs().max() / (y[finite].abs().max() + 1e-30)))
    return max(errors)


def describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {text} ({Path(place.filename).name}:{place.lineno})"


def is_refusal(error):
    """Whether kiln.transformers raised it on purpose."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(place.filename).parent == Path(kiln.transformers.__file__).parent
    return isinstance(error, ValueError) and is_ours and place.line.startswith("raise")


def compare(case, model, eager):
    """A verdict, and its cause or error."""
    try:
        theirs = run(CASES[case], eager)
        assert any(x.isfinite().any() for x in theirs)
    except Exception as error:
        return "not built", describe(error)
    try:
        with watching_kiln() as calls:
            ours = run(CASES[case], model)
    except Exception as error:
        return ("refused", str(error)) if is_refusal(error) else ("crashed", describe(error))
    error = error_of(ours, theirs)
    if case in ("positions", "offsets"):  # Offsets must part the documents, and positions may.
        with documents_kept_apart():
            apart = error_of(ours, run(CASES[case], eager))
        has_offsets = any(x.get("cu_seq_lens_q") is not None for x in calls)
        error = apart if has_offsets else min(error, apart)
    elif case == "continuous" and error > TOLERANCE:  # The engine's eager attention has no softcap.
        error = error_of(ours, run(one_by_one, eager))
    return "wrong" if error > TOLERANCE else "equal" if calls else "own attention", error


def examine(model_type, cases=CASES):
    """The verdict of each case."""
    try:
        eager = tiny_model(model_type, "eager")
    except Exception as error:
        return {"load": ("not built", describe(error))}
    try:
        model = tiny_model(model_type, "kiln")
    except Exception as error:
        return {"load": ("crashed", describe(error))}
    return {case: compare(case, model, eager) for case in cases}


def verdict_of(results):
    return max((verdict for verdict, _ in results.values()), key=VERDICTS.index)


def examine_in_a_child(model_type, path):
    """A model that hangs, or takes the process down, costs only its own result."""

    def record(results):
        with path.open("a") as file:
            print(json.dumps([model_type, results]), file=file)

    if (child := os.fork()) == 0:
        signal.alarm(SECONDS)
        record(examine(model_type))
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        record({"load": ("crashed", f"the process ended with the status {status}")})


def read(path):
    return dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}


def report(found):
    verdicts = {name: verdict_of(results) for name, results in found.items()}
    for name, verdict in verdicts.items():
        if VERDICTS.index(verdict) > VERDICTS.index("equal"):
            for case, (own, cause) in found[name].items():
                if own == verdict:
                    print(f"{name}, {case}: {verdict}: {cause}")
    rows = {"types": Counter(verdicts.values())}
    rows |= {case: Counter(x[case][0] for x in found.values() if case in x) for case in CASES}
    print(" " * 10, *(f"{verdict:>14}" for verdict in VERDICTS))
    for name, counts in rows.items():
        print(f"{name:10}", *(f"{counts[verdict]:14}" for verdict in VERDICTS))
    return not {"wrong", "crashed"} & set(verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE")
    flags = parser.parse_args()
    if unknown := set(flags.types) - set(MODEL_TYPES):
        parser.error(f"no such model types: {sorted(unknown)}")
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # A child of a process with a pool of threads may hang.
    examine("llama")  # So that the children inherit the imports.
    gc.freeze()
    done = read(flags.results)
    for model_type in flags.types or [x for x in MODEL_TYPES if x not in done]:
        examine_in_a_child(model_type, flags.results)
    sys.exit(0 if report(read(flags.results)) else 1)


if __name__ == "__main__":
    main()
