import pytest

from tests.runs.logs import save
from verlkit import catalogue
from verlkit.results import tables

RECIPE = """model = "Toy"
algorithm = "GRPO"
engine = "FSDP"
device = "910B3"
nodes = 1
devices_per_node = 4
stack = "ascend-0.9.1"
"""


@pytest.fixture
def toy_recipe(tmp_path, monkeypatch):
    """The folder of the only recipe in a scratch repository."""
    root = tmp_path / "repository"
    save(root / "recipes/toy/recipe.toml", RECIPE)
    save(root / "recipes/toy/run.sh", "# MODEL_PATH=/models/toy bash run.sh\n")
    save(root / "results/reported.toml", "format = 1\n")
    for module in (catalogue, tables):
        monkeypatch.setattr(module, "recipes_root", lambda: root / "recipes")
    monkeypatch.chdir(root)
    return root / "recipes/toy"
