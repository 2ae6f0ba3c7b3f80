/* Runs the CPU kernel on cases from standard input, with no onnxruntime, so that it can be built for a sanitizer or an
 * emulator. Each array is allocated at its exact size, so that the sanitizer sees any access past it. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu.h"

static float *floats(size_t count) { return malloc(count * sizeof(float)); }

int main(void) {
    const CpuKernel *kernel = choose_cpu_kernel();
    struct { int rows, layers, width, maps, activation, with_gates; } c;
    while (kernel && fread(&c, sizeof c, 1, stdin)) {
        const Stack stack = {c.layers, c.width, c.maps, c.activation};
        const size_t values = c.rows * c.width, weight_count = c.layers * (c.width + 1) * c.maps * c.width;
        float *x = floats(values), *weights = floats(weight_count);
        if (fread(x, 4, values, stdin) + fread(weights, 4, weight_count, stdin) != values + weight_count) return 1;

        float *packed = pack_weights(kernel, &stack, weights), *gates = c.with_gates ? floats(values * c.layers) : NULL;
        const Batch batch = {c.rows, x, floats(values), gates, floats(c.rows * c.layers)};
        run_on_cpu(kernel, &stack, packed, &batch);

        fwrite(batch.y, 4, values, stdout);
        if (gates) fwrite(gates, 4, values * c.layers, stdout);
        fwrite(batch.means, 4, c.rows * c.layers, stdout);
        fflush(stdout);
        free(x), free(weights), free(packed), free(batch.y), free(gates), free(batch.means);
    }
    return !kernel;
}
