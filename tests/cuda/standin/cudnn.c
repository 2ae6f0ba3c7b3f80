/* Just enough of cuDNN for the provider to plan and run a convolution. Nothing is computed.
 * It counts the plans that were built, and those that a capture used and that were destroyed afterwards. */
#include <stdint.h>
#include <stdlib.h>

#include "standin.h"

long convolutions, plans_built, thorough_searches, captured_plans_destroyed;

typedef struct { int captured; } Descriptor;

int cudnnCreate(void **handle) { return !(*handle = malloc(8)); }
size_t cudnnGetVersion(void) { return 91000; }
const char *cudnnGetErrorString() { return "stand-in"; }
void cudnnGetLastErrorString(char *message) { *message = 0; }

int cudnnBackendCreateDescriptor(int type, Descriptor **made) {
    enum { EXECUTION_PLAN = 5 };
    plans_built += type == EXECUTION_PLAN;
    return !(*made = calloc(1, sizeof(Descriptor)));
}

int cudnnBackendSetAttribute(Descriptor *descriptor, int name, int type, int64_t count, const int *values) {
    enum { HEURISTIC_MODE = 200, MODE_B = 1 };
    thorough_searches += name == HEURISTIC_MODE && *values == MODE_B;
    return 0;
}

int cudnnBackendDestroyDescriptor(Descriptor *descriptor) {
    if (descriptor) captured_plans_destroyed += descriptor->captured;
    free(descriptor);
    return 0;
}

int cudnnBackendGetAttribute(Descriptor *descriptor, int name, int type, int64_t wanted, int64_t *count, void *values) {
    enum { TYPE_INT64 = 3, TYPE_INT32 = 23, HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, PLAN_CONFIG = 401 };
    if (count) *count = name == HEURISTIC_RESULTS || name == CONFIG_ENGINE || name == PLAN_CONFIG || type == TYPE_INT64;
    if (type == TYPE_INT64 && wanted && values) *(int64_t *)values = 0;
    if (type == TYPE_INT32 && wanted && values) *(int32_t *)values = 0;
    return 0;
}

int cudnnBackendExecute(void *handle, Descriptor *plan) {
    convolutions++;
    plan->captured |= is_capturing();
    return launch(NULL, NULL, 0);
}

int cudnnGetReductionIndicesSize(void *h, void *r, void *a, void *c, size_t *size) { *size = 0; return 0; }
int cudnnGetReductionWorkspaceSize(void *h, void *r, void *a, void *c, size_t *size) { *size = 0; return 0; }

/* An RNN's weights all go to the start of its weight space, and one value of each is copied. */
int cudnnDropoutGetStatesSize(void *handle, size_t *size) { *size = 8; return 0; }
int cudnnGetRNNWeightSpaceSize(void *handle, void *rnn, size_t *size) { *size = 8; return 0; }

int cudnnGetRNNTempSpaceSizes(void *handle, void *rnn, int mode, void *x, size_t *work, size_t *reserve) {
    *work = *reserve = 8;
    return 0;
}

int cudnnGetRNNWeightParams(void *handle, void *rnn, int layer, size_t size, void *space, int map, void *matrix_shape,
                            void **matrix, void *bias_shape, void **bias) {
    if (matrix) *matrix = space;
    if (bias) *bias = space;
    return 0;
}

int cudnnGetTensorNdDescriptor(void *tensor, int wanted, int *type, int *rank, int *sizes, int *strides) {
    for (int axis = 0; axis < wanted; axis++) sizes[axis] = strides[axis] = 1;
    *type = 0, *rank = wanted;
    return 0;
}
