/* The CUDA kernel: the whole stack in one launch. NVRTC compiles it for each chip and each kind of stack.
 *
 * A block takes ROWS rows through every layer, with their state in shared memory. A layer is two steps:
 *   1. Each thread multiplies one slice of the inputs by the weights of one unit, for all of the block's rows. So a
 *      weight is read once a block, neighbouring threads read neighbouring weights, and the serial sums are short.
 *   2. Each thread adds up the slices of a row's unit, and blends it.
 * The weights do not depend on the state, so each chunk of them is requested a chunk early, across layers too. No layer
 * waits for a mean of gates: all of those are taken in parallel at the end. */
#include "stack.h"

__device__ constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

__device__ inline float sigmoid(float z) { return 1 / (1 + expf(-z)); }

template <int ACTIVATION> __device__ inline float activate(float z) {
    switch (ACTIVATION) {
    case RELU: return z < 0 ? 0 : z; /* fmaxf would turn NaN into 0. */
    case TANH: return tanhf(z);
    case ELU: return z < 0 ? expm1f(z) : z;
    case GELU: return 0.5f * z * erfcf(-0.707106781f * z);
    case SILU: return z * sigmoid(z);
    case SIGMOID: return sigmoid(z);
    default: return z;
    }
}

/* Reads one unit's weights for the inputs from `first` on. Those for inputs past the last are 0. */
template <int WIDTH, int CHUNK, int MAPS>
__device__ inline void read_chunk(float (&chunk)[CHUNK][MAPS], const float *__restrict__ unit_weights, int first) {
#pragma unroll
    for (int k = 0; k < CHUNK; k++)
#pragma unroll
        for (int map = 0; map < MAPS; map++)
            chunk[k][map] = first + k < WIDTH ? unit_weights[((first + k) * MAPS + map) * WIDTH] : 0;
}

template <int WIDTH, int MAPS, int ACTIVATION, int ROWS, int THREADS>
__global__ void __launch_bounds__(THREADS, 1)
highway_stack(Batch batch, const float *__restrict__ weights, int layers) {
    static_assert(THREADS >= WIDTH, "each unit needs a thread");
    constexpr int SLICES = smaller(THREADS / WIDTH, divide_up(WIDTH, 8)), SLICE = divide_up(WIDTH, SLICES);
    /* Two chunks are in registers at once, beside the sums. */
    constexpr int CHUNKS = divide_up(SLICE, (ROWS == 1 ? 32 : 26) / MAPS), CHUNK = divide_up(SLICE, CHUNKS);
    constexpr int PADDED = SLICES * CHUNKS * CHUNK, LAYER_FLOATS = (WIDTH + 1) * MAPS * WIDTH;
    /* An input's rows are adjacent, so that one load gives four of them. */
    alignas(16) __shared__ float state[PADDED][ROWS];
    __shared__ float partial_sums[SLICES][ROWS][MAPS][WIDTH];

    const int thread = threadIdx.x, slice = thread / WIDTH, unit = thread % WIDTH, first_input = slice * CHUNKS * CHUNK;
    const bool multiplies = slice < SLICES;
    const long long first_row = (long long)blockIdx.x * ROWS;
    const int rows = batch.rows - first_row < ROWS ? batch.rows - first_row : ROWS;

    float next[CHUNK][MAPS];
    if (multiplies) read_chunk<WIDTH>(next, weights + unit, first_input);
    for (int at = thread; at < ROWS * PADDED; at += THREADS) {
        const int row = at / PADDED, input = at % PADDED;
        state[input][row] = row < rows && input < WIDTH ? batch.x[(first_row + row) * WIDTH + input] : 0;
    }
    __syncthreads();

    for (int layer = 0; layer < layers; layer++, weights += LAYER_FLOATS) {
        if (multiplies) {
            float biases[MAPS], sums[ROWS][MAPS] = {};
#pragma unroll
            for (int map = 0; map < MAPS; map++) biases[map] = slice ? 0 : weights[(WIDTH * MAPS + map) * WIDTH + unit];
#pragma unroll 1
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                const int first = first_input + chunk * CHUNK;
                float current[CHUNK][MAPS];
#pragma unroll
                for (int at = 0; at < CHUNK * MAPS; at++) current[at / MAPS][at % MAPS] = next[at / MAPS][at % MAPS];
                if (chunk + 1 < CHUNKS) read_chunk<WIDTH>(next, weights + unit, first + CHUNK);
                else if (layer + 1 < layers) read_chunk<WIDTH>(next, weights + LAYER_FLOATS + unit, first_input);
#pragma unroll
                for (int k = 0; k < CHUNK; k++)
#pragma unroll
                    for (int at = 0; at < ROWS * MAPS; at++)
                        sums[at / MAPS][at % MAPS] += state[first + k][at / MAPS] * current[k][at % MAPS];
            }
#pragma unroll
            for (int at = 0; at < ROWS * MAPS; at++)
                partial_sums[slice][at / MAPS][at % MAPS][unit] = sums[at / MAPS][at % MAPS] + biases[at % MAPS];
        }
        __syncthreads();

        for (int at = thread; at < rows * WIDTH; at += THREADS) {
            const int row = at / WIDTH, column = at % WIDTH;
            float z[MAPS] = {};
#pragma unroll
            for (int part = 0; part < SLICES * MAPS; part++)
                z[part % MAPS] += partial_sums[part / MAPS][row][part % MAPS][column];
            /* sigmoid(-z) is 1 - T, and keeps its digits where T is close to 1. */
            const float t = sigmoid(z[1]), c = sigmoid(MAPS == COUPLED_MAPS ? -z[1] : z[MAPS - 1]);
            state[column][row] = activate<ACTIVATION>(z[0]) * t + state[column][row] * c;
            batch.gates[((first_row + row) * layers + layer) * WIDTH + column] = t;
        }
        __syncthreads();
    }

    for (int at = thread; at < rows * WIDTH; at += THREADS)
        batch.y[first_row * WIDTH + at] = state[at % WIDTH][at / WIDTH];
    /* The last barrier made the block's gates visible to all of its threads. */
    for (int at = thread; at < rows * layers; at += THREADS) {
        const float *gates = batch.gates + (first_row * layers + at) * WIDTH;
        float totals[8] = {};
#pragma unroll 4
        for (int first = 0; first < WIDTH; first += 8)
#pragma unroll
            for (int part = 0; part < 8; part++) totals[part] += first + part < WIDTH ? gates[first + part] : 0;
        float total = 0;
#pragma unroll
        for (int part = 0; part < 8; part++) total += totals[part];
        batch.means[first_row * layers + at] = total / WIDTH;
    }
}
