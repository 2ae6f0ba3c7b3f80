/* HighwayStack as an onnxruntime custom operator, for the CPU and CUDA providers, and Mahalanobis for the CPU's.
 *
 * Every shape is checked here, so the kernels can trust theirs. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "ort_api.h"

#define EXPORTED __attribute__((visibility("default")))
#define TRY(call) do { OrtStatus *status_ = (call); if (status_) return status_; } while (0)

enum { MAX_RANK = 16, MAX_LAYERS = 1 << 20, MESSAGE_BYTES = 512 };
enum { X_INPUT, WEIGHTS_INPUT, WITH_GATES_INPUT, INPUT_COUNT };
enum { Y_OUTPUT, GATES_OUTPUT, MEANS_OUTPUT, OUTPUT_COUNT };

static const char *const ACTIVATION_NAMES[ACTIVATION_COUNT] = {
    [IDENTITY] = "identity", [RELU] = "relu", [TANH] = "tanh",       [ELU] = "elu",
    [GELU] = "gelu",         [SILU] = "silu", [SIGMOID] = "sigmoid",
};

static const OrtApi *ort;

static __attribute__((format(printf, 1, 2))) OrtStatus *fail(const char *format, ...) {
    char message[MESSAGE_BYTES] = "HighwayStack: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + strlen(message), sizeof message - strlen(message), format, arguments);
    va_end(arguments);
    return ort->CreateStatus(ORT_FAIL, message);
}

/* Reading a node */

typedef struct {
    size_t rank;
    int64_t sizes[MAX_RANK];
    void *data;
} Tensor;

static OrtStatus *read_tensor(const OrtValue *value, Tensor *tensor) {
    OrtShape *shape;
    TRY(ort->GetTensorTypeAndShape(value, &shape));
    OrtStatus *status = ort->GetDimensionsCount(shape, &tensor->rank);
    if (!status && tensor->rank > MAX_RANK) status = fail("an input has more than %d axes", MAX_RANK);
    if (!status) status = ort->GetDimensions(shape, tensor->sizes, tensor->rank);
    ort->ReleaseTensorTypeAndShapeInfo(shape);
    return status ? status : ort->GetTensorMutableData(value, &tensor->data);
}

static OrtStatus *read_activation(const OrtKernelInfo *info, Activation *activation) {
    char name[64];
    TRY(ort->KernelInfoGetAttribute_string(info, "activation", name, &(size_t){sizeof name}));
    for (*activation = 0; *activation < ACTIVATION_COUNT; ++*activation)
        if (!strcmp(name, ACTIVATION_NAMES[*activation])) return NULL;
    return fail("unknown activation \"%s\"", name);
}

/* The weights are in the memory of the node's provider. */
static OrtStatus *read_stack(const OrtKernelInfo *info, Stack *stack, const float **weights) {
    int is_constant;
    const OrtValue *value;
    TRY(ort->KernelInfoGetConstantInput_tensor(info, WEIGHTS_INPUT, &is_constant, &value));
    if (!is_constant) return fail("the weights must be an initializer");
    Tensor tensor = {0};
    TRY(read_tensor(value, &tensor));
    const long long layers = tensor.sizes[0], rows = tensor.sizes[1], maps = tensor.sizes[2], width = tensor.sizes[3];
    if (tensor.rank != 4) return fail("the weights have %zu axes, and must have 4", tensor.rank);
    if (rows - 1 != width || (maps != COUPLED_MAPS && maps != INDEPENDENT_MAPS))
        return fail("the weights have shape [%lld, %lld, %lld, %lld], and must have [layers, width + 1, 2 or 3, width]",
                    layers, rows, maps, width);
    if (layers < 1 || layers > MAX_LAYERS || width < 1 || width > MAX_WIDTH)
        return fail("the weights have %lld layers of width %lld, and may have 1 to %d layers of width 1 to %d", layers,
                    width, MAX_LAYERS, MAX_WIDTH);
    *stack = (Stack){.layers = layers, .width = width, .maps = maps};
    *weights = tensor.data;
    return read_activation(info, &stack->activation);
}

/* Allocates an output with the leading axes of x, and a last axis of its own. */
static OrtStatus *make_output(OrtKernelContext *context, size_t index, Tensor x, int64_t columns, float **data) {
    OrtValue *value;
    x.sizes[x.rank - 1] = columns;
    TRY(ort->KernelContext_GetOutput(context, index, x.sizes, x.rank, &value));
    if (!value) return fail("the node must have all %d outputs", OUTPUT_COUNT);
    return ort->GetTensorMutableData(value, (void **)data);
}

