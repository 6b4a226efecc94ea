/* Applying a template to a source other than the one that trained it. */
#pragma once

#include "model/poi_reader.h"

/* Sets the `fingerprints` of `model` from the first `trace_count` traces. */
lg_status lg_template_record_fingerprints(lg_template *model, lg_context *context,
                                          lg_batch_source *source, size_t trace_count,
                                          lg_error *error);

/* Sets is_matched[i] if fingerprint i is among the rows that `reader` holds. Returns whether the
 * matches so far show that the source contains profiling traces. */
bool lg_template_match_fingerprints(const lg_poi_reader *reader,
                                    bool is_matched[LG_MAX_FINGERPRINTS]);

/* Adapts the `means` and `scale` of `view` to a significantly different offset or gain. */
lg_status lg_template_calibrate_view(lg_template *view, lg_context *context,
                                     lg_batch_source *source, lg_error *error);
