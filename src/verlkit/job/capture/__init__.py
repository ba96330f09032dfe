"""Launcher -> Launch, by running it in real bash where it can do no harm.

A seccomp filter lets the script compute and read, and nothing else. Whenever it opens a file or starts a program,
the kernel asks this process, which hands it a scratch file or a stand-in.
"""
