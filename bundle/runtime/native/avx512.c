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
#define sum_lanes(v) _mm512_reduce_add_ps(v)

#include "cpu_kernel.h"
#endif
