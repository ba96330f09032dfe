import pytest

from tests.support.stand_in_node import StandInNode


@pytest.fixture
def node(tmp_path):
    return StandInNode(tmp_path)
