/* Just enough of the CUDA runtime for onnxruntime's real CUDA provider to load, place nodes, capture and replay on a
 * machine with no GPU. Its memory is the host's.
 *
 * STANDIN_CHIP            the compute capability, 90 by default
 * STANDIN_REFUSES_CAPTURE every capture fails
 * STANDIN_CAPTURE_SPOILS  a capture makes earlier graphs do nothing: "all", or only the "smaller" ones
 * STANDIN_FAULTS          a folder. While it has a file "full", no device memory can be had. The first process to find a
 *                         file "700" removes it, and from then on gets that error, as after an illegal address. */
#include <driver_types.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

long kernel_launches, graph_captures, graph_replays, copies, device_bytes, peak_device_bytes;

typedef struct Step {
    void (*run)(void *);
    struct Step *next;
    char arguments[];
} Step;

typedef struct Graph {
    Step *first, **end;
    long long rows;
    struct Graph *earlier;
} Graph;

static __thread Graph *capture;
static Graph *newest;

int is_capturing(void) { return capture != NULL; }
void note_rows(long long rows) { if (capture) capture->rows = rows; }

void enqueue(void (*run)(void *), const void *arguments, size_t bytes) {
    if (!capture) return run((void *)arguments);
    Step *step = calloc(1, sizeof(Step) + bytes);
    step->run = run;
    memcpy(step->arguments, arguments, bytes);
    *capture->end = step, capture->end = &step->next;
}

int launch(void (*step)(void *), const void *arguments, size_t bytes) {
    kernel_launches++;
    if (step) enqueue(step, arguments, bytes);
    return 0;
}

static int has_fault(const char *name, int (*test)(const char *path)) {
    char path[4096];
    if (!getenv("STANDIN_FAULTS")) return 0;
    snprintf(path, sizeof path, "%s/%s", getenv("STANDIN_FAULTS"), name);
    return !test(path);
}
static int find(const char *path) { return access(path, F_OK); }

static int lasting_error(void) {
    static int error;
    if (!error && has_fault("700", unlink)) error = cudaErrorIllegalAddress;
    return error;
}

static int allocate(void **p, size_t n) {
    return capture ? cudaErrorStreamCaptureUnsupported : posix_memalign(p, 256, n);
}
static int handle(void **h) { return !(*h = malloc(8)); }
static int chip(void) { return getenv("STANDIN_CHIP") ? atoi(getenv("STANDIN_CHIP")) : 90; }

int cudaGetDeviceCount(int *n) { *n = 1; return 0; }
int cudaGetDevice(int *n) { *n = 0; return 0; }
int cudaDriverGetVersion(int *v) { *v = 13000; return 0; }
int cudaRuntimeGetVersion(int *v) { *v = 13000; return 0; }
int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = 1L << 34; return 0; }
const char *cudaGetErrorString(int error) {
    if (error == cudaErrorMemoryAllocation) return "out of memory";
    return error == cudaErrorIllegalAddress ? "an illegal memory access was encountered" : "stand-in";
}
const char *cudaGetErrorName() { return "stand-in"; }

/* With so few multiprocessors, small batches already take the fused operator's tile kernel. */
enum { MULTIPROCESSORS = 8 };

int cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
    *p = (struct cudaDeviceProp){
        .name = "stand-in", .major = chip() / 10, .minor = chip() % 10, .warpSize = 32,
        .multiProcessorCount = MULTIPROCESSORS, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .sharedMemPerBlock = 49152, .totalGlobalMem = 1L << 34,
        .maxGridSize = {65535, 65535, 65535}, .maxThreadsDim = {1024, 1024, 1024},
    };
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = chip() / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = chip() % 10; break;
    case cudaDevAttrMultiProcessorCount: *value = MULTIPROCESSORS; break;
    case cudaDevAttrMemoryPoolsSupported: *value = 0; break;
    default: *value = 1024;
    }
    return 0;
}

typedef struct { void *to, *from; size_t bytes; } Copy;
static void copy(void *arguments) { Copy *c = arguments; memmove(c->to, c->from, c->bytes); }

int cudaMalloc(void **p, size_t n) {
    const int error = has_fault("full", find) ? cudaErrorMemoryAllocation : allocate(p, n);
    if (!error) device_bytes += malloc_usable_size(memset(*p, 0, n)); /* So that what no kernel writes is finite. */
    if (device_bytes > peak_device_bytes) peak_device_bytes = device_bytes;
    return error;
}
int cudaMallocHost(void **p, size_t n) { return allocate(p, n); }
int cudaHostAlloc(void **p, size_t n) { return allocate(p, n); }
int cudaFree(void *p) { device_bytes -= malloc_usable_size(p); free(p); return 0; }
int cudaFreeHost(void *p) { free(p); return 0; }
int cudaMemcpy(void *to, void *from, size_t n) {
    copies++;
    enqueue(copy, &(Copy){to, from, n}, sizeof(Copy));
    return lasting_error();
}
int cudaMemcpyAsync(void *to, void *from, size_t n) { return cudaMemcpy(to, from, n); }

int cudaStreamCreate(void **h) { return handle(h); }
int cudaStreamCreateWithFlags(void **h) { return handle(h); }
int cudaStreamCreateWithPriority(void **h) { return handle(h); }
int cudaEventCreate(void **h) { return handle(h); }
int cudaEventCreateWithFlags(void **h) { return handle(h); }
int cublasCreate_v2(void **h) { return handle(h); }
int cublasLtCreate(void **h) { return handle(h); }
int cudaLaunchHostFunc(void *stream, void (*f)(void *), void *argument) { f(argument); return 0; }

int cudaStreamBeginCapture() {
    if (getenv("STANDIN_REFUSES_CAPTURE")) return cudaErrorStreamCaptureUnsupported;
    graph_captures++;
    capture = calloc(1, sizeof(Graph));
    capture->end = &capture->first, capture->earlier = newest;
    return 0;
}

int cudaStreamEndCapture(void *stream, Graph **graph) {
    const char *spoils = getenv("STANDIN_CAPTURE_SPOILS");
    for (Graph *earlier = newest; spoils && earlier; earlier = earlier->earlier)
        if (!strcmp(spoils, "all") || earlier->rows < capture->rows) earlier->first = NULL;
    *graph = newest = capture, capture = NULL;
    return 0;
}

int cudaStreamIsCapturing(void *stream, int *status) { *status = is_capturing(); return 0; }
int cudaGraphInstantiate(Graph **executable, Graph *graph) { *executable = graph; return 0; }

int cudaGraphLaunch(Graph *graph) {
    graph_replays++;
    for (Step *step = graph->first; step; step = step->next) step->run(step->arguments);
    return 0;
}
