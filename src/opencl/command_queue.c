#include "opencl/command_queue.h"

static void record_failure(lg_command_queue *command_queue, const char *step, cl_int code) {
    if (command_queue->failure == CL_SUCCESS) {
        command_queue->failure = code;
        command_queue->failed_step = step;
    }
}

void lg_queue_open(lg_command_queue *command_queue, const lg_opencl *opencl, size_t device,
                   const char *const kernels[LG_QUEUE_KERNEL_COUNT]) {
    *command_queue = (lg_command_queue){&opencl->call, &opencl->devices[device]};
    cl_int code = CL_SUCCESS;
    command_queue->queue = command_queue->call->clCreateCommandQueue(
        command_queue->device->context, command_queue->device->id, 0, &code);
    for (size_t i = 0; i < LG_QUEUE_KERNEL_COUNT && kernels[i] && code == CL_SUCCESS; i++)
        command_queue->kernels[i] =
            command_queue->call->clCreateKernel(command_queue->device->program, kernels[i], &code);
    record_failure(command_queue, "starting", code);
}

void lg_queue_close(lg_command_queue *command_queue) {
    if (!command_queue->queue)
        return;
    command_queue->call->clFinish(command_queue->queue);
    for (size_t i = 0; i < LG_QUEUE_BUFFER_COUNT; i++)
        if (command_queue->buffers[i])
            command_queue->call->clReleaseMemObject(command_queue->buffers[i]);
    for (size_t i = 0; i < LG_QUEUE_KERNEL_COUNT; i++)
        if (command_queue->kernels[i])
            command_queue->call->clReleaseKernel(command_queue->kernels[i]);
    command_queue->call->clReleaseCommandQueue(command_queue->queue);
    command_queue->queue = NULL;
}

void lg_queue_reserve_buffer(lg_command_queue *command_queue, size_t buffer, size_t size) {
    if (command_queue->failure || size <= command_queue->sizes[buffer])
        return;
    if (command_queue->buffers[buffer])
        command_queue->call->clReleaseMemObject(LG_TAKE(command_queue->buffers[buffer]));
    cl_int code = CL_INVALID_BUFFER_SIZE;
    if (size <= command_queue->device->largest_buffer)
        command_queue->buffers[buffer] = command_queue->call->clCreateBuffer(
            command_queue->device->context, CL_MEM_READ_WRITE, size, NULL, &code);
    command_queue->sizes[buffer] = size;
    record_failure(command_queue, "allocating", code);
}

void lg_queue_write_buffer(lg_command_queue *command_queue, size_t buffer, const void *bytes,
                           size_t size) {
    lg_queue_reserve_buffer(command_queue, buffer, size);
    if (!command_queue->failure)
        record_failure(command_queue, "sending",
                       command_queue->call->clEnqueueWriteBuffer(
                           command_queue->queue, command_queue->buffers[buffer], CL_FALSE, 0, size,
                           bytes, 0, NULL, NULL));
}

void lg_queue_run_kernel(lg_command_queue *command_queue, size_t kernel, size_t items, size_t group,
                         const lg_argument *arguments, size_t count) {
    for (cl_uint i = 0; i < count && !command_queue->failure; i++)
        record_failure(command_queue, "starting a kernel",
                       command_queue->call->clSetKernelArg(command_queue->kernels[kernel], i,
                                                           arguments[i].size, arguments[i].value));
    items = lg_round_up(items, group);
    if (!command_queue->failure)
        record_failure(command_queue, "starting a kernel",
                       command_queue->call->clEnqueueNDRangeKernel(
                           command_queue->queue, command_queue->kernels[kernel], 1, NULL, &items,
                           &group, 0, NULL, NULL));
}

void lg_queue_read_buffer(lg_command_queue *command_queue, size_t buffer, void *bytes,
                          size_t size) {
    if (!command_queue->failure)
        record_failure(command_queue, "fetching",
                       command_queue->call->clEnqueueReadBuffer(
                           command_queue->queue, command_queue->buffers[buffer], CL_FALSE, 0, size,
                           bytes, 0, NULL, NULL));
    lg_queue_flush(command_queue);
}

void lg_queue_flush(lg_command_queue *command_queue) {
    if (!command_queue->failure)
        record_failure(command_queue, "starting",
                       command_queue->call->clFlush(command_queue->queue));
}

lg_status lg_queue_finish(lg_command_queue *command_queue, lg_error *error) {
    if (command_queue->queue)
        record_failure(command_queue, "running",
                       command_queue->call->clFinish(command_queue->queue));
    if (command_queue->failure == CL_SUCCESS)
        return LG_OK;
    size_t required_bytes = 0;
    for (size_t i = 0; i < LG_QUEUE_BUFFER_COUNT; i++)
        required_bytes += command_queue->sizes[i];
    if (command_queue->failure == CL_INVALID_BUFFER_SIZE ||
        command_queue->failure == CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return lg_fail(error, LG_NO_MEMORY,
                       "%s has too little memory: it has %.1f MB, and this job needs buffers of "
                       "%.1f MB; use --device cpu",
                       command_queue->device->name, (double)command_queue->device->memory / 1e6,
                       (double)required_bytes / 1e6);
    return lg_fail(error, LG_BAD_INPUT, "%s failed while %s (OpenCL error %d); use --device cpu",
                   command_queue->device->name, command_queue->failed_step, command_queue->failure);
}
