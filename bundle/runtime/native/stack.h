/* The HighwayStack operator's parameters and tensors, shared by the CPU and CUDA kernels.
 *
 * Each layer computes y = H*T + x*C, where H = activation(x W_H + b_H), T = sigmoid(x W_T + b_T), and C is 1 - T or
 * sigmoid(x W_C + b_C). docs/formats.md defines the operator. NVRTC compiles this file too, so it includes nothing. */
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
