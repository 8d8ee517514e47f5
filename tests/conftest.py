"""Fixtures that run a test on every backend and solver, and the settings of property tests."""

import os

import backends
import hypothesis
import pytest

pytest.register_assert_rewrite("reference")

hypothesis.settings.register_profile(
    "xpca",
    derandomize="XPCA_TEST_SEED" not in os.environ,
    database=None,
    deadline=None,
    print_blob=True,
    report_multiple_bugs=False,
    # Explaining a failure takes hundreds of fits more.
    phases=set(hypothesis.Phase) - {hypothesis.Phase.explain},
    # The fixtures that property tests take hold no state.
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.function_scoped_fixture,
    ],
)
hypothesis.settings.load_profile("xpca")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device (select with -m gpu)")


@pytest.fixture(
    params=[*backends.HOST, *(pytest.param(name, marks=pytest.mark.gpu) for name in backends.GPU)],
)
def backend(request) -> backends.Library:
    return backends.load(request.param)


@pytest.fixture(params=["torch", "jax"])
def as_gpu(request):
    """PyTorch or JAX on the CPU, with the backend that its arrays have on a GPU."""
    with backends.treated_as_gpu(request.param) as library:
        yield library


@pytest.fixture
def cupy():
    backends.load("cupy")
    return pytest.importorskip("cupy")


@pytest.fixture
def counting():
    return backends.counting()


@pytest.fixture(params=["auto", "eigh", "svd", "krylov", "gradient"])
def solver(request) -> str:
    return request.param
