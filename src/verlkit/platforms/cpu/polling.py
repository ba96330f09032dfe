"""The trainer looks for finished rollouts every 2 s, longer than a miniature's step, and no config key changes that."""

from functools import partialmethod

from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

ReplayBuffer.__init__ = partialmethod(ReplayBuffer.__init__, poll_interval=0.05)
