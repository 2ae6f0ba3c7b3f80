/* The sigmoid, the activations and the blend, on vectors. Each keeps NaN, and is good to a few roundings. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "stack.h"

#define INLINE static inline TARGET __attribute__((always_inline))
#define OUTLINE static TARGET __attribute__((noinline)) /* So that its loops have the registers to themselves. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
/* An unrolled loop to `count`, which is a constant only once inlined. Clang unrolls too late without a fixed limit, and
 * then leaves arrays of vectors in memory. */
#define FOR_EACH(index, count, limit) UNROLLED for (int index = 0; index < limit; index++) if (index < count)

typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
static const uint32_t SIGN_BIT = 0x80000000;

INLINE Vector splat(float number) { return number - (Vector){0}; }

INLINE Vector load(const float *from) {
    Vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(float *to, Vector v) { memcpy(to, &v, sizeof v); }

INLINE void store_first(int count, float *to, Vector v) { memcpy(to, &v, count * sizeof(float)); }

/* The gates of neighbouring rows are too far apart for the processor to guess where the next stores will go. */
INLINE void prefetch_next_layer(const float *gates, int width) { __builtin_prefetch(gates + width + LANES - 1, 1, 2); }

INLINE Vector minus_abs(Vector v) { return (Vector)((Bits)v | SIGN_BIT); }

INLINE Vector where_negative(Vector v, Vector then, Vector otherwise) {
    return where_less(v, splat(0), then, otherwise);
}

/* exp(v) = power * (1 + rest), in two parts so that expm1 loses no digits. */
typedef struct {
    Vector power, rest;
} Exponential;

/* For v <= 0. With v = n ln 2 + r, the power is 2^n, and the rest is a minimax polynomial in r.
 * At -88 the power's exponent field is zero, so the result is exactly 0 from there down. */
INLINE Exponential exponential(Vector v) {
    const float ROUNDER = 0x1.8p23f + 127; /* Adding it rounds to a whole number, and leaves n + 127 in the low bits. */
    v = at_least(splat(-88), v);
    Vector rounded = v * 1.44269504f + ROUNDER, r = v - (rounded - ROUNDER) * 0.693147181f;
    Vector rest = r * (1 + r * (0.499992318f + r * (0.166671145f + r * (0.041890114f + r * 0.00831252511f))));
    return (Exponential){(Vector)((Bits)rounded << 23), rest};
}

INLINE Vector exp_of_negative(Vector v) {
    Exponential e = exponential(v);
    return e.power * e.rest + e.power;
}

INLINE Vector expm1_of_negative(Vector v) {
    Exponential e = exponential(v);
    return e.power * e.rest + (e.power - 1);
}

typedef struct {
    Vector value, complement;
} Sigmoid;

/* The first half of a sigmoid's work: the odds of its smaller side. */
INLINE Vector smaller_odds(Vector z) { return exp_of_negative(minus_abs(z)); }

/* Both are in [0, 1], and the smaller keeps its relative accuracy, which `1 - value` would lose. */
INLINE Sigmoid finish_sigmoid(Vector z, Vector odds) {
    Vector larger = 1 / (1 + odds), smaller = odds * larger;
    return (Sigmoid){where_negative(z, smaller, larger), where_negative(z, larger, smaller)};
}

INLINE Sigmoid sigmoid(Vector z) { return finish_sigmoid(z, smaller_odds(z)); }

INLINE Vector hyperbolic_tangent(Vector z) {
    Vector m = expm1_of_negative(2 * minus_abs(z)), of_minus_abs = m / (2 + m);
    return where_negative(z, of_minus_abs, -of_minus_abs);
}

/* The standard normal distribution function, by formula 26.2.17 of Abramowitz and Stegun. */
INLINE Vector normal_cdf(Vector z) {
    Vector t = 1 / (1 - 0.2316419f * minus_abs(z));
    Vector series = 0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    Vector density = 0.398942280f * exp_of_negative(-0.5f * z * z), tail = density * t * series;
    return where_negative(z, tail, 1 - tail);
}

INLINE Vector activate(Activation activation, Vector z) {
    switch (activation) {
    case RELU: return at_least(splat(0), z);
    case TANH: return hyperbolic_tangent(z);
    case ELU: return where_negative(z, expm1_of_negative(minus_abs(z)), z);
    case GELU: return z * normal_cdf(z);
    case SILU: return z * sigmoid(z).value;
    case SIGMOID: return sigmoid(z).value;
    default: return z;
    }
}

typedef struct {
    Vector y, gate;
} Blend;

/* y = H*T + x*C. The pre-activations of H, T and C start at z, and are `stride` floats apart.
 * `gate_odds` is `smaller_odds` of T's. */
INLINE Blend blend(Activation activation, int maps, Vector x, const float *z, int stride, Vector gate_odds) {
    Vector h = activate(activation, load(z));
    Sigmoid t = finish_sigmoid(load(z + stride), gate_odds);
    Vector c = maps == COUPLED_MAPS ? t.complement : sigmoid(load(z + 2 * stride)).value;
    return (Blend){h * t.value + x * c, t.value};
}
