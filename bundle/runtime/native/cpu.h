/* The CPU kernels, and the layout of the weights that they read. Nothing here depends on onnxruntime. */
#pragma once

#include <stddef.h>

#include "stack.h"

enum { COMPONENTS = 32 };

/* A row's score is |z|^2 - |z @ components|^2, where z = (row - mean) * weights. */
typedef struct {
    long long values;
    const float *mean, *weights; /* [values] */
    const float *components;     /* [values, COMPONENTS] */
} Gaussian;

typedef struct {
    const char *name;
    int lanes;                             /* Floats in a vector. */
    int (*block_rows)(const Stack *stack); /* A batch that is split at multiples of this runs no slower. */
    void (*run)(const Stack *stack, const float *packed, const Batch *batch);
    void (*score)(const Gaussian *gaussian, long long rows, const float *x, float *scores);
} CpuKernel;

extern const CpuKernel avx512_kernel, avx2_kernel, neon_kernel;

/* Returns the fastest kernel, or the one that HIGHWAY_CPU_KERNEL names, or NULL if this processor cannot run it. */
const CpuKernel *choose_cpu_kernel(void);

/* Copies weights of shape [layers, width + 1, maps, width] into the order in which `kernel` reads them.
 * The caller frees the result, which is NULL if there is no memory.
 *
 * A layer's maps stand side by side as one matrix, whose last row is the biases. It is stored as vertical strips,
 * one vector wide. The last strip is not padded, since a small batch runs only as fast as the weights can be read. */
float *pack_weights(const CpuKernel *kernel, const Stack *stack, const float *weights);

/* Makes this thread flush subnormal numbers to zero, and returns its earlier mode. */
unsigned flush_subnormals(void);
void restore_float_mode(unsigned before);

/* Runs the batch on the calling thread. A row's result does not depend on the other rows, or on its place. */
void run_on_cpu(const CpuKernel *kernel, const Stack *stack, const float *packed, const Batch *batch);

static inline long long min(long long a, long long b) { return a < b ? a : b; }

static inline long long max(long long a, long long b) { return a > b ? a : b; }

static inline long long divide_up(long long a, long long b) { return (a + b - 1) / b; }

static inline long long round_up(long long a, long long multiple) { return divide_up(a, multiple) * multiple; }

/* Each packed layer starts on a vector's boundary. */
static inline size_t packed_layer_floats(const Stack *stack, int lanes) {
    return round_up((stack->width + 1) * stack->maps * stack->width, lanes);
}

/* Returns up to `count` rows of a batch, from row `first`. */
static inline Batch slice_batch(const Stack *stack, const Batch *batch, long long first, long long count) {
    const long long values = first * stack->width;
    return (Batch){min(count, batch->rows - first), batch->x + values, batch->y + values,
                   batch->gates ? batch->gates + values * stack->layers : NULL, batch->means + first * stack->layers};
}
