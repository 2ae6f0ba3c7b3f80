/* The part of onnxruntime's C API that the operator uses, since the Python wheels ship no header.
 *
 * OrtApi is a table of function pointers that only ever grows at its end. The numbers are places in that table, as
 * onnxruntime_c_api.h has them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_VERSION = 17, ORT_FAIL = 1, ORT_PROVIDER_MEMORY = 0 };
enum { ORT_FLOAT32 = 1, ORT_BOOL = 9 };
enum { ORT_REQUIRED = 0, ORT_OPTIONAL = 1 };

typedef struct OrtStatus OrtStatus; /* NULL means success. */
typedef struct OrtValue OrtValue;
typedef struct OrtShape OrtShape;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtCustomOp OrtCustomOp;

#define ORT_FUNCTION(place, result, name, ...) struct { void *before_##name[place]; result (*name)(__VA_ARGS__); }

typedef union {
    OrtStatus *(*CreateStatus)(int code, const char *message);
    ORT_FUNCTION(26, OrtStatus *, CreateCustomOpDomain, const char *name, OrtCustomOpDomain **);
    ORT_FUNCTION(27, OrtStatus *, CustomOpDomain_Add, OrtCustomOpDomain *, const OrtCustomOp *);
    ORT_FUNCTION(28, OrtStatus *, AddCustomOpDomain, OrtSessionOptions *, OrtCustomOpDomain *);
    ORT_FUNCTION(51, OrtStatus *, GetTensorMutableData, const OrtValue *, void **);
    ORT_FUNCTION(61, OrtStatus *, GetDimensionsCount, const OrtShape *, size_t *);
    ORT_FUNCTION(62, OrtStatus *, GetDimensions, const OrtShape *, int64_t *sizes, size_t rank);
    ORT_FUNCTION(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtShape **);
    ORT_FUNCTION(87, OrtStatus *, KernelInfoGetAttribute_string, const OrtKernelInfo *, const char *, char *, size_t *);
    ORT_FUNCTION(90, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t index, const OrtValue **);
    ORT_FUNCTION(91, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t index, const int64_t *sizes,
                 size_t rank, OrtValue **);
    ORT_FUNCTION(99, void, ReleaseTensorTypeAndShapeInfo, OrtShape *);
    ORT_FUNCTION(193, OrtStatus *, KernelContext_GetGPUComputeStream, const OrtKernelContext *, void **);
    ORT_FUNCTION(249, OrtStatus *, KernelInfoGetConstantInput_tensor, const OrtKernelInfo *, size_t index,
                 int *is_constant, const OrtValue **);
    ORT_FUNCTION(274, OrtStatus *, KernelContext_ParallelFor, const OrtKernelContext *, void (*)(void *, size_t),
                 size_t tasks, size_t batches, void *argument);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} OrtApiBase;

struct OrtCustomOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    int (*GetInputType)(const OrtCustomOp *, size_t index);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    int (*GetOutputType)(const OrtCustomOp *, size_t index);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const OrtCustomOp *, size_t index);
    int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t index);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t index);
    void *GetVariadicInputMinArity, *GetVariadicInputHomogeneity;
    void *GetVariadicOutputMinArity, *GetVariadicOutputHomogeneity;
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **kernel);
    OrtStatus *(*KernelComputeV2)(void *kernel, OrtKernelContext *);
    void *InferOutputShapeFn, *GetStartVersion, *GetEndVersion;
};
