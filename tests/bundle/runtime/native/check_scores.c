/* Holds the CPU kernel's scores to doubles. Each array has its exact size, so that a sanitizer sees past it. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu.h"

enum { NO_SUCH_KERNEL = 77 };

static float *random_floats(size_t count) {
    float *numbers = malloc(count * sizeof(float));
    for (size_t n = 0; n < count; n++) numbers[n] = rand() / (float)RAND_MAX - 0.5f;
    return numbers;
}

static int is_right(const Gaussian *gaussian, const float *row, float score) {
    double total = 0, explained = 0, projected[COMPONENTS] = {0};
    for (int at = 0; at < gaussian->values; at++) {
        const double z = ((double)row[at] - gaussian->mean[at]) * gaussian->weights[at];
        total += z * z;
        for (int c = 0; c < COMPONENTS; c++) projected[c] += z * gaussian->components[at * COMPONENTS + c];
    }
    for (int c = 0; c < COMPONENTS; c++) explained += projected[c] * projected[c];
    return __builtin_fabs(score - (total - explained)) <= 1e-5 * (total + explained);
}

int main(void) {
    const CpuKernel *kernel = choose_cpu_kernel();
    if (!kernel) return NO_SUCH_KERNEL;
    for (int values = 1; values <= 530; values++) {
        const int rows = values % 27;
        float *mean = random_floats(values), *weights = random_floats(values), *x = random_floats(rows * values);
        float *components = random_floats(values * COMPONENTS), *scores = random_floats(rows);
        const Gaussian gaussian = {values, mean, weights, components};
        kernel->score(&gaussian, rows, x, scores);
        for (int row = 0; row < rows; row++) {
            if (is_right(&gaussian, x + row * values, scores[row])) continue;
            fprintf(stderr, "row %d of %d, with %d values, has a wrong score\n", row, rows, values);
            return 1;
        }
        free(mean), free(weights), free(x), free(components), free(scores);
    }
    return 0;
}
