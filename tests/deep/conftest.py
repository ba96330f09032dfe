import pytest

from tests.rules.support import installed_verl
from verlkit.check.deep.session import Session
from verlkit.job.release.wheel import Progress


@pytest.fixture(scope="package")
def session():
    """The libraries, started once for all slow tests. What the cache lacks is fetched."""
    with Session(installed_verl(), Progress()) as libraries:
        yield libraries
