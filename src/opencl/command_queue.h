/* A queue on one device, with the kernel that it runs and buffers that grow as needed. After a
 * failure its calls do nothing, and lg_queue_finish reports it. Serves one thread at a time. */
#pragma once

#include "opencl/runtime.h"

enum { LG_QUEUE_BUFFER_COUNT = 6, LG_QUEUE_KERNEL_COUNT = 2 };

typedef struct {
    const lg_opencl_calls *call;
    const lg_opencl_device *device;
    cl_command_queue queue;
    cl_kernel kernels[LG_QUEUE_KERNEL_COUNT];
    cl_mem buffers[LG_QUEUE_BUFFER_COUNT];
    size_t sizes[LG_QUEUE_BUFFER_COUNT];
    cl_int failure;
    const char *failed_step;
} lg_command_queue;

typedef struct {
    const void *value;
    size_t size;
} lg_argument;

#define LG_ARGUMENT(variable) ((lg_argument){&(variable), sizeof(variable)})

void lg_queue_open(lg_command_queue *command_queue, const lg_opencl *opencl, size_t device,
                   const char *const kernels[LG_QUEUE_KERNEL_COUNT]);
void lg_queue_close(lg_command_queue *command_queue);

/* These only enqueue: host memory must stay as it is until lg_queue_finish. */
void lg_queue_reserve_buffer(lg_command_queue *command_queue, size_t buffer, size_t size);
void lg_queue_write_buffer(lg_command_queue *command_queue, size_t buffer, const void *bytes,
                           size_t size);
void lg_queue_run_kernel(lg_command_queue *command_queue, size_t kernel, size_t items, size_t group,
                         const lg_argument *arguments, size_t count);
void lg_queue_read_buffer(lg_command_queue *command_queue, size_t buffer, void *bytes, size_t size);

/* Starts what is enqueued, without waiting for it. */
void lg_queue_flush(lg_command_queue *command_queue);
lg_status lg_queue_finish(lg_command_queue *command_queue, lg_error *error);
