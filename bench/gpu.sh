#!/bin/sh
# Measure a GPU, and run its tests and benchmarks, from a checkout and in under ten minutes.
#
#   bench/gpu.sh [--quick] [WORKLOADS]
#
# WORKLOADS is a pytest -k expression, such as "tall or large". --quick takes tiny inputs and few
# tests, to check the script itself. $PYTHON (default python3) needs CuPy, xpca's dependencies and
# its `test` group. Results go to $OUT (default .benchmarks), named after the card.
set -eu
cd "$(dirname "$0")/.."

started=$(date +%s)
python=${PYTHON:-python3}
out=${OUT:-.benchmarks}
quick= tests=
if [ "${1:-}" = --quick ]; then
    quick=--quick tests=picklable
    shift
fi
workloads=${1:-narrow or tall or images or embeddings or square}

card=$("$python" -c '
import cupy
print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode().replace(" ", "-"))' 2>/dev/null) || {
    echo "$python finds no GPU through CuPy. Run: $python -m xpca devices" >&2
    exit 1
}
mkdir -p "$out"

# Each step has until some seconds after the start. Tests that time leaves out are listed as
# skipped, and only a step that hangs is killed.
status=0
step() {
    deadline=$((started + $1)) log=$out/$card-$2.txt
    shift 2
    left=$((deadline - $(date +%s)))
    XPCA_DEADLINE=$deadline timeout --kill-after=5 $((left > 0 ? left + 25 : 25)) "$python" -m "$@" \
        >"$log" 2>&1 || status=1
    cat "$log"
}
pytest="pytest -q -p bench.harness.deadline"

step 40 rates bench.gpu_rates $quick --json "$out/$card-rates.json"
step 170 kernels $pytest tests/backend -m gpu -k "$tests"
export SCIPY_ARRAY_API=1 # scikit-learn needs it to take CuPy arrays. xpca doesn't.
step 430 bench $pytest bench/cases/test_gpu.py bench/cases/test_solvers.py $quick \
    -k "(card and ($workloads)) or (test_size and cupy)" --benchmark-json="$out/$card.json"
unset SCIPY_ARRAY_API
[ "$quick" ] || step 560 tests $pytest tests --ignore=tests/backend -m gpu
exit $status