static OrtStatus *read_batch(OrtKernelContext *context, const Stack *stack, Batch *batch) {
    const OrtValue *value;
    Tensor x;
    TRY(ort->KernelContext_GetInput(context, X_INPUT, &value));
    if (!value) return fail("the node has no input x");
    TRY(read_tensor(value, &x));
    const long long columns = x.rank ? x.sizes[x.rank - 1] : 0;
    if (columns != stack->width)
        return fail("the last axis of x has size %lld, and the weights have width %d", columns, stack->width);
    *batch = (Batch){.rows = 1, .x = x.data};
    for (size_t axis = 0; axis + 1 < x.rank; axis++) batch->rows *= x.sizes[axis];
    TRY(make_output(context, Y_OUTPUT, x, stack->width, &batch->y));
    TRY(make_output(context, GATES_OUTPUT, x, (int64_t)stack->layers * stack->width, &batch->gates));
    return make_output(context, MEANS_OUTPUT, x, stack->layers, &batch->means);
}

/* The CPU provider */

enum { MIN_TASK_PRODUCTS = 4000000 }; /* About 150 microseconds, which is worth waking a thread for. */

typedef struct {
    Stack stack;
    const CpuKernel *kernel;
    float *packed;
} CpuNode;

typedef struct {
    const CpuNode *node;
    Batch batch;
    long long task_rows;
} CpuRun;

EXPORTED const char *highway_cpu_kernel(void) {
    const CpuKernel *kernel = choose_cpu_kernel();
    return kernel ? kernel->name : NULL;
}

EXPORTED unsigned highway_flush_subnormals(void) { return flush_subnormals(); }
EXPORTED void highway_restore_float_mode(unsigned before) { restore_float_mode(before); }

static OrtStatus *create_on_cpu(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **created) {
    CpuNode node;
    const float *weights;
    TRY(read_stack(info, &node.stack, &weights));
    if (!(node.kernel = choose_cpu_kernel())) return fail("there is no kernel for this processor");
    node.packed = pack_weights(node.kernel, &node.stack, weights);
    if (!node.packed || !(*created = malloc(sizeof node))) {
        free(node.packed);
        return fail("out of memory");
    }
    *(CpuNode *)*created = node;
    return NULL;
}

static void destroy_on_cpu(void *node) {
    if (node) free(((CpuNode *)node)->packed);
    free(node);
}

static void run_task(void *argument, size_t task) {
    const CpuRun *run = argument;
    const CpuNode *node = run->node;
    const Batch rows = slice_batch(&node->stack, &run->batch, task * run->task_rows, run->task_rows);
    run_on_cpu(node->kernel, &node->stack, node->packed, &rows);
}

/* onnxruntime computes every output, whichever were asked for, so the caller says if it will read the gates. */
static OrtStatus *drop_unwanted_gates(const OrtKernelContext *context, Batch *batch) {
    const OrtValue *value;
    Tensor with_gates;
    TRY(ort->KernelContext_GetInput(context, WITH_GATES_INPUT, &value));
    if (!value) return NULL;
    TRY(read_tensor(value, &with_gates));
    if (with_gates.rank) return fail("with_gates must be a scalar");
    if (!*(const char *)with_gates.data) batch->gates = NULL;
    return NULL;
}

static OrtStatus *compute_on_cpu(void *created, OrtKernelContext *context) {
    CpuRun run = {.node = created};
    const Stack *stack = &run.node->stack;
    TRY(read_batch(context, stack, &run.batch));
    TRY(drop_unwanted_gates(context, &run.batch));
    if (!run.batch.rows) return NULL;

    const CpuKernel *kernel = run.node->kernel;
    const long long row_products = stack->layers * packed_layer_floats(stack, kernel->lanes);
    run.task_rows = round_up(divide_up(MIN_TASK_PRODUCTS, row_products), kernel->block_rows(stack));
    return ort->KernelContext_ParallelFor(context, run_task, divide_up(run.batch.rows, run.task_rows), 0, &run);
}

/* Mahalanobis, which no stored graph has: unusual_check.py adds it to a fused one that is loaded on the CPU. */

enum { FEATURES_INPUT, MEAN_INPUT, SCALE_INPUT, COMPONENTS_INPUT, GAUSSIAN_INPUT_COUNT };

typedef struct {
    const CpuKernel *kernel;
    Gaussian gaussian;
    long long rows, task_rows;
    const float *x;
    float *scores;
} ScoreRun;

