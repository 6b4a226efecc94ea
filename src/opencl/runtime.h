/* OpenCL, opened at run time so that the library runs where there is none. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "util/context.h"

/* clang-format off */
#define LG_OPENCL_CALLS(X) \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) \
    X(clCreateProgramWithSource) X(clBuildProgram) X(clGetProgramBuildInfo) \
    X(clCreateCommandQueue) X(clCreateKernel) X(clSetKernelArg) X(clCreateBuffer) \
    X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueNDRangeKernel) X(clFlush) \
    X(clFinish) X(clReleaseMemObject) X(clReleaseKernel) X(clReleaseCommandQueue) \
    X(clReleaseProgram) X(clReleaseContext)
/* clang-format on */

typedef struct {
#define LG_DECLARE_CALL(name) __typeof__(&name) name; /* NOLINT(bugprone-macro-parentheses) */
    LG_OPENCL_CALLS(LG_DECLARE_CALL)
} lg_opencl_calls;

enum { LG_MAX_DEVICES = 16, LG_WORK_GROUP = 64, LG_MAX_KERNEL_WIDTH = 6 };

/* Constants of the device program, which equal those of kernels/tables.h. */
enum { LG_OPENCL_TABLE_CLASSES = 256, LG_OPENCL_PEARSON = 1, LG_OPENCL_SCORE_MEANS = 2 };

typedef struct {
    cl_device_id id;
    char name[256], version[256];
    bool is_cpu;
    size_t memory, largest_buffer;
    cl_context context;
    cl_program program;
} lg_opencl_device;

typedef struct {
    lg_opencl_calls call;
    size_t count;
    lg_opencl_device devices[LG_MAX_DEVICES];
} lg_opencl;

/* Lists the devices that can compile OpenCL 1.2. Fails, saying why, if there are none. */
lg_status lg_opencl_find_devices(lg_opencl *opencl, lg_error *error);

/* The devices that --device names, without their kernels; NULL for "cpu". The context keeps them.
 */
lg_status lg_opencl_select_devices(const char *device, lg_context *context,
                                   const lg_opencl **opencl, lg_error *error);

/* The selected devices with their kernels built, for work that would take one CPU thread about
 * `cpu_seconds`. NULL if the CPU would finish it sooner than a GPU. CPU devices take all work. */
lg_status lg_opencl_get_runtime(const char *device, lg_context *context, double cpu_seconds,
                                const lg_opencl **opencl, lg_error *error);
