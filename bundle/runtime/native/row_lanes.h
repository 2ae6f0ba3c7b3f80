/* The kernel for a full block of rows: a vector holds one unit of several rows.
 *
 * No lane is wasted whatever the width, and a mean needs no sum across lanes. The price is transposing the gates. */
#pragma once

#include "cpu.h"
#include "vector_math.h"

enum {
    ROW_LANES_BLOCK = TILE_VECTORS * LANES,
    MAX_ROW_LANES_WIDTH = 96, /* A wider block's state leaves the L1 cache, and wide layers waste few lanes anyway. */
};

/* One unit's values in each row of the block. */
typedef union {
    Vector vectors[TILE_VECTORS];
    float rows[ROW_LANES_BLOCK];
} Column;

/* z = x W + b, for some columns of one strip of W. `columns` is a constant at each call, so the loops unroll. */
INLINE void multiply_columns(const int columns, int width, const Column *x, const float *weights, int stride,
                             Column *z) {
    Vector sums[TILE_LINES][TILE_VECTORS];
    FOR_EACH(c, columns, TILE_LINES)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[c][v] = splat(weights[width * stride + c]);
    for (const Column *end = x + width; x < end; x++, weights += stride)
        FOR_EACH(c, columns, TILE_LINES)
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[c][v] += weights[c] * x->vectors[v];
    FOR_EACH(c, columns, TILE_LINES)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(z[c].rows + v * LANES, sums[c][v]);
}

/* Computes the pre-activations: a column for each unit of H, then of T, then of C if it has its own. */
OUTLINE void multiply_block(const Stack *stack, const Column *x, const float *weights, Column *z) {
    for (int left = stack->maps * stack->width; left > 0; left -= LANES, weights += LANES * (stack->width + 1)) {
        const int strip_columns = min(LANES, left);
        for (int done = 0, count; done < strip_columns; done += count, z += count) {
            count = min(TILE_LINES, strip_columns - done);
            UNROLLED for (int columns = 1; columns <= TILE_LINES; columns++)
                if (columns == count) multiply_columns(columns, stack->width, x, weights + done, strip_columns, z);
        }
    }
}

INLINE void blend_columns(const Activation activation, int maps, int width, Column *z, const Column *odds, Column *x) {
    for (const Column *end = x + width; x < end; x++, z++, odds++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const Blend next =
                blend(activation, maps, x->vectors[v], z->rows + v * LANES, width * ROW_LANES_BLOCK, odds->vectors[v]);
            x->vectors[v] = next.y, z->vectors[v] = next.gate;
        }
}

/* Adds the gates in the order that `blend_row` does, so that a row has the same mean in any batch. */
INLINE void average_columns(int width, const Column *gates, Column *means) {
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
        Vector totals[LANES] = {0};
        for (int first = 0; first < width; first += LANES)
            UNROLLED for (int n = 0; n < LANES; n++)
                if (first + n < width) totals[n] += gates[first + n].vectors[v];
        UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
            UNROLLED for (int n = 0; n < half; n++) totals[n] += totals[n + half];
        means->vectors[v] = totals[0] / (float)width;
    }
}

/* Replaces x by y, and the first columns of z by T. */
OUTLINE void blend_block(const Stack *stack, Column *z, Column *x, Column *means) {
    /* In one loop, each vector would be too long a chain of steps for the processor to overlap with the next. */
    const int width = stack->width;
    Column odds[MAX_ROW_LANES_WIDTH];
    for (int c = 0; c < width; c++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) odds[c].vectors[v] = smaller_odds(z[width + c].vectors[v]);
    UNROLLED for (Activation activation = 0; activation < ACTIVATION_COUNT; activation++) {
        if (activation != stack->activation) continue;
        if (stack->maps == COUPLED_MAPS) blend_columns(activation, COUPLED_MAPS, width, z, odds, x);
        else blend_columns(activation, INDEPENDENT_MAPS, width, z, odds, x);
    }
    average_columns(width, z, means);
}

/* Interleaving the two halves of a square log2(LANES) times transposes it. */
INLINE void transpose(Vector square[LANES]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        Vector mixed[LANES];
        UNROLLED for (int n = 0; n < LANES / 2; n++) {
            mixed[2 * n] = interleave_low(square[n], square[n + LANES / 2]);
            mixed[2 * n + 1] = interleave_high(square[n], square[n + LANES / 2]);
        }
        UNROLLED for (int n = 0; n < LANES; n++) square[n] = mixed[n];
    }
}

/* Writes `count` columns as rows that are `stride` floats apart. */
OUTLINE void write_rows(const Column *columns, int count, float *to, size_t stride) {
    if (count < LANES) {
        for (int c = 0; c < count; c++)
            for (int row = 0; row < ROW_LANES_BLOCK; row++) to[row * stride + c] = columns[c].rows[row];
        return;
    }
    for (int v = 0; v < TILE_VECTORS; v++, to += LANES * stride) {
        for (int next = 0; next < count; next += LANES) {
            const size_t first = min(next, count - LANES); /* The last square overlaps the one before it. */
            Vector square[LANES];
            UNROLLED for (int n = 0; n < LANES; n++) square[n] = columns[first + n].vectors[v];
            transpose(square);
            float *row = to + first;
            UNROLLED for (int n = 0; n < LANES; n++, row += stride) {
                store(row, square[n]);
                prefetch_next_layer(row, count);
            }
        }
    }
}

OUTLINE void run_with_rows_in_lanes(const Stack *stack, const float *packed, const Batch *block) {
    const int width = stack->width, layers = stack->layers;
    Column x[MAX_ROW_LANES_WIDTH], z[INDEPENDENT_MAPS * MAX_ROW_LANES_WIDTH], means[LANES];
    for (int row = 0; row < ROW_LANES_BLOCK; row++)
        for (int unit = 0; unit < width; unit++) x[unit].rows[row] = block->x[row * width + unit];
    for (int layer = 0; layer < layers; layer++, packed += packed_layer_floats(stack, LANES)) {
        const int waiting = layer % LANES; /* Means are written a square at a time. */
        multiply_block(stack, x, packed, z);
        blend_block(stack, z, x, &means[waiting]);
        if (block->gates) write_rows(z, width, block->gates + layer * width, (size_t)layers * width);
        if (waiting == LANES - 1 || layer == layers - 1)
            write_rows(means, waiting + 1, block->means + layer - waiting, layers);
    }
    write_rows(x, width, block->y, width);
}
