"""Stand-ins for the vendors' tools and packages. Layouts follow published output; every value is invented."""

import platform

_HEAD = """\
+------------------------------------------------------------------------------------------------+
| npu-smi 25.5.1                   Version: 25.5.1                                               |
+---------------------------+---------------+----------------------------------------------------+
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+===========================+===============+====================================================+
"""
_PROCESSES = """\
+---------------------------+---------------+----------------------------------------------------+
| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |
+===========================+===============+====================================================+
"""
A2_BUSY = f"""{_HEAD}\
| 4     910B3               | OK            | 93.1        35                0    / 0             |
| 0                         | 0000:81:00.0  | 0           0    / 0          3301 / 65536         |
+===========================+===============+====================================================+
| 5     910B3               | Warning       | 241.7       58                0    / 0             |
| 0                         | 0000:82:00.0  | 71          0    / 0          48210/ 65536         |
+===========================+===============+====================================================+
{_PROCESSES}\
| No running processes found in NPU 4                                                            |
+===========================+===============+====================================================+
| 5       0                 | 20417         | python3                  | 44902                   |
"""
A3_IDLE = f"""{_HEAD}\
| 1     Ascend910           | OK            | 175.0       38                0    / 0             |
| 0     2                   | 0000:91:00.0  | 0           0    / 0          3400 / 65536         |
+------------------------------------------------------------------------------------------------+
| 1     Ascend910           | OK            | -           39                0    / 0             |
| 1     3                   | 0000:93:00.0  | 0           0    / 0          3200 / 65536         |
+===========================+===============+====================================================+
{_PROCESSES}"""
EFSMI = """\
| EFSMI: 1.4.0.505         Driver Ver: 1.4.0.505                             |
+-----------------------------+-------------------+--------------------------+
| DEV    NAME                 | FW VER            | BUS-ID      ECC          |
| TEMP   Lpm   Pwr(Usage/Cap) | Mem      GCU Virt | DUsed       SN           |
|============================================================================|
| 0      Enflame S60          | 33.6.5            | 00:01:00.0  Disable      |
| 37℃    LP1      97W / 300W  | 49120MiB  Disable | 0%          A0000000001  |
+-----------------------------+-------------------+--------------------------+
| 1      Enflame S60          | 33.6.5            | 00:09:00.0  Disable      |
| 36     LP1      95W / 300W  | 49120MiB  Disable | 0%          A0000000002  |
"""


def add_tool(folder, name, output="", then=""):
    (folder / f"{name}.txt").write_text(output)
    (folder / name).write_text(f'#!/bin/sh\ncat "$0.txt"\n{then}\n')
    (folder / name).chmod(0o755)


def add_package(folder, name, version, module=None, code=""):
    about = folder / f"{name.replace('-', '_')}-0.dist-info"
    about.mkdir(parents=True, exist_ok=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    if module:
        package = folder / module.replace(".", "/")
        package.mkdir(parents=True, exist_ok=True)
        for level in (package, *package.relative_to(folder).parents[:-1]):
            (folder / level / "__init__.py").write_text(code)


def add_cann(folder, version):
    info = folder / f"cann/{platform.machine()}-linux/ascend_toolkit_install.info"
    info.parent.mkdir(parents=True, exist_ok=True)
    info.write_text(f"package_name=Ascend-cann-toolkit\nversion={version}\ninnerversion=V100\n")
    return folder / "cann"
