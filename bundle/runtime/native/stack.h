/* The HighwayStack operator's parameters and tensors, shared by the CPU and CUDA kernels.
 *
 * Each layer computes y = H*T + x*C, where H = activation(x W_H + b_H), T = sigmoid(x W_T + b_T), and C is 1 - T or
 * sigmoid(x W_C + b_C). A layer's y is the next one's x.
 *
 * The operator is in version 1 of the domain "highwaynet". Its tensors are float32, apart from with_gates.
 *
 * Inputs
 *   x           [..., width]. The width is at most 512.
 *   weights     [layers, width + 1, maps, width], an initializer.
 *               [l, :width, m] is a matrix that x multiplies from the left, and [l, width, m] is its bias.
 *               The maps are H's, T's, and C's if there are three. With two, C is 1 - T.
 *   with_gates  An optional boolean scalar. If it is false, the gates may be left unwritten.
 *               fused.onnx passes on its own input of this name, which is true by default.
 * Attribute
 *   activation  H's: relu, tanh, elu, gelu, silu, sigmoid or identity.
 * Outputs
 *   y           [..., width]: the last layer's y.
 *   gates       [..., layers * width]: T, layer after layer.
 *   means       [..., layers]: T's mean in each layer.
 *
 * Any other shape is an error.
 *
 * NVRTC compiles this file too, so it includes nothing. */
#pragma once

typedef enum { IDENTITY, RELU, TANH, ELU, GELU, SILU, SIGMOID, ACTIVATION_COUNT } Activation;

enum { COUPLED_MAPS = 2, INDEPENDENT_MAPS = 3, MAX_WIDTH = 512 };

typedef struct {
    int layers, width;
    int maps; /* The affine maps in a layer: those of H and T, and of C if the carry is independent. */
    Activation activation;
} Stack;

typedef struct {
    long long rows;
    const float *x; /* [rows, width] */
    float *y;       /* [rows, width] */
    float *gates;   /* [rows, layers, width]. On the CPU it may be NULL, and then only the means are written. */
    float *means;   /* [rows, layers] */
} Batch;
