"""xpca with default settings against every peer."""

import pytest

from bench import workloads
from bench.fits import race_peers
from bench.records import FIT, REAL


@pytest.mark.parametrize("name", workloads.DENSE)
def test_generated(race, quick, thorough, name):
    race_peers(race, workloads.dense(name, quick), FIT, thorough)


@pytest.mark.parametrize("name", workloads.EMBEDDING_TABLES)
def test_real(race, quick, thorough, name):
    if quick:
        pytest.skip("the quick size downloads nothing")
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    race_peers(race, workloads.embedding_table(name), REAL, thorough)


def test_own(race, thorough, own_workload):
    race_peers(race, own_workload, "Your data", thorough)
