/* The CPU kernel. avx512.c, avx2.c and neon.c each include it, to compile it at their own vector width. They define:
 *
 *   KERNEL, NAME, TARGET        the kernel's variable and name, and the attribute that enables its instructions
 *   Vector, LANES               a vector of floats
 *   TILE_LINES, TILE_VECTORS    the sums that fit in the registers together: so many lines of so many vectors
 *   at_least(floor, v)          the maximum, which is NaN where v is
 *   interleave_low(a, b)        a[0], b[0], a[1], b[1] and so on, and interleave_high for the second halves
 *   sum_lanes(v)                adds the upper half of the lanes to the lower, until one is left
 *   where_less(a, b, then, otherwise)
 *
 * Rows go through the whole stack a block at a time, so the block's state and one layer's weights stay in cache.
 * There are two ways to fill a vector's lanes. Both add up in one order, and so give the same y, T and means. */
#include "mahalanobis.h"
#include "row_lanes.h"
#include "unit_lanes.h"

static int block_rows(const Stack *stack) {
    return stack->width <= MAX_ROW_LANES_WIDTH ? ROW_LANES_BLOCK : unit_lanes_block_rows(stack);
}

static TARGET void run(const Stack *stack, const float *packed, const Batch *batch) {
    for (long long done = 0; done < batch->rows;) {
        const int by_rows = stack->width <= MAX_ROW_LANES_WIDTH && batch->rows - done >= ROW_LANES_BLOCK;
        const Batch block = slice_batch(stack, batch, done, by_rows ? ROW_LANES_BLOCK : unit_lanes_block_rows(stack));
        (by_rows ? run_with_rows_in_lanes : run_with_units_in_lanes)(stack, packed, &block);
        done += block.rows;
    }
}

const CpuKernel KERNEL = {NAME, LANES, block_rows, run, score};
