/* Tests a capture for leaks at orders 1 and 2.
 *
 *     cc detect.c $(pkg-config --cflags --libs leakgauge) -o detect
 *     ./detect capture.trs */
#include <stdio.h>

#include <leakgauge/leakgauge.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s CAPTURE\n", argv[0]);
        return 2;
    }
    lg_error error = {0};
    lg_context *context = NULL;
    lg_job *job = NULL;
    lg_result *result = NULL;
    if (lg_context_create(&context, &error) || lg_job_create("detect", &job, &error) ||
        lg_job_set(job, "order", "2", &error) || lg_job_add_input(job, argv[1], &error) ||
        lg_job_run(job, context, &result, &error)) {
        fprintf(stderr, "%s\n", error.message);
    } else {
        const lg_array *t = lg_result_array(result, "statistic");
        printf("%s\n", lg_result_string(result, "summary.verdict.0"));
        printf("%zu tests of %zu samples; the strongest has t = %.2f\n", t->shape[0], t->shape[1],
               lg_result_number(result, "strongest.statistic"));
    }
    lg_result_destroy(result);
    lg_job_destroy(job);
    lg_context_destroy(context);
    return error.status != LG_OK;
}
