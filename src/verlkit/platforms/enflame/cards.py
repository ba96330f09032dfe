"""Which card a worker's share of Ray's `GPU` resource stands for."""

from collections.abc import Sequence

from verlkit.platforms.enflame.device import VISIBLE_DEVICES


def device_index(ray_id: str, ray_cards: Sequence[str] | None, visible: Sequence[str]) -> int:
    """The index for `set_device`, which counts within `visible`.

    Ray numbers a node's GPUs from 0, and reports the entry of `ray_cards` at that place where it knows such a list.
    """
    if not visible:
        return int(ray_id)
    if list(visible) == [ray_id]:  # a Ray that knows GCUs has hidden the others
        return 0
    index = ray_cards.index(ray_id) if ray_cards else int(ray_id)
    if index >= len(visible) or visible[index] in visible[:index]:
        raise RuntimeError(
            f"Ray gave this worker device {index + 1} of its node, but {VISIBLE_DEVICES}={','.join(visible)} "
            f"has no card of its own for it. List as many different cards as Ray has GPUs on the node."
        )
    return index
