/* The typed detection calls, and the scheduler beneath them. */
#include <stdlib.h>

#include "batch/memory_source.h"
#include "batch/scheduler.h"
#include "check.h"
#include "detect/detect.h"
#include "leakgauge/leakgauge.h"
#include "math/random.h"

enum { ROWS = 600, COLUMNS = 200, LEAKING_COLUMN = 150 };

typedef struct {
    double traces[ROWS][COLUMNS];
    uint8_t labels[ROWS];
    lg_context *context;
    lg_memory_source source;
} fixture;

static int create_fixture(void **state) {
    fixture *data = *state = calloc(1, sizeof *data);
    lg_random random = lg_random_create_stream(1, LG_FOR_SIMULATION, 0, 0);
    for (size_t row = 0; row < ROWS; row++) {
        data->labels[row] = lg_random_draw_word(&random) & 1;
        for (size_t column = 0; column < COLUMNS; column++)
            data->traces[row][column] =
                lg_random_draw_normal(&random) + (column == LEAKING_COLUMN) * data->labels[row];
    }
    data->source =
        lg_create_memory_source(&(lg_batch){lg_matrix_of(data->traces, LG_F64, ROWS, COLUMNS),
                                            lg_matrix_of(data->labels, LG_U8, ROWS, 1)});
    return lg_context_create(&data->context, NULL);
}

static int destroy_fixture(void **state) {
    lg_context_destroy(((fixture *)*state)->context);
    free(*state);
    return 0;
}

static double compute_welch_t(const fixture *data, size_t column) {
    double counts[2] = {0}, sums[2] = {0}, squares[2] = {0}, variance = 0;
    for (size_t row = 0; row < ROWS; row++) {
        counts[data->labels[row]]++;
        sums[data->labels[row]] += data->traces[row][column];
        squares[data->labels[row]] += pow(data->traces[row][column], 2);
    }
    for (size_t group = 0; group < 2; group++)
        variance += (squares[group] - sums[group] * sums[group] / counts[group]) /
                    (counts[group] - 1) / counts[group];
    return (sums[0] / counts[0] - sums[1] / counts[1]) / sqrt(variance);
}

static void test_detection_of_a_capture_matches_welch(void **state) {
    fixture *data = *state;
    lg_capture_params inputs;
    lg_capture_params_init(&inputs);
    inputs.traces = (lg_sources){&(lg_source){.array = data->source.batch.traces}, 1};
    inputs.labels = (lg_sources){&(lg_source){.array = data->source.batch.labels}, 1};
    lg_capture *capture = NULL;
    assert_int_equal(lg_capture_open(data->context, &inputs, &capture, NULL), LG_OK);
    lg_detect_params params;
    lg_detect_params_init(&params);
    params.alpha = 1e-3;
    lg_detect_result *result = NULL;
    assert_int_equal(
        lg_detect_leakage(data->context, lg_capture_get_source(capture), &params, &result, NULL),
        LG_OK);
    assert_int_equal(result->verdict, LG_VERDICT_LEAK);
    assert_int_equal(result->leaking_samples.count, 1);
    assert_int_equal(result->strongest.sample, LEAKING_COLUMN);
    for (size_t column = 0; column < COLUMNS; column++)
        assert_true(fabs(result->statistic.values[column] - compute_welch_t(data, column)) < 1e-9);
    lg_snr_result *snr = NULL;
    assert_int_equal(lg_compute_snr(data->context, lg_capture_get_source(capture),
                                    &params.partition, &snr, NULL),
                     LG_OK);
    assert_int_equal(snr->peaks[0].sample, LEAKING_COLUMN);
    assert_true(fabs(snr->peaks[0].snr - 0.25) < 0.1);
    lg_snr_result_destroy(snr);
    lg_detect_result_destroy(result);
    lg_capture_destroy(capture);
}

static void test_uninitialised_params_are_refused(void **state) {
    fixture *data = *state;
    lg_detect_result *result = NULL;
    assert_int_equal(
        lg_detect_leakage(data->context, &data->source.base, &(lg_detect_params){0}, &result, NULL),
        LG_BAD_USAGE);
    assert_null(result);
}

