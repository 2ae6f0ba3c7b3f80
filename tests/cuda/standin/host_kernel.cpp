// Runs KERNEL, an instance of stack.cu's template, with a host thread for each thread of a block.
#include <math.h>
#include <pthread.h>

static thread_local struct { int x; } threadIdx, blockIdx;
static pthread_barrier_t barrier;

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() pthread_barrier_wait(&barrier)
#include "stack.cu"

extern "C" void run_on_host(int blocks, int threads, Batch batch, const float *weights, int layers) {
    struct Thread { pthread_t id; int index, blocks; Batch batch; const float *weights; int layers; } team[1024];
    auto run = [](void *argument) -> void * {
        const Thread &thread = *static_cast<Thread *>(argument);
        threadIdx.x = thread.index;
        for (blockIdx.x = 0; blockIdx.x < thread.blocks; blockIdx.x++) {
            KERNEL(thread.batch, thread.weights, thread.layers);
            __syncthreads(); // The next block has the same shared memory.
        }
        return nullptr;
    };
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 1 << 17);
    pthread_barrier_init(&barrier, nullptr, threads);
    for (int n = 0; n < threads; n++) {
        team[n] = {0, n, blocks, batch, weights, layers};
        pthread_create(&team[n].id, &small_stack, run, &team[n]);
    }
    for (int n = 0; n < threads; n++) pthread_join(team[n].id, nullptr);
    pthread_barrier_destroy(&barrier);
}
