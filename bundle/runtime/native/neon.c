/* The CPU kernel for NEON: 32 registers of 4 floats. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define KERNEL neon_kernel
#define NAME "neon"
#define TARGET
enum { LANES = 4, TILE_LINES = 4, TILE_VECTORS = 4 };
typedef float32x4_t Vector;

#define at_least(floor, v) vmaxq_f32(floor, v)
#define where_less(a, b, then, otherwise) vbslq_f32(vcltq_f32(a, b), then, otherwise)
#define interleave_low(a, b) vzip1q_f32(a, b)
#define interleave_high(a, b) vzip2q_f32(a, b)
#define sum_lanes(v) vaddv_f32(vget_low_f32(v) + vget_high_f32(v))

#include "cpu_kernel.h"
#endif
