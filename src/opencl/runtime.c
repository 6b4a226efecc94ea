#include "opencl/runtime.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "util/parse.h"

static const char *const SOURCE =
#include "kernels.cl.inc"
    ;

/* The time to create a GPU context and build the kernels, and the latency of a round trip. */
static const double STARTUP_SECONDS = 0.5, LAUNCH_SECONDS = 2e-3;

static lg_status load_functions(lg_opencl_calls *call, lg_error *error) {
    /* From the whole process, so that a preloaded implementation wins. Never closed: drivers leave
     * threads behind. */
    if (!dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_GLOBAL))
        return lg_fail(error, LG_BAD_INPUT, "OpenCL is not installed (%s); use --device cpu",
                       dlerror());
    bool complete = true;
#define LOAD(name)                                                                                 \
    complete &= (call->name = (__typeof__(call->name))dlsym(RTLD_DEFAULT, #name)) != NULL;
    LG_OPENCL_CALLS(LOAD)
    return complete ? LG_OK
                    : lg_fail(error, LG_BAD_INPUT, "the OpenCL loader lacks calls of version 1.2");
}

static void add_device(lg_opencl *opencl, cl_device_id id) {
    lg_opencl_device device = {id};
    cl_device_type type = 0;
    cl_bool available = 0, compiles = 0;
    cl_ulong memory = 0, largest = 0;
    size_t group = 0;
    const struct {
        cl_device_info property;
        void *value;
        size_t size;
    } properties[] = {
        {CL_DEVICE_NAME, device.name, sizeof device.name - 1},
        {CL_DEVICE_VERSION, device.version, sizeof device.version - 1},
        {CL_DEVICE_TYPE, &type, sizeof type},
        {CL_DEVICE_AVAILABLE, &available, sizeof available},
        {CL_DEVICE_COMPILER_AVAILABLE, &compiles, sizeof compiles},
        {CL_DEVICE_GLOBAL_MEM_SIZE, &memory, sizeof memory},
        {CL_DEVICE_MAX_MEM_ALLOC_SIZE, &largest, sizeof largest},
        {CL_DEVICE_MAX_WORK_GROUP_SIZE, &group, sizeof group},
    };
    for (size_t i = 0; i < LG_COUNT(properties); i++)
        opencl->call.clGetDeviceInfo(id, properties[i].property, properties[i].size,
                                     properties[i].value, NULL);
    device.is_cpu = type & CL_DEVICE_TYPE_CPU;
    device.memory = memory;
    device.largest_buffer = lg_min(largest, memory);
    if (available && compiles && group >= LG_WORK_GROUP &&
        strcmp(device.version, "OpenCL 1.2") >= 0 && opencl->count < LG_MAX_DEVICES)
        opencl->devices[opencl->count++] = device;
}

lg_status lg_opencl_find_devices(lg_opencl *opencl, lg_error *error) {
    opencl->count = 0;
    LG_TRY(load_functions(&opencl->call, error));
    cl_platform_id platforms[LG_MAX_DEVICES];
    cl_uint platform_count = 0;
    opencl->call.clGetPlatformIDs(LG_MAX_DEVICES, platforms, &platform_count);
    for (size_t p = 0; p < lg_min(platform_count, LG_MAX_DEVICES); p++) {
        cl_device_id ids[LG_MAX_DEVICES];
        cl_uint count = 0;
        opencl->call.clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, LG_MAX_DEVICES, ids, &count);
        for (size_t i = 0; i < lg_min(count, LG_MAX_DEVICES); i++)
            add_device(opencl, ids[i]);
    }
    if (opencl->count == 0)
        return lg_fail(
            error, LG_BAD_INPUT,
            "no OpenCL 1.2 device was found; install the card's driver, or use --device cpu");
    return LG_OK;
}

/* Without a list: every GPU and accelerator, or if there is none, every device. */
static lg_status filter_devices(lg_opencl *opencl, const char *list, lg_error *error) {
    bool chosen[LG_MAX_DEVICES] = {0}, any_gpu = false;
    LG_OWNED uint64_t *numbers = NULL;
    size_t count = 0, selected_count = 0;
    if (list)
        LG_TRY(lg_parse_list("device opencl:", list, UINT32_MAX, &numbers, &count, error));
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] >= opencl->count)
            return lg_fail(error, LG_BAD_INPUT,
                           "there is no OpenCL device %llu; `leakgauge devices` lists %zu",
                           (unsigned long long)numbers[i], opencl->count);
        chosen[numbers[i]] = true;
    }
    for (size_t i = 0; i < opencl->count; i++)
        any_gpu |= !opencl->devices[i].is_cpu;
    for (size_t i = 0; i < opencl->count; i++)
        if (list ? chosen[i] : !(any_gpu && opencl->devices[i].is_cpu))
            opencl->devices[selected_count++] = opencl->devices[i];
    opencl->count = selected_count;
    return LG_OK;
}

