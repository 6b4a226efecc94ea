/* The checks of a capture that look at every sample. They can share a pass with other consumers. */
#pragma once

#include "batch/source.h"

typedef struct {
    size_t trace_count;
    lg_array mean, deviation; /* of each sample, over its valid values */
    double minimum, maximum;
    lg_index_list clipped_samples, constant_samples, non_finite_samples; /* positions in the file */
    size_t non_finite_value_count, zero_trace_count;
    bool
        is_misaligned; /* `shifted_count` of `compared_count` traces match the first when shifted */
    size_t shifted_count, compared_count;
    /* False if the traces look like stationary noise around a constant level. True where that
     * cannot be told: for few samples, such as timings, and for centred traces. */
    bool has_device_signal;
    bool is_signal_weak; /* it may be the mean of interference that has few degrees of freedom */
    lg_warning_list warnings;
} lg_sample_report;

void lg_sample_report_clear(lg_sample_report *report);

typedef struct lg_sample_checks lg_sample_checks;

lg_status lg_sample_checks_create(lg_context *context, const lg_source_shape *shape,
                                  lg_sample_checks **checks, lg_error *error);
void lg_sample_checks_destroy(lg_sample_checks *checks);
LG_DEFINE_SCOPED(lg_sample_checks)

/* An lg_batch_callback. The batches have all columns, in memory. */
lg_status lg_sample_checks_add_batch(void *checks, const lg_batch *batch, size_t first_row,
                                     lg_error *error);

/* `report` starts zeroed, and is to be cleared after a failure too. */
lg_status lg_sample_checks_compute_report(const lg_sample_checks *checks, lg_sample_report *report,
                                          lg_error *error);

/* All of the above, in a pass of its own. */
lg_status lg_check_samples(lg_context *context, lg_batch_source *source, lg_sample_report *report,
                           lg_error *error);
