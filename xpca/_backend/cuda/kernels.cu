// Kernels that read a matrix once, in any type and layout, and shift it on the way.
//
// Each thread owns one line of the matrix, a row or a column, and walks along a run of it. A block
// first loads a tile of its lines into shared memory, so that its reads are coalesced either way.
//
// kernels.py defines the sizes LINES, STEPS and WIDTH, `converted`, and three types: the matrix's
// Value, a built-in Number that holds it, and the shift's Real.

typedef long long Index;
typedef Real Tile[LINES][STEPS + 1];  // The odd length spreads a step's values over all banks.

// Strides count entries. The shift has a stride of 0 along one axis.
struct Layout {
    Index lines, steps, run;
    Index line_stride, step_stride, shift_line_stride, shift_step_stride;
};

// The part of the matrix that this block and thread work on.
struct Share {
    Index first_line, line, run, start, stop;

    __device__ Share(const Layout& layout) {
        Index blocks = (layout.lines + LINES - 1) / LINES;
        first_line = blockIdx.x % blocks * LINES, line = first_line + threadIdx.x;
        run = blockIdx.x / blocks, start = run * layout.run, stop = start + layout.run;
    }
};

// Loads (values - shift) * line_factors * step_factors, and zeros beyond the matrix.
__device__ void load(Tile& tile, const Value* values, const Real* shift, const Real* line_factors,
                     const Real* step_factors, const Layout& layout, Index first_line,
                     Index first_step) {
    // Neighbouring threads take neighbouring addresses, and then move on along the other axis.
    bool across = llabs(layout.line_stride) < llabs(layout.step_stride);
    int a = across ? threadIdx.x : threadIdx.x / STEPS, b = across ? 0 : threadIdx.x % STEPS;
    int next_a = across ? 0 : LINES / STEPS, next_b = across ? 1 : 0;
    int lines = min(Index(LINES), layout.lines - first_line);
    int steps = min(Index(STEPS), layout.steps - first_step);
    values += (first_line + a) * layout.line_stride + (first_step + b) * layout.step_stride;
    shift += (first_line + a) * layout.shift_line_stride;
    shift += (first_step + b) * layout.shift_step_stride;
    __syncthreads();
#pragma unroll 8
    for (int i = 0; i < STEPS; ++i, a += next_a, b += next_b) {
        Real x = 0;
        if (a < lines && b < steps) {
            x = converted<Real>(Number(*values)) - *shift;
            if (line_factors) x *= line_factors[first_line + a];
            if (step_factors) x *= step_factors[first_step + b];
        }
        tile[a][b] = x;
        values += next_a * layout.line_stride + next_b * layout.step_stride;
        shift += next_a * layout.shift_line_stride + next_b * layout.shift_step_stride;
    }
    __syncthreads();
}

// One line times WIDTH columns of a thin matrix. Each tile has its own sum, to keep sums short.
struct Product {
    float totals[WIDTH] = {};

    __device__ void add(const Tile& tile, const float* thin, Index width, Index steps,
                        Index first_step, bool wanted) {
        __shared__ __align__(16) float rows[STEPS][WIDTH];
        for (int i = threadIdx.x; i < STEPS * WIDTH; i += LINES) {
            Index step = first_step + i / WIDTH, column = blockIdx.y * WIDTH + i % WIDTH;
            bool inside = step < steps && column < width;
            rows[i / WIDTH][i % WIDTH] = inside ? thin[step * width + column] : 0;
        }
        __syncthreads();
        if (!wanted) return;
        float sums[WIDTH] = {};
#pragma unroll 2
        for (int step = 0; step < STEPS; ++step) {
            float x = tile[threadIdx.x][step];
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) sums[j] += x * rows[step][j];
        }
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) totals[j] += sums[j];
    }

    __device__ void store(float* row, Index width) const {
#pragma unroll
        for (int j = 0; j < WIDTH; ++j)
            if (blockIdx.y * WIDTH + j < width) row[blockIdx.y * WIDTH + j] = totals[j];
    }
};

// The sum of a term for each step of a tile: in trees of 8, and from there in float64.
template <class Term> __device__ double tile_sum(Term term) {
    double sum = 0;
#pragma unroll 1
    for (int i = 0; i < STEPS; i += 8)
        sum += ((term(i) + term(i + 1)) + (term(i + 2) + term(i + 3))) +
               ((term(i + 4) + term(i + 5)) + (term(i + 6) + term(i + 7)));
    return sum;
}

__device__ Real factor_at(const Real* factors, Index step, const Layout& layout) {
    return factors && step < layout.steps ? factors[step] : 1;
}

// Exponents are stored plus this, so that 0 is the least and no scale overflows.
constexpr int BIAS = sizeof(Real) == 4 ? 100 : 1000;
// A column is scaled to lie just under 2 to this power. float16 ends at 65,504.
constexpr int TOP = 14;

