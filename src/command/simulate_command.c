/* The simulate command: records a device, and says what it leaks. */
#include "command/commands.h"
#include "io/table.h"
#include "plan/capture_writer.h"
#include "util/parse.h"

enum { BLOCK_BYTES = 16 << 20 };

static void add_ground_truth(const lg_simulator *simulator, lg_result *result) {
    const lg_plan_params *options = simulator->options;
    json_t *leaks = json_array(), *samples = json_array();
    size_t per_byte = simulator->leak_count / simulator->bytes.count / simulator->round_count,
           next = 0;
    for (size_t leak_index = 0; leak_index < simulator->leak_count && !simulator->leakage.is_silent;
         leak_index++) {
        size_t first = lg_simulator_get_leak_sample(simulator, leak_index),
               end = first + options->width + options->jitter;
        json_array_append_new(
            leaks, json_pack("{s:i, s:I, s:I}", "byte",
                             simulator->bytes.index[leak_index / per_byte % simulator->bytes.count],
                             "sample", (json_int_t)first, "end", (json_int_t)end));
        for (next = lg_max(next, first); next < end; next++)
            json_array_append_new(samples, json_integer((json_int_t)next));
    }
    char key[2 * LG_MAX_KEY_LENGTH + 1], fixed[2 * LG_MAX_BLOCK_SIZE + 1];
    lg_format_hex(simulator->key, simulator->key_length, key);
    lg_format_hex(simulator->fixed, simulator->cipher->block_size, fixed);
    json_auto_t *truth = json_pack(
        "{s:I, s:I, s:s, s:s?, s:s, s:o, s:f, s:o, s:o}", "traces", (json_int_t)options->traces,
        "samples", (json_int_t)options->samples, "key", key, "fixed_plaintext",
        options->fixed_vs_random ? fixed : NULL, "target", lg_get_target_name(simulator->target),
        "leakage", lg_encode_json_text(simulator->leakage.name), "snr", simulator->snr, "leaks",
        leaks, "leaking_samples", samples);
    json_object_update(result->json, truth);
    LG_OWNED char *ranges = lg_format_ranges(samples, 16);
    lg_result_add_summary(result, "Simulated %llu traces of %llu %s samples, with the key %s.",
                          (unsigned long long)options->traces, (unsigned long long)options->samples,
                          lg_get_type_name(simulator->type), key);
    if (simulator->leakage.is_silent)
        lg_result_add_summary(result, "Nothing leaks.");
    else
        lg_result_add_summary(result, "The model %s of %s leaks at an SNR of %g, at samples %s.",
                              simulator->leakage.name, lg_get_target_name(simulator->target),
                              simulator->snr, ranges);
}

lg_status lg_run_simulate(const lg_job *job, lg_context *context, lg_result *result,
                          lg_error *error) {
    const lg_plan_params *options = &job->plan;
    if ((options->shares_apart && options->shares == 1) ||
        (lg_job_is_option_set(job, "share") && !options->fixed_vs_random) ||
        (lg_job_is_option_set(job, "full-scale") && !options->adc))
        return lg_fail(error, LG_BAD_USAGE,
                       "--shares-apart needs --shares, --share needs --fixed-vs-random, and "
                       "--full-scale needs --adc");
    lg_byte_string key = {0};
    if (job->capture.key.count)
        LG_TRY(lg_key_read(job->capture.key.items, "key", key.bytes, sizeof key.bytes, &key.size,
                           error));
    lg_simulator simulator;
    LG_TRY(
        lg_simulator_create(options, &job->partition, &key, job->common.seed, &simulator, error));
    size_t traces = job->plan.traces;
    size_t block_rows = lg_min(traces, lg_ceil_div(BLOCK_BYTES, 4 * job->plan.samples + 64));
    LG_SCOPED(lg_capture_writer) writer = NULL;
    LG_TRY(LG_NEW(writer, 1, error));
    writer->path = job->common.output;
    writer->policy = job->write_policy;
    LG_TRY(lg_capture_writer_open(writer, &simulator, block_rows, error));
    for (size_t block = 0; block * block_rows < traces; block++) {
        lg_span rows = lg_get_chunk_span(traces, block_rows, block);
        LG_TRY(lg_context_report_progress(context, "simulating", "traces", (double)rows.first,
                                          (double)traces, error));
        LG_TRY(lg_simulator_generate_rows(&simulator, context, rows, writer->block, error));
        LG_TRY(lg_capture_writer_write_rows(writer, rows, error));
    }
    add_ground_truth(&simulator, result);
    /* Without the run's threads and paths, the same seed gives the same bytes. */
    json_auto_t *truth = json_copy(result->json);
    json_object_del(truth, "run");
    LG_OWNED char *text = lg_result_json(&(lg_result){truth});
    return text ? lg_capture_writer_commit(writer, text, error)
                : lg_fail(error, LG_NO_MEMORY, "out of memory");
}
