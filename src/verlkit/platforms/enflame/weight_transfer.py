"""verl binds torch's `reduce_tensor` on import, which may be before torch_gcu replaces it with one for GCU tensors."""

import sys

from torch.multiprocessing import reductions
from verl.plugin.platform import get_platform

from verlkit.platforms.enflame.device import DEVICE, load_gcu

if get_platform().device_name == DEVICE:
    load_gcu()
    transfer = sys.modules["verl.workers.rollout.vllm_rollout.bucketed_weight_transfer"]
    vars(transfer)["reduce_tensor"] = reductions.reduce_tensor
