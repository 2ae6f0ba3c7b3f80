/* Multiply-adds on registers alone, in enough independent sums that nothing waits: a core's arithmetic limit. */
typedef float Vector __attribute__((vector_size(4 * LANES)));

enum { SUMS = 12 };

float multiply_add(long products) {
    static volatile float seed = 0.5f;
    Vector sums[SUMS], factor = seed + (Vector){0}, total = {0};
    for (int n = 0; n < SUMS; n++) sums[n] = factor + (float)n;
    for (; products > 0; products -= SUMS * LANES)
#pragma GCC unroll 12
        for (int n = 0; n < SUMS; n++) sums[n] = sums[n] * factor + factor;
    for (int n = 0; n < SUMS; n++) total += sums[n];
    return total[0];
}
