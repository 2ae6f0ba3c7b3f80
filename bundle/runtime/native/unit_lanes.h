/* The kernel for any number of rows: a vector holds several units of one row.
 *
 * A block is several tiles of TILE_LINES rows, which stand side by side in the state and in z. The sums of a tile stay
 * in registers while it is multiplied by a few strips of weights, and those strips stay in cache for the next tile. */
#pragma once

#include "cpu.h"
#include "vector_math.h"

enum {
    MAX_STRIPS = 8, /* A lone row needs this many independent sums to keep the multipliers busy. */
    MAX_BLOCK_ROWS = 36, /* Enough to pay for weights that come from past the L2 cache, and few enough to share out. */
    /* The strides are constants, which saves registers, and not powers of two, which would share cache sets. */
    STATE_STRIDE = 2048 + 16,
    SUM_STRIDE = INDEPENDENT_MAPS * STATE_STRIDE + 16,
};
_Static_assert(STATE_STRIDE >= MAX_WIDTH + LANES, "the state must hold one tile");

/* The columns that a tile has in the state. In z it has as many for each map. */
static int tile_columns(const Stack *stack) { return round_up(stack->width, LANES); }

static int unit_lanes_block_rows(const Stack *stack) {
    return min(MAX_BLOCK_ROWS, STATE_STRIDE / tile_columns(stack) * TILE_LINES);
}

/* z = x W + b, for some strips of W. `rows` and `strips` are constants at each call, so the loops over them unroll. */
INLINE void multiply_strips(const int rows, const int strips, int width, int last_columns, const float *x,
                            const float *weights, float *z) {
    const size_t strip_floats = (width + 1) * LANES;
    const float *last = weights + (strips - 1) * strip_floats;
    Vector sums[TILE_LINES][MAX_STRIPS], w[MAX_STRIPS];
    FOR_EACH(s, strips, MAX_STRIPS) {
        Vector bias = load(s < strips - 1 ? weights + s * strip_floats + width * LANES : last + width * last_columns);
        FOR_EACH(r, rows, TILE_LINES) sums[r][s] = bias;
    }
    for (const float *end = x + width; x < end; x++, weights += LANES, last += last_columns) {
        FOR_EACH(s, strips, MAX_STRIPS) w[s] = load(s < strips - 1 ? weights + s * strip_floats : last);
        FOR_EACH(r, rows, TILE_LINES) FOR_EACH(s, strips, MAX_STRIPS) sums[r][s] += x[r * STATE_STRIDE] * w[s];
    }
    FOR_EACH(r, rows, TILE_LINES) FOR_EACH(s, strips, MAX_STRIPS) store(z + r * SUM_STRIDE + s * LANES, sums[r][s]);
}

/* Calls the copy of multiply_strips that was compiled for these sizes. */
OUTLINE void multiply_tile(int rows, int strips, int width, int last_columns, const float *x, const float *weights,
                           float *z) {
    UNROLLED for (int r = 1; r <= TILE_LINES; r++) {
        if (r != rows) continue;
        UNROLLED for (int s = 1; s <= MAX_STRIPS; s++)
            if (s == strips && (r == 1 || s <= TILE_VECTORS)) multiply_strips(r, s, width, last_columns, x, weights, z);
    }
}

/* Computes the pre-activations: in each row of z, those of H, then T, then C if it has its own. */
OUTLINE void multiply_tiles(const Stack *stack, int rows, const float *state, const float *weights, float *z) {
    const int width = stack->width, padded = tile_columns(stack), max_strips = rows == 1 ? MAX_STRIPS : TILE_VECTORS;
    for (int columns = stack->maps * width; columns > 0;) {
        /* The last two passes share what is left evenly, since a narrow one would wait on its own sums. */
        const int left = divide_up(columns, LANES);
        const int strips = left <= max_strips ? left : min(max_strips, (left + 1) / 2);
        const int last_columns = min(LANES, columns - (strips - 1) * LANES);
        for (int row = 0, at = 0; row < rows; row += TILE_LINES, at += padded)
            multiply_tile(min(TILE_LINES, rows - row), strips, width, last_columns, state + at, weights,
                          z + at * stack->maps);
        columns -= strips * LANES, z += strips * LANES, weights += strips * LANES * (width + 1);
    }
}

/* Replaces a row's x by y, writes T to `gates` if there are any, and returns its mean.
 *
 * The lanes past the width compute numbers that nothing reads. Those of T land where the next layer's will go, unless
 * that is past the `room` that the row has left. */
INLINE float blend_row(const Activation activation, int maps, int width, const float *z, float *x, float *gates,
                       size_t room) {
    static const float LANE_NUMBERS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Vector total = splat(0);
    for (int unit = 0;; unit += LANES) {
        const Vector odds = smaller_odds(load(z + width + unit));
        const Blend next = blend(activation, maps, load(x + unit), z + unit, width, odds);
        store(x + unit, next.y);
        if (gates) {
            if (room >= (size_t)unit + LANES) store(gates + unit, next.gate);
            else store_first(width - unit, gates + unit, next.gate);
            prefetch_next_layer(gates + unit, width);
        }
        if (unit + LANES >= width)
            return sum_lanes(total + where_less(load(LANE_NUMBERS), splat(width - unit), next.gate, splat(0))) / width;
        total += next.gate;
    }
}

OUTLINE void blend_tile(const Stack *stack, int layer, const float *z, float *x, const Batch *tile) {
    const size_t layers = stack->layers, width = stack->width, room = (layers - layer) * width;
    const int maps = stack->maps, rows = tile->rows;
    float *const gates = tile->gates, *const means = tile->means;
    UNROLLED for (Activation activation = 0; activation < ACTIVATION_COUNT; activation++) {
        if (activation != stack->activation) continue;
        for (size_t r = 0, at = layer; r < (size_t)rows; r++, at += layers, z += SUM_STRIDE, x += STATE_STRIDE)
            means[at] = maps == COUPLED_MAPS && !gates /* The usual case, which is compiled without its branches. */
                ? blend_row(activation, COUPLED_MAPS, width, z, x, NULL, room)
                : blend_row(activation, maps, width, z, x, gates ? gates + at * width : NULL, room);
    }
}

/* The block has at most unit_lanes_block_rows rows. */
OUTLINE void run_with_units_in_lanes(const Stack *stack, const float *packed, const Batch *block) {
    const int width = stack->width, maps = stack->maps, padded = tile_columns(stack), rows = block->rows;
    _Alignas(Vector) float state[TILE_LINES * STATE_STRIDE], z[TILE_LINES * SUM_STRIDE];
    for (int row = 0; row < rows; row++) {
        const int line = row % TILE_LINES, at = row / TILE_LINES * padded;
        store(state + line * STATE_STRIDE + at + padded - LANES, splat(0));
        memcpy(state + line * STATE_STRIDE + at, block->x + row * width, width * sizeof(float));
        memset(z + line * SUM_STRIDE + at * maps, 0, padded * maps * sizeof(float));
    }
    for (int layer = 0; layer < stack->layers; layer++, packed += packed_layer_floats(stack, LANES)) {
        multiply_tiles(stack, rows, state, packed, z);
        for (int row = 0, at = 0; row < rows; row += TILE_LINES, at += padded) {
            const Batch tile = slice_batch(stack, block, row, TILE_LINES);
            blend_tile(stack, layer, z + at * maps, state + at, &tile);
        }
    }
    for (int row = 0; row < rows; row++) {
        const int line = row % TILE_LINES, at = row / TILE_LINES * padded;
        memcpy(block->y + row * width, state + line * STATE_STRIDE + at, width * sizeof(float));
    }
}
