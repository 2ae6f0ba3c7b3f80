/* What the parts of the stand-in share. */
#pragma once

#include <stddef.h>

/* Runs `step` on a copy of its arguments: now, or under a capture at each replay of the graph. */
void enqueue(void (*step)(void *), const void *arguments, size_t bytes);
/* The same, for what would be a kernel on a GPU. It is counted, and `step` may be NULL. */
int launch(void (*step)(void *), const void *arguments, size_t bytes);
/* Tells the capture in progress, if there is one, how many rows its batch has. */
void note_rows(long long rows);
int is_capturing(void);
int cudaDeviceGetAttribute(int *value, int attribute, int device);
