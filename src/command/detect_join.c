/* One verdict from tests that ran on separate ranges of samples. */
#include "command/analysis.h"
#include "detect/decision.h"
#include "detect/tests.h"
#include "result/detect_result.h"

static lg_status copy_array(lg_matrix values, lg_array *array, lg_error *error) {
    LG_TRY(lg_array_allocate(array, (size_t[4]){values.rows, values.columns}, error));
    lg_matrix_convert_to_doubles(values, array->values, values.columns);
    return LG_OK;
}

static size_t get_count(const json_t *document, const char *key) {
    return (size_t)json_integer_value(json_object_get(document, key));
}

static lg_status copy_indices(const json_t *document, const char *key, lg_index_list *indices,
                              lg_error *error) {
    const json_t *list = json_object_get(document, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        LG_TRY(lg_index_list_append(indices, (size_t)json_integer_value(json_array_get(list, i)),
                                    error));
    return LG_OK;
}

lg_status lg_detect_join(const lg_job *job, const char *first_part, lg_matrix statistic,
                         lg_matrix log10_p, lg_result **result, lg_error *error) {
    static const char *const COPIED_KEYS[] = {"test", "class_sizes", "capture"};
    json_auto_t *part = json_loads(first_part, 0, NULL);
    json_t *rows = json_object_get(part, "rows");
    const char *description = json_string_value(json_object_get(part, "description"));
    if (job->command != LG_DETECT || job->detect.test == LG_BIVARIATE_T ||
        job->detect.test == LG_MULTIVARIATE_T || job->detect.tvla)
        return lg_fail(error, LG_BAD_USAGE,
                       "only detect's tests of single samples can be joined, without --tvla");
    if (!description || !statistic.data || !log10_p.data || !statistic.rows || !statistic.columns ||
        statistic.rows != log10_p.rows || statistic.columns != log10_p.columns ||
        statistic.rows != json_array_size(rows))
        return lg_fail(error, LG_BAD_INPUT, "the parts are not those of one detect job");
    lg_detect_params params = lg_job_get_detect_params(job);
    LG_SCOPED(lg_detect_result) detection = NULL;
    LG_TRY(lg_detect_result_create(&params, &detection, error));
    detection->traces =
        (lg_trace_summary){get_count(part, "traces_used"), statistic.columns,
                           get_count(part, "first_sample"), get_count(part, "sample_step")};
    for (size_t group = 0; group < 2; group++)
        detection->group_sizes[group] =
            (uint64_t)json_integer_value(json_array_get(json_object_get(part, "groups"), group));
    LG_TRY(copy_indices(part, "constant_samples", &detection->traces.constant_samples, error));
    LG_TRY(copy_indices(part, "non_finite_samples", &detection->traces.non_finite_samples, error));
    LG_TRY(copy_array(statistic, &detection->statistic, error));
    LG_TRY(copy_array(log10_p, &detection->log10_p, error));
    LG_TRY(lg_decide_leakage(detection, &(lg_test_family){0}, error));
    LG_SCOPED(lg_result) joined = NULL;
    LG_TRY(lg_result_create(job->name, &joined, error));
    lg_job_record_run(job, joined);
    LG_TRY(lg_move_detect_arrays(joined, detection, error));
    lg_write_decision(joined, detection, json_incref(rows), description,
                      lg_get_test_descriptor(params.test)->is_t, NULL);
    for (size_t i = 0; i < LG_COUNT(COPIED_KEYS); i++)
        lg_result_set_member(joined, COPIED_KEYS[i],
                             json_incref(json_object_get(part, COPIED_KEYS[i])));
    lg_result_merge_warnings(joined, &(lg_result){part});
    *result = LG_TAKE(joined);
    return LG_OK;
}
