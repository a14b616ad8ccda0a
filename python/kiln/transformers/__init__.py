"""Importing this lets transformers' models take `attn_implementation="kiln"`."""

from transformers import AttentionInterface, AttentionMaskInterface

from kiln.transformers._attention import attention_forward
from kiln.transformers._batching import admit_to_continuous_batching
from kiln.transformers._masks import make_mask
from kiln.transformers._models import admit_to_tables_of_layers, keep_token_counts

AttentionInterface.register("kiln", attention_forward)
AttentionMaskInterface.register("kiln", make_mask)
admit_to_tables_of_layers("kiln")
keep_token_counts("kiln")
admit_to_continuous_batching("kiln")
