/* The traces and samples that a detection, SNR or attack result covers. */
#ifndef LEAKGAUGE_SUMMARY_H
#define LEAKGAUGE_SUMMARY_H

#include <stdint.h>

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Traces and their metadata, such as those of an open capture. */
typedef struct lg_batch_source lg_batch_source;

typedef struct {
    uint64_t trace_count;
    /* Column i of a result's arrays is at first_sample + i * sample_step in the file. */
    size_t sample_count, first_sample, sample_step;
    lg_index_list constant_samples, non_finite_samples; /* not tested; positions in the file */
    lg_index_list history_traces;                       /* the trace count of each history step */
} lg_trace_summary;

#ifdef __cplusplus
}
#endif

#endif
