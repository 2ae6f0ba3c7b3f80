/* The kernel that scores rows for the check for unusual ones. It reads each row once, where standard nodes make five
 * passes over the batch. A tile's sums stay in registers, and its standardised values in the L1 cache. */
#pragma once

#include "cpu.h"
#include "vector_math.h"

enum {
    COMPONENT_VECTORS = COMPONENTS / LANES,
    SCORED_ROWS = TILE_LINES * TILE_VECTORS / COMPONENT_VECTORS,
    SCORED_VALUES = 256, /* Of each row, at a time. */
};

/* Writes z = (x - mean) * weights for `count` values, and returns the sum of their squares. */
INLINE float standardise(int count, const float *x, const float *mean, const float *weights, float *z) {
    Vector squares = splat(0);
    int at = 0;
    for (; at + LANES <= count; at += LANES) {
        const Vector v = (load(x + at) - load(mean + at)) * load(weights + at);
        store(z + at, v);
        squares += v * v;
    }
    float total = sum_lanes(squares);
    for (; at < count; at++) {
        z[at] = (x[at] - mean[at]) * weights[at];
        total += z[at] * z[at];
    }
    return total;
}

/* `rows` is a constant at each call, so the loops over it unroll. */
INLINE void score_tile(const int rows, const Gaussian *gaussian, const float *x, float *scores) {
    float z[SCORED_ROWS][SCORED_VALUES], totals[SCORED_ROWS] = {0};
    Vector sums[SCORED_ROWS][COMPONENT_VECTORS] = {0};
    const float *components = gaussian->components;
    const float *ahead = x + rows * gaussian->values; /* The next tile, which is fetched meanwhile. */
    for (long long first = 0; first < gaussian->values; first += SCORED_VALUES) {
        const int count = min(SCORED_VALUES, gaussian->values - first);
        for (int r = 0; r < rows; r++)
            totals[r] += standardise(count, x + r * gaussian->values + first, gaussian->mean + first,
                                     gaussian->weights + first, z[r]);
        for (int at = 0; at < count; at++, components += COMPONENTS, ahead += rows) {
            __builtin_prefetch(ahead);
            UNROLLED for (int v = 0; v < COMPONENT_VECTORS; v++)
                FOR_EACH(r, rows, SCORED_ROWS) sums[r][v] += z[r][at] * load(components + v * LANES);
        }
    }
    FOR_EACH(r, rows, SCORED_ROWS) {
        Vector explained = splat(0);
        UNROLLED for (int v = 0; v < COMPONENT_VECTORS; v++) explained += sums[r][v] * sums[r][v];
        scores[r] = totals[r] - sum_lanes(explained);
    }
}

static TARGET void score(const Gaussian *gaussian, long long rows, const float *x, float *scores) {
    long long row = 0;
    for (; row + SCORED_ROWS <= rows; row += SCORED_ROWS)
        score_tile(SCORED_ROWS, gaussian, x + row * gaussian->values, scores + row);
    for (; row < rows; row++) score_tile(1, gaussian, x + row * gaussian->values, scores + row);
}
