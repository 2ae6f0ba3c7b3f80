/* The CPU kernel for AVX2 with FMA: 16 registers of 8 floats. */
#if defined(__x86_64__)
#include <immintrin.h>

#define KERNEL avx2_kernel
#define NAME "avx2"
#define TARGET __attribute__((target("avx2,fma")))
enum { LANES = 8, TILE_LINES = 4, TILE_VECTORS = 3 };
typedef __m256 Vector;

#define at_least(floor, v) _mm256_max_ps(floor, v)
#define where_less(a, b, then, otherwise) _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
#define interleave_low(a, b) _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20)
#define interleave_high(a, b) _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31)

static inline TARGET float sum_lanes(Vector v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

#include "cpu_kernel.h"
#endif
