/* The CPU kernel. avx512.c, avx2.c and neon.c each include it, to compile it at their own vector width. They define:
 *
 *   KERNEL, NAME, TARGET     the kernel's variable and name, and the attribute that enables its instructions
 *   Vector, LANES            a vector of floats
 *   TILE_ROWS, TILE_STRIPS   the rows and the vectors of sums that fit in the registers together
 *   at_least(floor, v)       the maximum, which is NaN where v is
 *   where_less(a, b, then, otherwise) and sum_lanes(v)
 *
 * Rows go through the whole stack a block at a time, so the block's state and one layer's weights stay in cache.
 * A block is several tiles, and the sums of a tile stay in registers while it is multiplied by the weights. */
#include "cpu.h"
#include "vector_math.h"

#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

enum {
    MAX_STRIPS = 8, /* A lone row needs this many independent sums to keep the multipliers busy. */
    /* The strides are constants, which saves registers, and not powers of two, which would share cache sets. */
    STATE_STRIDE = 1024 + 16,
    SUM_STRIDE = INDEPENDENT_MAPS * MAX_WIDTH + 16,
};
_Static_assert(STATE_STRIDE >= MAX_WIDTH + LANES, "the state must hold one tile");

/* z = x W + b, for some strips of W. `rows` and `strips` are constants at each call, so the loops over them unroll. */
INLINE void multiply_strips(const int rows, const int strips, int width, int last_columns, const float *x,
                            const float *weights, float *z) {
    const size_t strip_floats = (width + 1) * LANES;
    const float *last = weights + (strips - 1) * strip_floats;
    Vector sums[TILE_ROWS][MAX_STRIPS], w[MAX_STRIPS];
    UNROLLED for (int s = 0; s < strips; s++) {
        Vector bias = load(s < strips - 1 ? weights + s * strip_floats + width * LANES : last + width * last_columns);
        UNROLLED for (int r = 0; r < rows; r++) sums[r][s] = bias;
    }
    for (const float *end = x + width; x < end; x++, weights += LANES, last += last_columns) {
        UNROLLED for (int s = 0; s < strips; s++) w[s] = load(s < strips - 1 ? weights + s * strip_floats : last);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int s = 0; s < strips; s++) sums[r][s] += x[r * STATE_STRIDE] * w[s];
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int s = 0; s < strips; s++) store(z + r * SUM_STRIDE + s * LANES, sums[r][s]);
}

INLINE void multiply_rows(const int rows, const Stack *stack, const float *x, const float *weights, float *z) {
    const int max_strips = rows == 1 ? MAX_STRIPS : TILE_STRIPS;
    for (int columns = stack->maps * stack->width; columns > 0;) {
        /* The last two passes share what is left evenly, since a narrow one would wait on its own sums. */
        const int left = (columns + LANES - 1) / LANES;
        const int count = left <= max_strips ? left : min(max_strips, (left + 1) / 2);
        const int last_columns = min(LANES, columns - (count - 1) * LANES);
        UNROLLED for (int strips = 1; strips <= MAX_STRIPS; strips++)
            if (strips <= max_strips && strips == count)
                multiply_strips(rows, strips, stack->width, last_columns, x, weights, z);
        columns -= count * LANES, z += count * LANES, weights += count * LANES * (stack->width + 1);
    }
}

/* Computes the pre-activations of a tile: in each row of z, those of H, then T, then C if it has its own. */
static TARGET __attribute__((noinline)) void multiply(int count, const Stack *stack, const float *x,
                                                      const float *weights, float *z) {
    UNROLLED for (int rows = 1; rows <= TILE_ROWS; rows++)
        if (rows == count) multiply_rows(rows, stack, x, weights, z);
}

/* Replaces x by H*T + x*C, writes T to `gates`, and returns its mean.
 *
 * The lanes past the width compute numbers that nothing reads. Those of T land where the next layer's will go, unless
 * that is past the `room` that the row has left. */
INLINE float blend_row(const Activation activation, int maps, int width, const float *z, float *x, float *gates,
                       size_t room) {
    static const float LANE_NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const int last = (width - 1) / LANES * LANES;
    Vector total = splat(0);
    for (int unit = 0;; unit += LANES) {
        Vector h = activate(activation, load(z + unit));
        Sigmoid t = sigmoid(load(z + width + unit));
        Vector c = maps == COUPLED_MAPS ? t.complement : sigmoid(load(z + 2 * width + unit)).value;
        store(x + unit, h * t.value + load(x + unit) * c);
        __builtin_prefetch(gates + width + unit + LANES - 1, 1, 2); /* The rows' gates are too far apart to guess. */
        if (unit < last) {
            store(gates + unit, t.value);
            total += t.value;
            continue;
        }
        if (room >= (size_t)unit + LANES) store(gates + unit, t.value);
        else store_first(width - unit, gates + unit, t.value);
        total += where_less(load(LANE_NUMBERS), splat(width - unit), t.value, splat(0));
        return sum_lanes(total) / width;
    }
}

/* Finishes one layer for a tile, whose outputs start at `gates` and `means`. */
static TARGET __attribute__((noinline)) void blend(int rows, const Stack *stack, int layer, const float *z, float *x,
                                                   float *gates, float *means) {
    const size_t layers = stack->layers, width = stack->width, room = (layers - layer) * width;
    const int maps = stack->maps;
    UNROLLED for (Activation activation = 0; activation < ACTIVATION_COUNT; activation++) {
        if (activation != stack->activation) continue;
        for (int r = 0; r < rows; r++)
            means[r * layers + layer] = blend_row(activation, maps, width, z + r * SUM_STRIDE, x + r * STATE_STRIDE,
                                                  gates + (r * layers + layer) * width, room);
    }
}

static TARGET void run(const Stack *stack, const float *packed, const Batch *batch) {
    const int width = stack->width, padded = round_up(width, LANES), block_rows = STATE_STRIDE / padded * TILE_ROWS;
    /* The tiles of a block stand side by side in the state, each `padded` columns wide. */
    _Alignas(Vector) float state[TILE_ROWS * STATE_STRIDE], z[TILE_ROWS * SUM_STRIDE];
    for (int r = 0; r < TILE_ROWS; r++) memset(z + r * SUM_STRIDE, 0, (stack->maps * width + LANES) * sizeof(float));

    for (long long first = 0; first < batch->rows; first += block_rows) {
        const Batch block = slice_batch(stack, batch, first, block_rows);
        for (int row = 0; row < block.rows; row++) {
            float *x = state + row % TILE_ROWS * STATE_STRIDE + row / TILE_ROWS * padded;
            store(x + padded - LANES, splat(0));
            memcpy(x, block.x + row * width, width * sizeof(float));
        }
        for (int layer = 0; layer < stack->layers; layer++) {
            const float *weights = packed + layer * packed_layer_floats(stack, LANES);
            for (int row = 0; row < block.rows; row += TILE_ROWS) {
                const Batch tile = slice_batch(stack, &block, row, TILE_ROWS);
                float *x = state + row / TILE_ROWS * padded;
                multiply(tile.rows, stack, x, weights, z);
                blend(tile.rows, stack, layer, z, x, tile.gates, tile.means);
            }
        }
        for (int row = 0; row < block.rows; row++) {
            const float *x = state + row % TILE_ROWS * STATE_STRIDE + row / TILE_ROWS * padded;
            memcpy(block.y + row * width, x, width * sizeof(float));
        }
    }
}

const CpuKernel KERNEL = {NAME, LANES, TILE_ROWS, run};
