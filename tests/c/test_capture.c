/* The public capture API. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture/capture.h"
#include "check.h"
#include "leakgauge/leakgauge.h"

enum { ROWS = 40, COLUMNS = 12 };

TEST(test_batches_follow_selection_and_preprocessing) {
    float traces[ROWS][COLUMNS];
    uint8_t labels[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        labels[row] = (uint8_t)row;
        for (size_t column = 0; column < COLUMNS; column++)
            traces[row][column] = (float)(100 * row + column);
    }
    traces[7][5] = NAN;
    lg_capture_params params;
    lg_capture_params_init(&params);
    params.traces =
        (lg_sources){&(lg_source){NULL, lg_matrix_of(traces, LG_F32, ROWS, COLUMNS)}, 1};
    params.labels = (lg_sources){&(lg_source){NULL, lg_matrix_of(labels, LG_U8, ROWS, 1)}, 1};
    params.rows = (lg_span){5, 30};
    params.window.range = (lg_span){2, 8};
    params.preprocess = "average:2";
    lg_context *context = NULL;
    lg_capture *capture = NULL;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_capture_open(context, &params, &capture, &error));

    lg_capture_dimensions dimensions;
    assert_ok(lg_capture_get_dimensions(capture, &dimensions, &error));
    assert_int_equal(dimensions.trace_count, 29);
    assert_int_equal(dimensions.sample_count, 4);
    assert_int_equal(dimensions.first_sample, 2);
    assert_int_equal(dimensions.sample_step, 2);

    lg_batch batch;
    assert_ok(lg_capture_read_batch(capture, (lg_span){1, 100}, &batch, &error));
    assert_int_equal(batch.traces.rows, 28);
    assert_memory_equal(batch.labels.data, ((uint8_t[]){6, 8, 9}), 3);
    assert_near(((const float *)batch.traces.data)[4 + 3], 808.5, 0);
    assert_ok(lg_capture_read_batch(capture, (lg_span){29, 1}, &batch, &error));
    assert_int_equal(batch.traces.rows, 0);
    lg_capture_destroy(capture);

    params.struct_size = 0;
    assert_int_equal(lg_capture_open(context, &params, &capture, NULL), LG_BAD_USAGE);
    lg_context_destroy(context);
}

static lg_status truncate_and_read(void *path, const lg_batch *batch, size_t first_row,
                                   lg_error *error) {
    (void)first_row, (void)error;
    assert_int_equal(truncate(path, 0), 0);
    assert_near(lg_matrix_get_value(batch->traces, batch->traces.rows - 1, 0), 0, 0);
    return LG_OK;
}

TEST(test_truncation_of_mapped_file_is_an_error) {
    char path[] = "/tmp/leakgauge-test-XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(ftruncate(descriptor, 1000000), 0);
    lg_capture_params params = {sizeof params, {&(lg_source){path}, 1}, .raw = "int8:1000"};
    LG_SCOPED(lg_context) context = NULL;
    LG_SCOPED(lg_capture) capture = NULL;
    assert_ok(lg_context_create(&context, &error));
    assert_ok(lg_capture_open(context, &params, &capture, &error));
    lg_error cause;
    lg_pass_request request = {"reading", {0, LG_UNKNOWN}, {0, 1000}};
    lg_status status = lg_capture_run_pass(capture, request, truncate_and_read, path, &cause);
    unlink(path);
    close(descriptor);
    assert_int_equal(status, LG_BAD_INPUT);
    assert_non_null(strstr(cause.message, "became shorter while it was read"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_batches_follow_selection_and_preprocessing),
        cmocka_unit_test(test_truncation_of_mapped_file_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
