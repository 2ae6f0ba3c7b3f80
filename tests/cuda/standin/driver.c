/* The part of the CUDA driver that the fused operator uses. It is given NVRTC's real machine code, and for each kernel
 * that is asked for, builds the same instance of stack.cu for the host, with host_kernel.cpp.
 *
 * STANDIN_KERNEL_SOURCE   the folder of stack.cu
 * STANDIN_KERNEL_CACHE    a folder for what is built
 * STANDIN_SKIPS_KERNEL    the fused kernel is counted like any other, and not run */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack.h"
#include "standin.h"

enum { INVALID_VALUE = 1, INVALID_IMAGE = 200, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900, MAX_THREADS = 1024 };

long modules_loaded, fused_launches;

typedef void HostKernel(int blocks, int threads, Batch batch, const float *weights, int layers);
typedef struct { HostKernel *kernel; int blocks, threads, layers; Batch batch; const float *weights; } Launch;

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuGetExportTable() { return NOT_FOUND; } /* NVRTC asks for the driver's cache. */
int cuDeviceGetAttribute(int *value, int attribute, int gpu) { return cudaDeviceGetAttribute(value, attribute, gpu); }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (status) *status = !*function;
    return 0;
}

int cuModuleLoadData(void **module, const char *image) {
    if (is_capturing()) return CAPTURE_UNSUPPORTED;
    if (memcmp(image, "\177ELF", 4)) return INVALID_IMAGE;
    modules_loaded++;
    return !(*module = malloc(8));
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
    if (getenv("STANDIN_SKIPS_KERNEL")) return *function = module, 0;
    char library[512], command[2048];
    snprintf(library, sizeof library, "%s/%s.so", getenv("STANDIN_KERNEL_CACHE"), name);
    snprintf(command, sizeof command,
             "g++ -O1 -shared -fPIC -I'%s' -DKERNEL=\"$(c++filt -p %s)\" '%s' -o '%s.%d' && mv '%s.%d' '%s'",
             getenv("STANDIN_KERNEL_SOURCE"), name, HOST_KERNEL, library, getpid(), library, getpid(), library);
    if (access(library, F_OK) && system(command)) return NOT_FOUND;
    return (*function = dlsym(dlopen(library, RTLD_NOW), "run_on_host")) ? 0 : NOT_FOUND;
}

static void run(void *arguments) {
    const Launch *l = arguments;
    l->kernel(l->blocks, l->threads, l->batch, l->weights, l->layers);
}

int cuLaunchKernel(HostKernel *kernel, int grid_x, int grid_y, int grid_z, int block_x, int block_y, int block_z,
                   int shared_bytes, void *stream, void **arguments) {
    if (grid_x < 1 || block_x < 1 || block_x > MAX_THREADS || grid_y * grid_z * block_y * block_z != 1)
        return INVALID_VALUE;
    Launch l = {kernel, grid_x, block_x, *(int *)arguments[2], *(Batch *)arguments[0], *(float **)arguments[1]};
    fused_launches++;
    note_rows(l.batch.rows);
    if (is_capturing() && !stream) return run(&l), 0; /* Only the session's own stream is being captured. */
    return launch(getenv("STANDIN_SKIPS_KERNEL") ? NULL : run, &l, sizeof l);
}
