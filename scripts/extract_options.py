"""Write src/verlkit/specs/options.toml from unpacked wheels, without importing them.

pip download --no-deps vllm==0.24.0 && unzip vllm-0.24.0-*.whl -d vllm-0.24.0    # and so on, for every stack
python scripts/extract_options.py vllm-0.24.0 megatron_core-0.18.0 ... > src/verlkit/specs/options.toml
"""

import ast
import re
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path


def class_fields(files: Iterable[Path], classes: str) -> set[str]:
    return {
        statement.target.id
        for file in files
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and re.fullmatch(classes, node.name)
        for statement in node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    }


def matches(files: Iterable[Path], pattern: str) -> set[str]:
    return {match for file in files for match in re.findall(pattern, file.read_text())}


def vllm(root: Path) -> dict[str, set[str]]:
    frontend = root / "vllm/entrypoints/openai/cli_args.py"
    flags = matches([root / "vllm/engine/arg_utils.py", frontend], r'add_argument\(\s*(?:"-\w+",\s*)?"--([\w-]+)"')
    loaders = (root / "vllm/model_executor/model_loader/__init__.py").read_text()
    return {
        "flags": {flag.replace("-", "_") for flag in flags} | class_fields([frontend], r"\w*FrontendArgs"),
        "compilation": class_fields([root / "vllm/config/compilation.py"], "CompilationConfig"),
        "load_formats": set(re.findall(r'^    "(\w+)": \w+Loader,$', loaders, re.MULTILINE)),
    }


def vllm_ascend(root: Path) -> dict[str, set[str]]:
    return {
        "variables": matches(root.rglob("*.py"), r'"(VLLM_ASCEND_\w+)"'),
        "load_formats": matches(root.rglob("*.py"), r'@register_model_loader\("(\w+)"\)'),
    }


def megatron_core(root: Path) -> dict[str, set[str]]:
    core = root / "megatron/core"
    configs = [core / "model_parallel_config.py", core / "transformer/transformer_config.py"]
    return {
        "transformer": class_fields(configs, r"ModelParallelConfig|(MLA)?TransformerConfig"),
        "optimizer": class_fields([core / "optimizer/optimizer_config.py"], "OptimizerConfig"),
    }


def megatron_bridge(root: Path) -> dict[str, set[str]]:
    return {"transformer": class_fields((root / "megatron/bridge/models").rglob("*provider*.py"), r"\w+Provider")}


def main() -> None:
    print("# Names that each package accepts. Written by scripts/extract_options.py from the package's wheel.")
    readers = {reader.__name__: reader for reader in (vllm, vllm_ascend, megatron_core, megatron_bridge)}
    for root in sorted(map(Path, sys.argv[1:]), key=lambda path: path.name):
        package, version = root.name.split("-")
        print(f'\n[{package.replace("_", "-")}."{version}"]')
        for kind, names in readers[package](root).items():
            print(f'{kind} = """\n{textwrap.fill(" ".join(sorted(names)), 120)}\n"""')


if __name__ == "__main__":
    main()
