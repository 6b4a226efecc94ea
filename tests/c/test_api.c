/* Every method through the public interface alone: batches, merging, saving and cancelling. */
#include <stdlib.h>
#include <string.h>

#include <leakgauge/leakgauge.h>

#include "check.h"

enum { ROWS = 600, COLUMNS = 67, LEAKING = 65 };

static int16_t traces[ROWS][COLUMNS];
static uint8_t groups[ROWS];

static int create_capture(void **state) {
    for (size_t row = 0; row < ROWS; row++) {
        groups[row] = lrand48() % 2;
        for (size_t i = 0; i < COLUMNS; i++)
            traces[row][i] = (int16_t)(lrand48() % 20 + lrand48() % 20);
        traces[row][LEAKING] += (int16_t)(15 * groups[row]);
    }
    return lg_context_create((lg_context **)state, NULL);
}

static int release_context(void **state) {
    lg_context_destroy(*state);
    return 0;
}

static lg_batch get_batch(size_t first, size_t count) {
    return (lg_batch){lg_matrix_of(traces[first], LG_I16, count, COLUMNS),
                      lg_matrix_of(groups + first, LG_U8, count, 1)};
}

static lg_job *create_job(const char *test, const char *order) {
    lg_job *job = NULL;
    assert_ok(lg_job_create(test ? "detect" : "snr", &job, &error));
    if (test) {
        assert_ok(lg_job_set(job, "test", test, &error));
        assert_ok(lg_job_set(job, "order", order, &error));
    }
    return job;
}

static lg_result *run_in_saved_halves(const lg_job *job, lg_context *context) {
    lg_analysis *halves[2] = {0}, *loaded = NULL, *refused = NULL;
    for (size_t i = 0; i < 2; i++) {
        lg_batch batch = get_batch(i * ROWS / 2, ROWS / 2);
        assert_ok(lg_analysis_create(job, &halves[i], &error));
        assert_ok(lg_analysis_update(halves[i], context, &batch, &error));
    }
    void *bytes = NULL;
    size_t size = 0;
    assert_ok(lg_analysis_save(halves[0], context, &bytes, &size, &error));
    assert_ok(lg_analysis_load(bytes, size, &loaded, &error));
    assert_int_equal(lg_analysis_load(bytes, size - 1, &refused, NULL), LG_BAD_INPUT);
    assert_ok(lg_analysis_merge(loaded, context, halves[1], &error));
    lg_result *result = NULL;
    assert_ok(lg_analysis_result(loaded, context, &result, &error));
    lg_release(bytes);
    lg_analysis_destroy(loaded);
    lg_analysis_destroy(halves[0]);
    lg_analysis_destroy(halves[1]);
    return result;
}

TEST(merged_states_match_single_run) {
    static const char *const METHODS[][2] = {{"t", "1"},     {"t", "5"},   {"t2d", "1"},
                                             {"cmi", "1"},   {"dmi", "1"}, {"chi2", "1"},
                                             {"anova", "2"}, {NULL, NULL}};
    for (size_t m = 0; m < LG_COUNT(METHODS); m++) {
        lg_job *job = create_job(METHODS[m][0], METHODS[m][1]);
        lg_result *halves = run_in_saved_halves(job, *state), *whole = NULL;
        assert_ok(lg_job_add_array(job, NULL, get_batch(0, ROWS).traces, 0, &error));
        assert_ok(lg_job_add_array(job, "labels", get_batch(0, ROWS).labels, 0, &error));
        assert_ok(lg_job_run(job, *state, &whole, &error));
        const char *name = METHODS[m][0] ? "statistic" : "snr";
        const lg_array *expected = lg_result_array(whole, name),
                       *found = lg_result_array(halves, name);
        for (size_t i = 0; i < expected->shape[0] * expected->shape[1]; i++)
            assert_near(found->values[i], expected->values[i],
                        1e-9 * (1 + fabs(expected->values[i])));
        if (expected->shape[0] < COLUMNS)
            assert_near(lg_result_number(whole, "peaks.0.sample"), LEAKING, 0);
        char *text = lg_result_text(whole);
        assert_non_null(strstr(text, "600 traces"));
        lg_release(text);
        lg_result_destroy(halves);
        lg_result_destroy(whole);
        lg_job_destroy(job);
    }
}

TEST(cancelled_context_is_reusable) {
    lg_job *job = NULL;
    lg_result *result = NULL;
    assert_ok(lg_job_create("plan", &job, &error));
    static const char *const OPTIONS[][2] = {{"test", "dmi"}, {"effect", "1"}, {"trials", "100"}};
    for (size_t i = 0; i < LG_COUNT(OPTIONS); i++)
        assert_ok(lg_job_set(job, OPTIONS[i][0], OPTIONS[i][1], &error));
    assert_int_equal(lg_job_set(job, "effect", "much", NULL), LG_BAD_USAGE);
    lg_context_cancel(*state);
    assert_int_equal(lg_job_run(job, *state, &result, NULL), LG_INTERRUPTED);
    assert_ok(lg_job_run(job, *state, &result, &error));
    assert_in_range((size_t)lg_result_number(result, "traces"), 40, 300);
    lg_result_destroy(result);
    lg_job_destroy(job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merged_states_match_single_run),
        cmocka_unit_test(cancelled_context_is_reusable),
    };
    return cmocka_run_group_tests(tests, create_capture, release_context);
}
