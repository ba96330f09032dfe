"""The Ascend stacks as a Markdown table."""

from verlkit.specs.stacks import all_stacks


def ascend_stack_table() -> str:
    """The `ascend-stack` block of docs/ascend.md."""
    stacks = [stack for stack in all_stacks().values() if stack.kind == "npu"]
    rows = [["Component", *(f"`{stack.name}`" for stack in stacks)], ["---"] * (len(stacks) + 1)]
    rows.append(["CANN", *(stack.cann or "" for stack in stacks)])
    for package in dict.fromkeys(name for stack in stacks for name in stack.packages):
        rows.append([package, *(stack.packages.get(package, "").removeprefix("==") for stack in stacks)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