typedef struct {
    lg_batch_source base;
    lg_batch_source *source;
    size_t pass_count, column_count;
} counting_source;

static lg_status run_counted_pass(lg_batch_source *source, lg_pass_request request,
                                  lg_batch_callback callback, void *user, lg_error *error) {
    counting_source *counter = (counting_source *)source;
    counter->pass_count += request.columns.count > 0;
    counter->column_count += request.columns.count;
    return lg_source_run_pass(counter->source, request, callback, user, error);
}

/* Returns the number of passes that three tests take, after checking one of their results. */
static size_t count_passes(fixture *data, size_t memory_limit) {
    static const lg_test TESTS[] = {LG_T_TEST, LG_ANOVA, LG_T_TEST};
    counting_source counter = {data->source.base, &data->source.base};
    counter.base.run_pass = run_counted_pass;
    lg_analyzer *analyzers[LG_COUNT(TESTS)];
    lg_detect_params params;
    lg_detect_params_init(&params);
    params.partition.class_count = 2;
    lg_analyzer settings = lg_get_single_run_settings(data->context, &counter.base);
    settings.memory_limit = memory_limit;
    for (size_t i = 0; i < LG_COUNT(TESTS); i++) {
        params.test = TESTS[i];
        assert_int_equal(lg_create_detect_analyzer(settings, &params, &analyzers[i], NULL), LG_OK);
    }
    assert_int_equal(
        lg_run_analyzers(analyzers, LG_COUNT(TESTS), data->context, &counter.base, true, NULL),
        LG_OK);
    assert_int_equal(counter.column_count, COLUMNS);
    lg_detect_result *result = NULL;
    assert_int_equal(lg_compute_detect_result(analyzers[2], data->context, NULL, &result, NULL),
                     LG_OK);
    assert_true(fabs(result->statistic.values[COLUMNS - 1] - compute_welch_t(data, COLUMNS - 1)) <
                1e-9);
    lg_detect_result_destroy(result);
    for (size_t i = 0; i < LG_COUNT(TESTS); i++)
        lg_analyzer_destroy(analyzers[i]);
    return counter.pass_count;
}

static void test_analyzers_share_one_read_of_each_column(void **state) {
    size_t column_bytes = 2 * lg_sums_get_column_bytes((lg_sums_layout){1, 1, 2, 2}) +
                          lg_sums_get_column_bytes((lg_sums_layout){1, 1, 2, 1});
    assert_int_equal(count_passes(*state, 1 << 30), 1);
    assert_int_equal(count_passes(*state, 2 * LG_BLOCK_GRANULARITY * column_bytes), 4);
}

static void test_cache_shares_only_equal_complete_sums(void **state) {
    (void)state;
    LG_SCOPED(lg_sums_cache) cache = NULL;
    assert_int_equal(lg_sums_cache_create(1 << 30, &cache, NULL), LG_OK);
    const lg_sums_key plaintext = {LG_PLAINTEXT, {1}}, ciphertext = {LG_CIPHERTEXT, {1}};
    lg_sums_layout layout = {COLUMNS, 1, 256, 1};
    lg_sums *first = NULL, *second = NULL, *other = NULL;
    assert_int_equal(lg_sums_cache_acquire(cache, &plaintext, 0, layout, true, &first, NULL),
                     LG_OK);
    assert_true(lg_sums_cache_release(cache, &first->base, true));
    assert_int_equal(lg_sums_cache_acquire(cache, &plaintext, 0, layout, true, &second, NULL),
                     LG_OK);
    assert_int_equal(lg_sums_cache_acquire(cache, &ciphertext, 0, layout, true, &other, NULL),
                     LG_OK);
    assert_ptr_equal(first, second);
    assert_ptr_not_equal(first, other);
    assert_true(lg_sums_cache_release(cache, &other->base, false));
    assert_int_equal(lg_sums_cache_count_retained_bytes(cache), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_detection_of_a_capture_matches_welch),
        cmocka_unit_test(test_uninitialised_params_are_refused),
        cmocka_unit_test(test_analyzers_share_one_read_of_each_column),
        cmocka_unit_test(test_cache_shares_only_equal_complete_sums),
    };
    return cmocka_run_group_tests(tests, create_fixture, destroy_fixture);
}
