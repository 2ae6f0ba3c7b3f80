/* The provider's own kernels, and cuBLAS. All are counted. Only a matrix product and a softmax are computed, which is
 * enough for a fused model whose stem and head are linear, with no bias, to give right answers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <vector_types.h>

#include "standin.h"

long gemm_math_mode;
static int math_mode;

typedef struct {
    int transpose_a, transpose_b, m, n, k, lda, ldb, ldc;
    float alpha, beta;
    const float *a, *b;
    float *c;
} Gemm;
typedef struct { float *to; const float *from; int rows, stride, columns; } Softmax;

static void gemm(void *arguments) {
    const Gemm *g = arguments;
    for (int j = 0; j < g->n; j++)
        for (int i = 0; i < g->m; i++) {
            float sum = 0, *c = g->c + i + j * g->ldc;
            for (int k = 0; k < g->k; k++)
                sum += g->a[g->transpose_a ? k + i * g->lda : i + k * g->lda] *
                       g->b[g->transpose_b ? j + k * g->ldb : k + j * g->ldb];
            *c = g->alpha * sum + (g->beta ? g->beta * *c : 0);
        }
}

static void softmax(void *arguments) {
    const Softmax *s = arguments;
    for (int row = 0; row < s->rows; row++) {
        const float *from = s->from + row * s->stride;
        double total = 0;
        for (int n = 0; n < s->columns; n++) total += exp(from[n]);
        for (int n = 0; n < s->columns; n++) s->to[row * s->stride + n] = exp(from[n]) / total;
    }
}

int cublasSetMathMode(void *h, int mode) { math_mode = mode; return 0; }
int cublasGetMathMode(void *h, int *mode) { *mode = math_mode; return 0; }
int cublasScopy_v2() { return launch(NULL, NULL, 0); }
int cublasGemmEx() { return launch(NULL, NULL, 0); }
int cublasLtMatmul() { return launch(NULL, NULL, 0); }

int cublasSgemm_v2(void *h, int transpose_a, int transpose_b, int m, int n, int k, const float *alpha, const float *a,
                   int lda, const float *b, int ldb, const float *beta, float *c, int ldc) {
    gemm_math_mode = math_mode;
    Gemm g = {transpose_a, transpose_b, m, n, k, lda, ldb, ldc, *alpha, *beta, a, b, c};
    return launch(getenv("STANDIN_SKIPS_KERNEL") ? NULL : gemm, &g, sizeof g);
}

/* The provider registers each kernel's name under the address of a function on the host. */
static const void *softmax_kernels[256];
static int softmax_count;

void **__cudaRegisterFatBinary() { return malloc(8); }
int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return 0; }

void __cudaRegisterFunction(void **binary, const void *function, char *device_function, const char *name) {
    if (strstr(name, "softmax_warp_forwardIfff")) softmax_kernels[softmax_count++] = function;
}

int __cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **a) {
    for (int n = 0; n < softmax_count; n++) {
        if (softmax_kernels[n] != function) continue;
        Softmax s = {*(float **)a[0], *(float **)a[1], *(int *)a[2], *(int *)a[3], *(int *)a[4]};
        return launch(softmax, &s, sizeof s);
    }
    return launch(NULL, NULL, 0);
}

int cudaLaunchKernel() { return launch(NULL, NULL, 0); }
int cudaLaunchKernelExC() { return launch(NULL, NULL, 0); }