static lg_status build_program(const lg_opencl_calls *call, lg_opencl_device *device,
                               lg_error *error) {
    char options[256];
    snprintf(options, sizeof options,
             "-cl-std=CL1.2 -DGROUP=%d -DWINDOW=%d -DLG_TABLE_CLASSES=%d -DLG_PEARSON=%d "
             "-DLG_SCORE_MEANS=%d",
             LG_WORK_GROUP, LG_MAX_KERNEL_WIDTH, LG_OPENCL_TABLE_CLASSES, LG_OPENCL_PEARSON,
             LG_OPENCL_SCORE_MEANS);
    cl_int code = CL_SUCCESS;
    const char *source = SOURCE;
    device->context = call->clCreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        device->program = call->clCreateProgramWithSource(device->context, 1, &source, NULL, &code);
    if (code == CL_SUCCESS)
        code = call->clBuildProgram(device->program, 1, &device->id, options, NULL, NULL);
    if (code == CL_SUCCESS)
        return LG_OK;
    size_t size = 0;
    if (device->program)
        call->clGetProgramBuildInfo(device->program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL,
                                    &size);
    LG_OWNED char *log = lg_alloc(size + 1, 1, NULL);
    if (log && size)
        call->clGetProgramBuildInfo(device->program, device->id, CL_PROGRAM_BUILD_LOG, size, log,
                                    NULL);
    return lg_fail(error, LG_BAD_INPUT,
                   "%s: the kernels could not be built (OpenCL error %d); use --device cpu. %s",
                   device->name, code, log ? log : "");
}

static void release_program(const lg_opencl_calls *call, lg_opencl_device *device) {
    if (device->program)
        call->clReleaseProgram(LG_TAKE(device->program));
    if (device->context)
        call->clReleaseContext(LG_TAKE(device->context));
}

typedef struct lg_chosen_devices {
    lg_opencl opencl;
    char *choice;
    bool is_built;
    double declined_seconds; /* work left to the CPU because the kernels were not built */

} lg_chosen_devices;

static void lg_chosen_devices_destroy(void *handle) {
    lg_chosen_devices *chosen = handle;
    for (size_t i = 0; chosen && i < chosen->opencl.count; i++)
        release_program(&chosen->opencl.call, &chosen->opencl.devices[i]);
    if (chosen)
        lg_release(chosen->choice);
    lg_release(chosen);
}
LG_DEFINE_SCOPED(lg_chosen_devices)

static lg_status get_chosen_devices(const char *device, lg_context *context,
                                    lg_chosen_devices **cached, lg_error *error) {
    if (strcasecmp(device, "cpu") == 0)
        return LG_OK;
    size_t length = strlen("opencl");
    if (strncasecmp(device, "opencl", length) != 0 || (device[length] && device[length] != ':'))
        return lg_fail(error, LG_BAD_USAGE,
                       "--device %.200s: expected cpu, opencl, or opencl:0,2 for some devices",
                       device);
    if (!lg_context_get_cached_object(context, (void **)cached))
        return lg_fail(
            error, LG_BAD_USAGE,
            "OpenCL does not survive fork(); start the process afresh, or use --device cpu");
    if (*cached && strcmp((*cached)->choice, device) == 0)
        return LG_OK;
    LG_SCOPED(lg_chosen_devices) chosen = NULL;
    LG_TRY(LG_NEW(chosen, 1, error));
    if (!(chosen->choice = lg_format_string("%s", device)))
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    LG_TRY(lg_opencl_find_devices(&chosen->opencl, error));
    LG_TRY(filter_devices(&chosen->opencl, device[length] ? device + length + 1 : NULL, error));
    *cached = LG_TAKE(chosen);
    lg_context_set_cached_object(context, *cached, lg_chosen_devices_destroy);
    return LG_OK;
}

lg_status lg_opencl_select_devices(const char *device, lg_context *context,
                                   const lg_opencl **opencl, lg_error *error) {
    lg_chosen_devices *chosen = NULL;
    LG_TRY(get_chosen_devices(device, context, &chosen, error));
    *opencl = chosen ? &chosen->opencl : NULL;
    return LG_OK;
}

lg_status lg_opencl_get_runtime(const char *device, lg_context *context, double cpu_seconds,
                                const lg_opencl **opencl, lg_error *error) {
    *opencl = NULL;
    lg_chosen_devices *chosen = NULL;
    LG_TRY(get_chosen_devices(device, context, &chosen, error));
    if (!chosen)
        return LG_OK;
    if (!chosen->opencl.devices[0].is_cpu) {
        double seconds = cpu_seconds / (double)lg_context_get_thread_count(context);
        if (seconds < LAUNCH_SECONDS)
            return LG_OK;
        /* A GPU starts once the work that it could have taken would have paid for the start. */
        chosen->declined_seconds += seconds;
        if (!chosen->is_built && chosen->declined_seconds < STARTUP_SECONDS)
            return LG_OK;
    }
    for (size_t i = 0; i < chosen->opencl.count && !chosen->is_built; i++) {
        release_program(&chosen->opencl.call, &chosen->opencl.devices[i]); /* of a failed build */
        LG_TRY(build_program(&chosen->opencl.call, &chosen->opencl.devices[i], error));
    }
    chosen->is_built = true;
    *opencl = &chosen->opencl;
    return LG_OK;
}
