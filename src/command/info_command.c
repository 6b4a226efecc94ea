/* `info`: what a capture holds, and what is wrong with it. */
#include "command/capture_options.h"
#include "command/commands.h"

lg_status lg_run_info(const lg_job *job, lg_context *context, lg_result *result, lg_error *error) {
    LG_SCOPED(lg_capture) capture = NULL;
    __attribute__((cleanup(lg_sample_report_clear))) lg_sample_report report = {0};
    __attribute__((cleanup(lg_capture_description_clear))) lg_capture_description description = {0};
    LG_TRY(lg_job_open_capture(job, context, &capture, error));
    LG_TRY(lg_check_samples(context, lg_capture_get_source(capture), &report, error));
    LG_TRY(lg_result_add_sample_report(result, &report, false, error));
    LG_TRY(lg_result_add_examples(result, capture, error));
    LG_TRY(lg_capture_compute_description(capture, &description, error));
    lg_result_add_summary(result, "%zu traces of %zu samples (%s).", description.shape.traces,
                          description.shape.samples, lg_get_type_name(description.stored_type));
    lg_result_add_capture(result, &description);
    if (json_array_size(lg_result_get_member(result, "warnings")) == 0)
        lg_result_add_summary(result, "The checks found nothing wrong.");
    lg_result_add_table(result, "Arrays", "used as\tsource\trows\tcolumns\ttype");
    for (size_t i = 0; i < description.array_count; i++) {
        const lg_array_description *array = &description.arrays[i];
        lg_result_add_row(result, "%s\t%s\t%zu\t%zu\t%s", array->role ? array->role : "-",
                          array->name, array->rows, array->columns, array->type_name);
    }
    return LG_OK;
}
