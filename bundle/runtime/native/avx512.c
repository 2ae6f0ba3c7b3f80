/* The CPU kernel for AVX-512: 32 registers of 16 floats. */
#if defined(__x86_64__)
#include <immintrin.h>

#define KERNEL avx512_kernel
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,avx2,fma")))
enum { LANES = 16, TILE_ROWS = 6, TILE_STRIPS = 4 };
typedef __m512 Vector;

#define at_least(floor, v) _mm512_max_ps(floor, v)
#define where_less(a, b, then, otherwise) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then)
#define sum_lanes(v) _mm512_reduce_add_ps(v)

#include "cpu_kernel.h"
#endif
