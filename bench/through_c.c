/* Times a job on arrays in memory through the C API.
 *
 * through_c COMMAND TRACES SAMPLES ROLE COLUMNS CLASSES [OPTION VALUE]... makes random int16 traces
 * and uint8 `labels` or `plaintext`, and prints the best time of create, update and result. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include <leakgauge/leakgauge.h>

static lg_error error;

static void check(lg_status status) {
    if (status != LG_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static double time_once(const lg_job *job, lg_context *context, const lg_batch *batch) {
    struct timespec start, end;
    lg_analysis *analysis = NULL;
    lg_result *result = NULL;
    clock_gettime(CLOCK_MONOTONIC, &start);
    check(lg_analysis_create(job, &analysis, &error));
    check(lg_analysis_update(analysis, context, batch, &error));
    check(lg_analysis_result(analysis, context, &result, &error));
    lg_analysis_destroy(analysis);
    clock_gettime(CLOCK_MONOTONIC, &end);
    lg_result_destroy(result);
    return (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
}

int main(int argc, char **argv) {
    if (argc < 7)
        return 2;
    size_t rows = strtoul(argv[2], NULL, 10), samples = strtoul(argv[3], NULL, 10);
    size_t columns = strtoul(argv[5], NULL, 10), classes = strtoul(argv[6], NULL, 10);
    size_t bytes = rows * (2 * samples + columns);
    int16_t *traces = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (traces == MAP_FAILED || !classes)
        return 1;
    madvise(traces, bytes, MADV_HUGEPAGE); /* as NumPy does */
    uint8_t *labels = (uint8_t *)(traces + rows * samples);
    uint64_t state = 1;
    for (size_t i = 0; i < rows * samples; i++)
        traces[i] = (int16_t)((state = state * 6364136223846793005U + 1) >> 52);
    for (size_t i = 0; i < rows * columns; i++)
        labels[i] = (uint8_t)((size_t)lrand48() % classes);
    lg_batch batch = {.traces = lg_matrix_of(traces, LG_I16, rows, samples)};
    *(strcmp(argv[4], "labels") == 0 ? &batch.labels : &batch.plaintext) =
        lg_matrix_of(labels, LG_U8, rows, columns);

    lg_context *context = NULL;
    lg_job *job = NULL;
    check(lg_context_create(&context, &error));
    check(lg_job_create(argv[1], &job, &error));
    for (int i = 7; i + 1 < argc; i += 2)
        check(lg_job_set(job, argv[i], argv[i + 1], &error));
    double best = 1e9, spent = 0;
    for (int round = 0; round < 2 || (spent < 1 && round < 200); round++) {
        double taken = time_once(job, context, &batch);
        best = taken < best ? taken : best;
        spent += taken;
    }
    printf("%.6g\n", best);
    lg_job_destroy(job);
    lg_context_destroy(context);
    return 0;
}