static OrtStatus *create_scorer(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **created) {
    *created = (void *)choose_cpu_kernel();
    return *created ? NULL : fail("there is no kernel for this processor");
}

static void destroy_scorer(void *kernel) {}

static void score_task(void *argument, size_t task) {
    const ScoreRun *run = argument;
    const long long first = task * run->task_rows, rows = min(run->task_rows, run->rows - first);
    run->kernel->score(&run->gaussian, rows, run->x + first * run->gaussian.values, run->scores + first);
}

static int has_shape(Tensor tensor, size_t rank, const int64_t *sizes) {
    return tensor.rank == rank && !memcmp(tensor.sizes, sizes, rank * sizeof *sizes);
}

static OrtStatus *compute_scores(void *kernel, OrtKernelContext *context) {
    Tensor inputs[GAUSSIAN_INPUT_COUNT] = {0};
    for (int index = 0; index < GAUSSIAN_INPUT_COUNT; index++) {
        const OrtValue *value;
        TRY(ort->KernelContext_GetInput(context, index, &value));
        if (!value) return fail("Mahalanobis needs all %d inputs", GAUSSIAN_INPUT_COUNT);
        TRY(read_tensor(value, &inputs[index]));
    }
    const Tensor x = inputs[FEATURES_INPUT], mean = inputs[MEAN_INPUT], scale = inputs[SCALE_INPUT];
    const Tensor components = inputs[COMPONENTS_INPUT];
    const int64_t values = x.sizes[1], sizes[] = {values, COMPONENTS};
    if (x.rank != 2 || !values || !has_shape(mean, 1, sizes) || !has_shape(scale, 1, sizes) ||
        !has_shape(components, 2, sizes))
        return fail("Mahalanobis takes shapes [rows, values], [values], [values] and [values, %d]", COMPONENTS);

    ScoreRun run = {kernel, {values, mean.data, scale.data, components.data}, .rows = x.sizes[0], .x = x.data};
    TRY(make_output(context, 0, x, 1, &run.scores));
    if (!run.rows) return NULL;
    run.task_rows = divide_up(MIN_TASK_PRODUCTS, values * COMPONENTS);
    return ort->KernelContext_ParallelFor(context, score_task, divide_up(run.rows, run.task_rows), 0, &run);
}

/* The CUDA provider. This library links to nothing of CUDA's: cuda_kernel.py compiles and loads the kernels. */

typedef int LaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                         unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **arguments,
                         void **extra);

typedef struct {
    LaunchKernel *launch;        /* The driver's cuLaunchKernel. */
    void *row_kernel;            /* A block for each row, for small batches. */
    void *tile_kernel;           /* A block for each `tile_rows` rows, which share each read of the weights. */
    int threads, tile_rows;
    int max_row_blocks;          /* Larger batches use the tile kernel. */
    char error[MESSAGE_BYTES];   /* Why there is no `launch`, if there is none. */
} CudaKernels;

typedef struct {
    Stack stack;
    const float *weights;
    CudaKernels kernels;
} CudaNode;

typedef void CudaCompiler(int width, int maps, Activation activation, CudaKernels *kernels);
static CudaCompiler *compile_for_cuda;

EXPORTED void highway_set_cuda_compiler(CudaCompiler *compiler) { compile_for_cuda = compiler; }

/* This is part of making the session. Nothing may be compiled or allocated later, while a graph is being captured. */
static OrtStatus *create_on_cuda(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info, void **created) {
    CudaNode node = {.kernels.error = "the CUDA kernel was not compiled"};
    TRY(read_stack(info, &node.stack, &node.weights));
    if (compile_for_cuda) compile_for_cuda(node.stack.width, node.stack.maps, node.stack.activation, &node.kernels);
    if (!node.kernels.launch) return fail("%s", node.kernels.error);
    if (!(*created = malloc(sizeof node))) return fail("out of memory");
    *(CudaNode *)*created = node;
    return NULL;
}

