#include "cpu.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* Returns the kernels that this processor can run, the fastest first, and then NULL. */
static const CpuKernel *const *usable_kernels(void) {
#if defined(__x86_64__)
    static const CpuKernel *const kernels[] = {&avx512_kernel, &avx2_kernel, NULL};
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return kernels + 2;
    return __builtin_cpu_supports("avx512f") ? kernels : kernels + 1;
#elif defined(__aarch64__)
    static const CpuKernel *const kernels[] = {&neon_kernel, NULL};
    return kernels;
#else
    static const CpuKernel *const kernels[] = {NULL};
    return kernels;
#endif
}

const CpuKernel *choose_cpu_kernel(void) {
    const char *wanted = getenv("HIGHWAY_CPU_KERNEL");
    const CpuKernel *const *kernel = usable_kernels();
    while (*kernel && wanted && *wanted && strcmp(wanted, (*kernel)->name)) kernel++;
    return *kernel;
}

/* Weights that nearly fill the L2 cache evict each other unless their pages are contiguous, as a huge page's are. */
static float *allocate(size_t bytes) {
#if defined(MADV_HUGEPAGE)
    if (bytes >= HUGE_PAGE / 4) {
        float *memory = aligned_alloc(HUGE_PAGE, round_up(bytes, HUGE_PAGE));
        if (memory) madvise(memory, round_up(bytes, HUGE_PAGE), MADV_HUGEPAGE); /* Only a hint, so it may fail. */
        return memory;
    }
#endif
    return aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
}

float *pack_weights(const CpuKernel *kernel, const Stack *stack, const float *weights) {
    const int rows = stack->width + 1, columns = stack->maps * stack->width, lanes = kernel->lanes;
    const size_t layer_floats = packed_layer_floats(stack, lanes);
    const size_t bytes = sizeof(float) * (stack->layers * layer_floats + lanes); /* The last load is a whole vector. */
    float *packed = allocate(bytes);
    if (!packed) return NULL;
    memset(packed, 0, bytes);

    for (int layer = 0; layer < stack->layers; layer++, weights += rows * columns) {
        float *to = packed + layer * layer_floats;
        for (int first = 0; first < columns; first += lanes) {
            const int count = min(lanes, columns - first);
            for (int row = 0; row < rows; row++, to += count)
                memcpy(to, weights + row * columns + first, count * sizeof(float));
        }
    }
    return packed;
}

/* A shut gate makes subnormal numbers, and each would cost some x86 processors about a hundred cycles. */
unsigned flush_subnormals(void) {
#if defined(__x86_64__)
    const unsigned before = _mm_getcsr();
    _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return before;
#else
    return 0;
#endif
}

void restore_float_mode(unsigned before) {
#if defined(__x86_64__)
    _mm_setcsr(before);
#else
    (void)before;
#endif
}

void run_on_cpu(const CpuKernel *kernel, const Stack *stack, const float *packed, const Batch *batch) {
    const unsigned before = flush_subnormals();
    kernel->run(stack, packed, batch);
    restore_float_mode(before);
}
