"""Causal attention over packed sequences whose tokens may be spread over several ranks."""

from typing import Any

import torch
from torch.distributed.nn.functional import all_gather
from torch.nn.functional import scaled_dot_product_attention
from verl.utils.ulysses import get_ulysses_sequence_parallel_group


def attend(
    query: Any, key: Any, value: Any, places: list[Any], starts: Any, group: Any, scale: float | None = None
) -> Any:
    """Tensors are [batch, heads, tokens, size].

    `places` holds, for each rank of `group`, where its tokens lie in the packed row, and `starts` where each sequence
    begins. Without a group this rank has all the tokens.
    """
    if group:
        key, value = torch.cat(all_gather(torch.stack([key, value]), group), dim=3)
    key_places, query_places = torch.cat(places), places[group.rank() if group else 0]
    own_starts = starts[torch.bucketize(query_places, starts, right=True) - 1]
    visible = (own_starts[:, None] <= key_places) & (key_places <= query_places[:, None])
    # CPUs without BF16 instructions are many times slower in it.
    mixed = scaled_dot_product_attention(
        query.float(), key.float(), value.float(), attn_mask=visible, scale=scale, enable_gqa=True
    )
    return mixed.to(query.dtype)


def ulysses_attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, scaling: float, position_ids: Any, **_: object
) -> tuple[Any, None]:
    """For transformers' attention registry: verl's own Ulysses wraps flash attention only."""
    group = get_ulysses_sequence_parallel_group()
    positions = torch.cat(all_gather(position_ids[0], group))
    places = list(torch.arange(len(positions)).chunk(group.size()))
    starts = (positions == 0).nonzero()[:, 0]
    return attend(query, key, value, places, starts, group, scaling).transpose(1, 2), None
