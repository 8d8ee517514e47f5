"""CuPy on the stand-in agrees with NumPy, and the stand-in refuses what CUDA refuses."""

import importlib

import numpy as np
import pytest
import scipy.sparse

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("counting")]

A = np.random.default_rng(0).standard_normal((700, 45))
OPERATIONS = {
    "elementwise": lambda xp, a: xp.exp(a[::2].T) * a[1::2].T - 1,
    "casts": lambda xp, a: (10 * abs(a)).astype("uint8").astype("float16") + 1,
    "reductions": lambda xp, a: a.sum(axis=0) + a.max(axis=1)[:45] + a.argmin(),
    "scan": lambda xp, a: xp.cumsum(a),
    "masks": lambda xp, a: xp.concatenate([a[a > 1], xp.nonzero(a < -1)[1]]),
    "sort": lambda xp, a: xp.sort(a, axis=0) + xp.argsort(a),
    "product": lambda xp, a: a.T @ a,
    "float32 stack": lambda xp, a: (s := a.astype("float32").reshape(7, 100, 45)) @ s.mT,
    "eigh": lambda xp, a: abs(xp.linalg.eigh(a.T @ a)[1]),
    "svd": lambda xp, a: abs(xp.linalg.svd(a, full_matrices=False)[2]),
    "qr": lambda xp, a: abs(xp.linalg.qr(a)[0]),
    "cholesky and solve": lambda xp, a: xp.linalg.solve(xp.linalg.cholesky(a.T @ a), a.T),
    "stacked solve": lambda xp, a: xp.linalg.solve(
        a[:45].reshape(81, 5, 5), a[:9].reshape(81, 5, 1)
    ),
    "sparse product": lambda xp, a: thinned(xp, a).T @ a,
    "sparse formats": lambda xp, a: thinned(xp, a).tocsc().tocoo().tocsr()[5:, 3:9].toarray(),
}
FLOAT32, TF32 = 68, 77  # cuBLAS's compute types.


def thinned(xp, a):
    sparse = scipy.sparse if xp is np else importlib.import_module("cupyx.scipy.sparse")
    return sparse.csr_matrix(a * (a > 1))


def scatter(cupy, a, compute=FLOAT32, leading=45):
    out, scalars = cupy.empty((45, 45), "float32"), np.array([1, 0], "float32")
    one, kind = scalars.ctypes.data, cupy.cuda.runtime.CUDA_R_32F
    operands = 2 * (a.data.ptr, kind, leading)
    call = 0, 1, 45, 45, len(a), one, *operands, one + 4, out.data.ptr, kind, 45, compute, -1
    cupy.cuda.cublas.gemmEx(cupy.cuda.get_cublas_handle(), *call)
    return out.get()


@pytest.mark.parametrize("name", OPERATIONS)
def test_results_are_numpys(cupy, name):
    result, expected = OPERATIONS[name](cupy, cupy.asarray(A)).get(), OPERATIONS[name](np, A)
    error = 1e4 * np.finfo(expected.dtype).eps if expected.itemsize > 2 else 0
    np.testing.assert_allclose(result, expected, error, error, strict=True)


def test_fresh_memory_is_nan(cupy):
    with cupy.cuda.using_allocator(None):
        assert np.isnan(cupy.empty(1000).get()).all()


def test_memory_runs_out(cupy):
    with pytest.raises(MemoryError):
        cupy.empty(1 << 40)


def test_a_short_leading_dimension_is_refused(cupy):
    with pytest.raises(cupy.cuda.cublas.CUBLASError):
        scatter(cupy, cupy.asarray(A, "float32"), leading=44)


def test_kernels_flush_float32_denormals(cupy):
    assert not cupy.full(1, 1e-30, "float32") * 1e-10


@pytest.mark.parametrize(("compute", "least", "most"), [(FLOAT32, 0, 1e-6), (TF32, 1e-5, 1e-3)])
def test_products_round_as_their_compute_type_says(cupy, compute, least, most):
    error = scatter(cupy, cupy.asarray(A, "float32"), compute) - A.T @ A
    assert least < np.linalg.norm(error) / np.linalg.norm(A.T @ A) < most


def test_a_missing_wait_shows(cupy):
    a, other = cupy.zeros(9), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.runtime.deviceSynchronize()
    a += 1
    assert not a.get(stream=other).any()
    other.wait_event(cupy.cuda.get_current_stream().record())
    assert a.get(stream=other).all()


def test_a_card_cannot_read_anothers_memory(cupy):
    with cupy.cuda.Device(1):
        a = cupy.asarray(A, "float32")
    with pytest.raises(ValueError, match="device"):
        a + 1
    with pytest.raises(cupy.cuda.cublas.CUBLASError):
        scatter(cupy, a)


def test_a_kernel_must_also_compile_for_a_card(cupy):
    code = 'extern "C" __global__ void call(int size, int* out) { int cells[size]; }'
    with pytest.raises(cupy.cuda.compiler.CompileException, match="constant"):
        cupy.RawKernel(code, "call").compile()


def test_a_raw_kernel_counts_the_arrays_that_it_is_given(cupy, counting):
    code = 'extern "C" __global__ void take(const double* a, double* b) { b[0] = a[0]; }'
    a, b = cupy.asarray(A), cupy.empty(9)
    with counting() as record:
        cupy.RawKernel(code, "take")((1,), (1,), (a[:100], b))
    assert record.totals()["kernel bytes"] == A[:100].nbytes + b.nbytes


def test_work_is_counted(cupy, counting):
    a = cupy.asarray(A)
    with counting() as record:
        (a.T @ (a + 1)).get()
    expected = {"kernel": 1, "kernel bytes": 2 * A.nbytes, "float64 flops": 90 * A.size, "wait": 1}
    assert expected.items() <= record.totals().items()


def test_a_kernel_that_loops_counts_its_whole_input(cupy, counting):
    add_up = "sum = 0; for (int row = 0; row < 700; ++row) sum += a[45 * row + i]"
    kernel, a = cupy.ElementwiseKernel("raw T a", "T sum", add_up), cupy.asarray(A)
    with counting() as record:
        sums = kernel(a, cupy.empty(45))
    np.testing.assert_allclose(sums.get(), A.sum(axis=0))
    assert record.totals()["kernel bytes"] == A.nbytes + sums.nbytes
