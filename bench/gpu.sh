#!/bin/sh
# Run the GPU tests and benchmarks from a checkout, with no install step, in under ten minutes.
#
#   bench/gpu.sh [WORKLOADS]     a pytest -k expression, such as "tall or large"
#
# $PYTHON (default python3) needs CuPy, xpca's dependencies and its `test` group. Results go to
# $OUT (default .benchmarks), named after the card.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
out=${OUT:-.benchmarks}
workloads=${1:-narrow or tall or images or embeddings or square}

card=$("$python" -c '
import cupy
print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode().replace(" ", "-"))' 2>/dev/null) || {
    echo "$python finds no GPU through CuPy. Run: $python -m xpca devices" >&2
    exit 1
}
mkdir -p "$out"

# At its time limit pytest is interrupted, so it still reports and saves what has finished.
status=0
run() {
    seconds=$1 log=$2
    shift 2
    timeout --signal=INT --kill-after=20 "$seconds" "$python" -m pytest "$@" >"$log" 2>&1 ||
        status=1
    cat "$log"
}
run 240 "$out/$card-tests.txt" tests -m gpu
export SCIPY_ARRAY_API=1 # scikit-learn needs it to take CuPy arrays. xpca doesn't.
run 300 "$out/$card-bench.txt" bench/cases/test_solvers.py bench/cases/test_gpu.py \
    -k "(test_size and (numpy or cupy)) or (card and ($workloads))" \
    --benchmark-json="$out/$card.json"
exit $status