static OrtStatus *compute_on_cuda(void *created, OrtKernelContext *context) {
    CudaNode *node = created;
    const CudaKernels *kernels = &node->kernels;
    Batch batch;
    void *stream;
    TRY(read_batch(context, &node->stack, &batch));
    TRY(ort->KernelContext_GetGPUComputeStream(context, &stream));
    if (!batch.rows) return NULL;

    const int tiled = batch.rows > kernels->max_row_blocks;
    const long long blocks = tiled ? divide_up(batch.rows, kernels->tile_rows) : batch.rows;
    if (blocks > INT32_MAX) return fail("%lld rows are too many for one launch", batch.rows);
    void *arguments[] = {&batch, &node->weights, &node->stack.layers};
    const int error = kernels->launch(tiled ? kernels->tile_kernel : kernels->row_kernel, blocks, 1, 1,
                                      kernels->threads, 1, 1, 0, stream, arguments, NULL);
    return error ? fail("cuLaunchKernel failed with CUDA error %d", error) : NULL;
}

/* Registration */

static const char *name(const OrtCustomOp *op) { return "HighwayStack"; }
static const char *cpu_provider(const OrtCustomOp *op) { return "CPUExecutionProvider"; }
static const char *cuda_provider(const OrtCustomOp *op) { return "CUDAExecutionProvider"; }
static size_t input_count(const OrtCustomOp *op) { return INPUT_COUNT; }
static size_t output_count(const OrtCustomOp *op) { return OUTPUT_COUNT; }
static int input_type(const OrtCustomOp *op, size_t index) { return index < WITH_GATES_INPUT ? ORT_FLOAT32 : ORT_BOOL; }
static int input_need(const OrtCustomOp *op, size_t index) {
    return index < WITH_GATES_INPUT ? ORT_REQUIRED : ORT_OPTIONAL;
}
static int float32(const OrtCustomOp *op, size_t index) { return ORT_FLOAT32; }
static int required(const OrtCustomOp *op, size_t index) { return ORT_REQUIRED; }
static int provider_memory(const OrtCustomOp *op, size_t index) { return ORT_PROVIDER_MEMORY; }

#define OPERATOR(provider, create, compute, destroy) {                                                  \
    .version = ORT_API_VERSION, .GetName = name, .GetExecutionProviderType = provider,                  \
    .GetInputTypeCount = input_count, .GetInputType = input_type, .GetInputCharacteristic = input_need, \
    .GetOutputTypeCount = output_count, .GetOutputType = float32, .GetOutputCharacteristic = required,  \
    .GetInputMemoryType = provider_memory,                                                              \
    .CreateKernelV2 = create, .KernelComputeV2 = compute, .KernelDestroy = destroy,                     \
}

static const OrtCustomOp cpu_operator = OPERATOR(cpu_provider, create_on_cpu, compute_on_cpu, destroy_on_cpu);
static const OrtCustomOp cuda_operator = OPERATOR(cuda_provider, create_on_cuda, compute_on_cuda, free);

static const char *scorer_name(const OrtCustomOp *op) { return "Mahalanobis"; }
static size_t scorer_input_count(const OrtCustomOp *op) { return GAUSSIAN_INPUT_COUNT; }
static size_t scorer_output_count(const OrtCustomOp *op) { return 1; }

static const OrtCustomOp scorer = {
    .version = ORT_API_VERSION, .GetName = scorer_name, .GetExecutionProviderType = cpu_provider,
    .GetInputTypeCount = scorer_input_count, .GetInputType = float32, .GetInputCharacteristic = required,
    .GetOutputTypeCount = scorer_output_count, .GetOutputType = float32, .GetOutputCharacteristic = required,
    .GetInputMemoryType = provider_memory,
    .CreateKernelV2 = create_scorer, .KernelComputeV2 = compute_scores, .KernelDestroy = destroy_scorer,
};

/* A domain must outlive every session that uses it, so the process has one, and never frees it. */
static OrtStatus *add_domain(OrtSessionOptions *options) {
    static OrtCustomOpDomain *domain;
    if (!domain) {
        OrtCustomOpDomain *made;
        TRY(ort->CreateCustomOpDomain("highwaynet", &made));
        TRY(ort->CustomOpDomain_Add(made, &cpu_operator));
        TRY(ort->CustomOpDomain_Add(made, &cuda_operator));
        TRY(ort->CustomOpDomain_Add(made, &scorer));
        domain = made;
    }
    return ort->AddCustomOpDomain(options, domain);
}

/* onnxruntime calls this for each `register_custom_ops_library`. */
EXPORTED OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const OrtApi *api = base->GetApi(ORT_API_VERSION);
    if (!api) return base->GetApi(1)->CreateStatus(ORT_FAIL, "HighwayStack: this onnxruntime is too old");
    pthread_mutex_lock(&lock);
    if (!ort) ort = api;
    OrtStatus *status = add_domain(options);
    pthread_mutex_unlock(&lock);
    return status;
}
