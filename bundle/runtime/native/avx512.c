/* The CPU kernel for AVX-512: 32 registers of 16 floats. */
#if defined(__x86_64__)
#include <immintrin.h>

#define KERNEL avx512_kernel
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx2,fma")))
enum { LANES = 16, TILE_LINES = 6, TILE_VECTORS = 4 };
typedef __m512 Vector;

#define at_least(floor, v) _mm512_max_ps(floor, v)
#define where_less(a, b, then, otherwise) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then)
#define interleave(a, b, n) _mm512_permutex2var_ps(a, _mm512_add_epi32(_mm512_set1_epi32(n), \
    _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)), b)
#define interleave_low(a, b) interleave(a, b, 0)
#define interleave_high(a, b) interleave(a, b, 8)

static inline TARGET float sum_lanes(Vector v) {
    const __m256 eight = _mm512_castps512_ps256(v) + (__m256)_mm512_extractf64x4_pd((__m512d)v, 1);
    const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

#include "cpu_kernel.h"
#endif
