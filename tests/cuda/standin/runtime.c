/* Just enough of the CUDA runtime and cuBLAS for onnxruntime's real CUDA provider to load, place
 * nodes, capture and replay on a machine with no GPU. Kernels are counted, never run. */
#include <driver_types.h>
#include <stdlib.h>
#include <string.h>

long kernel_launches, graph_captures, graph_replays, copies, gemm_math_mode;
static int math_mode;
static __thread int capturing;

static int allocate(void **p, size_t n) { return posix_memalign(p, 256, n); }
static int handle(void **h) { return allocate(h, 8); }

int cudaGetDeviceCount(int *n) { *n = 1; return 0; }
int cudaGetDevice(int *n) { *n = 0; return 0; }
int cudaDriverGetVersion(int *v) { *v = 13000; return 0; }
int cudaRuntimeGetVersion(int *v) { *v = 13000; return 0; }
int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = 1L << 34; return 0; }
const char *cudaGetErrorString() { return "stand-in"; }
const char *cudaGetErrorName() { return "stand-in"; }
void **__cudaRegisterFatBinary() { return malloc(8); }

int cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
    *p = (struct cudaDeviceProp){
        .name = "stand-in", .major = 9, .warpSize = 32, .multiProcessorCount = 132,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .sharedMemPerBlock = 49152, .totalGlobalMem = 1L << 34,
        .maxGridSize = {65535, 65535, 65535}, .maxThreadsDim = {1024, 1024, 1024},
    };
    return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = 9; break;
    case cudaDevAttrComputeCapabilityMinor:
    case cudaDevAttrMemoryPoolsSupported: *value = 0; break;
    default: *value = 1024;
    }
    return 0;
}

int cudaMalloc(void **p, size_t n) { return allocate(p, n); }
int cudaMallocHost(void **p, size_t n) { return allocate(p, n); }
int cudaHostAlloc(void **p, size_t n) { return allocate(p, n); }
int cudaFree(void *p) { free(p); return 0; }
int cudaFreeHost(void *p) { free(p); return 0; }
int cudaMemcpy(void *to, void *from, size_t n) { copies++; memmove(to, from, n); return 0; }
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
    capturing = 1;
    return 0;
}
int cudaStreamEndCapture(void *stream, void **graph) { capturing = 0; return handle(graph); }
int cudaStreamIsCapturing(void *stream, int *status) { *status = capturing; return 0; }
int cudaGraphInstantiate(void **h) { return handle(h); }
int cudaGraphLaunch() { graph_replays++; return 0; }

static int launch(void) { kernel_launches++; return 0; }
int __cudaLaunchKernel() { return launch(); }
int cudaLaunchKernel() { return launch(); }
int cudaLaunchKernelExC() { return launch(); }
int cublasScopy_v2() { return launch(); }
int cublasGemmEx() { return launch(); }
int cublasLtMatmul() { return launch(); }
int cublasSgemm_v2() { gemm_math_mode = math_mode; return launch(); }
int cublasSetMathMode(void *h, int mode) { math_mode = mode; return 0; }
int cublasGetMathMode(void *h, int *mode) { *mode = math_mode; return 0; }
