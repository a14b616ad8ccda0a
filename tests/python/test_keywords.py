"""What the runtime declares is what Python's types and the manual say."""

import re

import kiln
from kiln._attention.arguments import KEYWORDS
from kiln._mods.flex import LISTS_BY_KEY, LISTS_BY_QUERY
from support import ROOT

FROM_TRACING = {"mods_gather", "mask_gathers", "mask_ignores_batch", "mask_ignores_head"}


def test_each_has_a_type():
    assert {
        *kiln.Options.__annotations__,
        *FROM_TRACING,
        *LISTS_BY_KEY,
        *LISTS_BY_QUERY,
    } == KEYWORDS


def test_each_is_in_the_manual():
    pages = [ROOT / "docs" / f"{name}.md" for name in ("attention", "fp8", "serving", "variants")]
    quoted = {word for page in pages for word in re.findall(r"`(\w+)", page.read_text())}
    assert not kiln.Options.__annotations__.keys() - quoted