// Raises `exponents` to that of the largest value at each step of the tile.
__device__ void note_exponents(const Tile& tile, int* exponents, Index steps, Index first_step) {
    int step = threadIdx.x % STEPS, exponent;
    Real largest = 0;
    for (int line = threadIdx.x - step; line < threadIdx.x - step + STEPS; ++line)
        largest = max(largest, fabs(tile[line][step]));
    frexp(largest, &exponent);
    if (largest > 0 && first_step + step < steps && exponent + BIAS > exponents[first_step + step])
        atomicMax(exponents + first_step + step, exponent + BIAS);
}

// Rounds up with the probability that makes the result unbiased, so that equal values don't all
// round the same way. The random bits are a hash of `counter` (Wellons's lowbias32).
__device__ __half dithered(float x, unsigned counter) {
    counter = (counter ^ counter >> 16) * 0x7feb352du;
    counter = (counter ^ counter >> 15) * 0x846ca68bu;
    unsigned dropped = (1u << 13) - 1;
    return __float2half(__uint_as_float((__float_as_uint(x) + (counter >> 19)) & ~dropped));
}

// products[run, line, :] is the line's run times `thin`. `exponents` is optional.
extern "C" __global__ void __launch_bounds__(LINES) multiply_lines(
    const Value* values, const Real* shift, const Real* factors, Layout layout, const float* thin,
    Index width, int* exponents, float* products) {
    __shared__ Tile tile;
    Share share(layout);
    Product product;
    bool inside = share.line < layout.lines;
    for (Index step = share.start; step < min(share.stop, layout.steps); step += STEPS) {
        load(tile, values, shift, factors, nullptr, layout, share.first_line, step);
        if (exponents) note_exponents(tile, exponents, layout.steps, step);
        product.add(tile, thin, width, layout.steps, step, inside);
    }
    if (inside) product.store(products + (share.run * layout.lines + share.line) * width, width);
}

// sums[run, :, line] are the weighted sums of the line's run, and of its squares.
extern "C" __global__ void __launch_bounds__(LINES) sum_lines(
    const Value* values, const Real* shift, const Real* weights, Layout layout, double* sums) {
    __shared__ Tile tile;
    Share share(layout);
    const Real* x = tile[threadIdx.x];
    double sum = 0, squares = 0;
    for (Index step = share.start; step < min(share.stop, layout.steps); step += STEPS) {
        load(tile, values, shift, nullptr, nullptr, layout, share.first_line, step);
        if (share.line >= layout.lines) continue;
        auto weighted = [&](int i) { return factor_at(weights, step + i, layout) * x[i]; };
        sum += tile_sum(weighted);
        squares += tile_sum([&](int i) { return weighted(i) * x[i]; });
    }
    if (share.line >= layout.lines) return;
    sums[2 * share.run * layout.lines + share.line] = sum;
    sums[(2 * share.run + 1) * layout.lines + share.line] = squares;
}

// Lines are columns. Scales and rounds them into `rounded`, whose padding is set to zero, and from
// the unrounded values gives the results of both kernels above. `units` undo the scaling.
extern "C" __global__ void __launch_bounds__(LINES) round_columns(
    const Value* values, const Real* shift, const Real* roots, Layout layout, const float* thin,
    const int* exponents, unsigned seed, Index padded, __half* rounded, double* units, double* sums,
    float* products) {
    __shared__ Tile tile;
    Share share(layout);
    Product product;
    const Real* x = tile[threadIdx.x];
    bool inside = share.line < layout.lines;
    int power = inside ? TOP + BIAS - exponents[share.line] : 0;
    Real scale = ldexp(Real(1), power);
    double sum = 0, squares = 0, unit = ldexp(1.0, -power);
    for (Index step = share.start; step < share.stop; step += STEPS) {
        load(tile, values, shift, nullptr, roots, layout, share.first_line, step);
        product.add(tile, thin, WIDTH, layout.steps, step, inside);
        if (share.line >= padded) continue;
        auto scaled = [&](int i) { return scale * x[i]; };
        sum += tile_sum([&](int i) { return factor_at(roots, step + i, layout) * scaled(i); });
        squares += tile_sum([&](int i) { return scaled(i) * scaled(i); });
#pragma unroll 4
        for (int i = 0; i < STEPS; ++i) {
            Index place = (step + i) * padded + share.line;
            rounded[place] = dithered(scaled(i), unsigned(place) ^ seed);
        }
    }
    if (!inside) return;
    if (share.run == 0) units[share.line] = unit;
    product.store(products + (share.run * layout.lines + share.line) * WIDTH, WIDTH);
    // An overflow in the float32 product has to show in the squares.
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) squares += 0 * product.totals[j];
    sums[2 * share.run * layout.lines + share.line] = sum * unit;
    sums[(2 * share.run + 1) * layout.lines + share.line] = squares * unit * unit;
}
