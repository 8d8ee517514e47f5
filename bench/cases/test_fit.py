"""xpca with default settings against every peer."""

import pytest

from bench.harness import real_data
from bench.harness.fits import race_peers
from xpca._bench import workloads
from xpca._bench.records import FIT, REAL


@pytest.mark.parametrize("name", workloads.DENSE)
def test_generated(race, quick, thorough, name):
    race_peers(race, workloads.dense(name, quick), FIT, thorough)


@pytest.mark.parametrize("name", real_data.EMBEDDING_TABLES)
def test_real(race, quick, thorough, name):
    if quick:
        pytest.skip("the quick size downloads nothing")
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("safetensors")
    race_peers(race, real_data.embedding_table(name), REAL, thorough)


def test_own(race, thorough, own_workload):
    race_peers(race, own_workload, "Your data", thorough)
