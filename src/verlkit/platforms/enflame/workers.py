"""Gives each of verl's workers its own GCU, and tells the rollout server which one that is.

verl selects a device only under a fixed list of Ray's no-set variables, and otherwise relies on Ray to hide all devices
but one. The list lacks the TOPS variable, and stock Ray hides only CUDA devices: every worker would stay on GCU 0.
"""

import os
from typing import Any

import ray
from verl.plugin.platform import get_platform
from verl.single_controller.base.worker import Worker

from verlkit.platforms.enflame.cards import device_index
from verlkit.platforms.enflame.device import DEVICE, VISIBLE_DEVICES

_verl_set_up = Worker._setup_env_cuda_visible_devices


def _take_own_device(worker: Any) -> None:
    platform = get_platform()
    if platform.device_name != DEVICE:  # Enflame's image on a host with other devices
        _verl_set_up(worker)
        return
    resource = platform.ray_resource_name()
    if not ray.is_initialized() or not (ids := ray.get_runtime_context().get_accelerator_ids().get(resource)):
        return
    visible = os.environ.get(VISIBLE_DEVICES, "").replace(",", " ").split()
    ray_cards = ray._private.worker.global_worker.original_visible_accelerator_ids
    index = device_index(ids[0], ray_cards.get(resource), visible)
    platform.set_device(index)
    os.environ["LOCAL_RANK"] = str(index)
    # verl makes Ray's id for this worker the rollout server's TOPS_VISIBLE_DEVICES. Under a list such as 4,5,6,7 stock
    # Ray would say 0, a card that is not ours; it reports the real one once this table holds the list.
    if visible and visible[index] != ids[0]:
        ray_cards[resource] = visible


Worker._setup_env_cuda_visible_devices = _take_own_device
