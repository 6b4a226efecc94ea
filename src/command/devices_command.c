/* The devices command. */
#include "command/commands.h"
#include "opencl/runtime.h"

lg_status lg_run_devices(const lg_job *job, lg_context *context, lg_result *result,
                         lg_error *error) {
    (void)job;
    LG_OWNED lg_opencl *opencl = NULL;
    LG_TRY(LG_NEW(opencl, 1, error));
    const char *level = lg_get_cpu_level_name(lg_context_get_cpu_level(context));
    size_t threads = lg_context_get_thread_count(context);
    lg_result_set_member(result, "cpu",
                         json_pack("{s:s, s:I}", "level", level, "threads", (json_int_t)threads));
    lg_result_add_summary(result, "CPU: %zu thread%s, with the %s kernels.", threads,
                          threads == 1 ? "" : "s", level);
    json_t *list = json_array();
    lg_result_set_member(result, "opencl", list);
    lg_error cause;
    if (lg_opencl_find_devices(opencl, &cause) != LG_OK) {
        lg_result_add_summary(result, "OpenCL: %s.", cause.message);
        return LG_OK;
    }
    lg_result_add_table(result, "OpenCL", "--device\tkind\tmemory\tname");
    for (size_t i = 0; i < opencl->count; i++) {
        const lg_opencl_device *device = &opencl->devices[i];
        const char *kind = device->is_cpu ? "CPU" : "GPU";
        json_array_append_new(list, json_pack("{s:o, s:o, s:s, s:I}", "name",
                                              lg_encode_json_text(device->name), "version",
                                              lg_encode_json_text(device->version), "kind", kind,
                                              "memory", (json_int_t)device->memory));
        lg_result_add_row(result, "opencl:%zu\t%s\t%.1f GB\t%s", i, kind,
                          (double)device->memory / 1e9, device->name);
    }
    return LG_OK;
}
