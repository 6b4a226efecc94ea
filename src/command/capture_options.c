#include "command/capture_options.h"

const lg_option lg_capture_option_table[] = {
    {"labels", LG_SOURCE, LG_JOB_OFFSET(capture.labels), LG_TRACE_READERS | LG_PLAN, "SRC", NULL,
     "the group or class of each trace"},
    {"plaintext", LG_SOURCE, LG_JOB_OFFSET(capture.plaintext), LG_TRACE_READERS | LG_PLAN, "SRC",
     NULL, "the plaintext of each trace"},
    {"ciphertext", LG_SOURCE, LG_JOB_OFFSET(capture.ciphertext), LG_TRACE_READERS | LG_PLAN, "SRC",
     NULL, "the ciphertext of each trace"},
    {"key", LG_SOURCE, LG_JOB_OFFSET(capture.key),
     LG_TRACE_READERS | LG_PLAN | LG_RANK | LG_SIMULATE, "HEX|SRC", NULL,
     "the cipher key, or that of each trace"},
    {"window", LG_WINDOW, LG_JOB_OFFSET(capture.window), LG_TRACE_READERS | LG_PLAN, "A:B,...",
     NULL, "use samples A to B - 1, of up to 8 ascending ranges"},
    {"first", LG_INTEGER, LG_JOB_OFFSET(capture.first), LG_TRACE_READERS | LG_PLAN, "N", NULL,
     "use the first N traces", 1, 0x1p62},
    {"rows", LG_RANGE, LG_JOB_OFFSET(capture.rows), LG_TRACE_READERS | LG_PLAN, "A:B", NULL,
     "use traces A to B - 1"},
    {"where", LG_TEXT, LG_JOB_OFFSET(capture.where), LG_TRACE_READERS | LG_PLAN, "FIELD=VALUE",
     NULL, "use the traces with this label, plaintext, ciphertext or key; != for the others"},
    {"transpose", LG_FLAG, LG_JOB_OFFSET(capture.transpose), LG_TRACE_READERS | LG_PLAN, NULL, NULL,
     "each column of the input is a trace"},
    {"raw", LG_TEXT, LG_JOB_OFFSET(capture.raw), LG_TRACE_READERS | LG_PLAN, "TYPE:N", NULL,
     "the input is bare samples, N a trace: int16:5000"},
    {"clock", LG_TEXT, LG_JOB_OFFSET(capture.clock), LG_TRACE_READERS | LG_PLAN, "NAME", NULL,
     "VCD: the signal whose rising edge starts a sample; clk or clock if not given"},
    {"trigger", LG_TEXT, LG_JOB_OFFSET(capture.trigger), LG_TRACE_READERS | LG_PLAN, "NAME", NULL,
     "VCD: the signal that is high during each trace, or pulses at its start"},
    {"scope", LG_TEXT, LG_JOB_OFFSET(capture.scope), LG_TRACE_READERS | LG_PLAN, "NAME", NULL,
     "VCD: count only the toggles in this module"},
    {"decimal", LG_CHOICE, LG_JOB_OFFSET(capture.decimal), LG_TRACE_READERS | LG_PLAN,
     "auto|point|comma", "auto", "the decimal mark of a text file"},
    {"header", LG_CHOICE, LG_JOB_OFFSET(capture.header), LG_TRACE_READERS | LG_PLAN, "auto|yes|no",
     "auto", "whether a first line of 0, 1, 2, ... in a text file is a heading"},
    {"channel", LG_TEXT, LG_JOB_OFFSET(capture.channel), LG_TRACE_READERS | LG_PLAN, "NAME", NULL,
     "use this channel, by name or number; all: the inputs are channels of one capture"},
    {"file-per-group", LG_FLAG, LG_JOB_OFFSET(capture.file_per_group), LG_TRACE_READERS | LG_PLAN,
     NULL, NULL, "each input holds one group: the first is 0, the next 1"},
    {"align", LG_RANGE, LG_JOB_OFFSET(capture.align), LG_TRACE_READERS | LG_PLAN, "A:B", NULL,
     "shift each trace to match these samples of the first"},
    {"max-shift", LG_INTEGER, LG_JOB_OFFSET(capture.max_shift), LG_TRACE_READERS | LG_PLAN, "N",
     NULL, "the farthest that --align may shift a trace", 1, 0x1p30},
    {"average", LG_INTEGER, LG_JOB_OFFSET(capture.average), LG_TRACE_READERS | LG_PLAN, "N", NULL,
     "replace each N adjacent samples by their mean", 1, 0x1p30},
    {"centre", LG_FLAG, LG_JOB_OFFSET(capture.centre), LG_TRACE_READERS | LG_PLAN, NULL, NULL,
     "subtract from each file or segment its own mean trace"},
    {"preprocess", LG_TEXT, LG_JOB_OFFSET(capture.preprocess), LG_TRACE_READERS | LG_PLAN, "STAGES",
     NULL, "none, auto (the default of evaluate), or a list such as align,highpass:0.01"},
    {0},
};

lg_capture_params lg_job_get_capture_params(const lg_job *job) {
    lg_capture_params params = job->capture;
    params.struct_size = sizeof params;
    params.traces = job->inputs;
    params.allows_centring_groups = job->command == LG_INFO;
    params.caches_traces = job->command & (LG_EVALUATE | LG_GE);
    params.splits_text_pairs = job->command & (LG_ATTACK | LG_GE);
    params.block_size = lg_resolve_cipher(job->partition.cipher)->block_size;
    params.computes_checksums = job->common.output != NULL;
    return params;
}

lg_status lg_job_open_capture(const lg_job *job, lg_context *context, lg_capture **capture,
                              lg_error *error) {
    lg_capture_params params = lg_job_get_capture_params(job);
    if (!params.traces.count && !params.labels.count && !params.plaintext.count &&
        !params.ciphertext.count && !params.key.count)
        return lg_fail(error, LG_BAD_USAGE, "%s needs traces: name a file or a directory",
                       job->name);
    return lg_capture_open(context, &params, capture, error);
}

lg_status lg_list_table_files(const lg_job *job, lg_context *context, lg_result *result,
                              lg_error *error) {
    if (!job->common.output)
        return LG_OK;
    const lg_sources lists[] = {
        job->inputs,       job->rank.scores,       job->rank.predictions,   job->rank.baseline,
        job->rank.subkeys, job->capture.plaintext, job->capture.ciphertext, job->capture.key};
    __attribute__((cleanup(lg_file_list_clear))) lg_file_list files = {0};
    LG_TRY(lg_list_source_files(context, lists, LG_COUNT(lists), &files, error));
    lg_result_set_member(result, "files", lg_encode_json_files(&files));
    return LG_OK;
}

lg_status lg_job_open_traces(const lg_job *job, lg_context *context, lg_capture **capture,
                             lg_error *error) {
    lg_job_configure_context(job, context);
    return lg_job_open_capture(job, context, capture, error);
}
