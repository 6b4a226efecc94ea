/* What the results of detect, snr and attack share, as JSON and text. */
#pragma once

#include "analysis/partition.h"
#include "leakgauge/summary.h"
#include "result/result.h"

/* Sets "traces_used", "samples", their positions and "history_traces", and warns of samples that
 * were not tested. */
void lg_write_trace_summary(lg_result *result, const lg_trace_summary *summary);

typedef struct {
    char text[96];
} lg_phrase;

/* `params` are resolved. "byte 3 bit 0" or "labels". */
lg_phrase lg_format_row_name(const lg_partition_params *params, size_t variable_count, size_t row);

/* For all rows, such as "each bit of sbox-out". */
lg_phrase lg_format_partition(const lg_partition_params *params);
