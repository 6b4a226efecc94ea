/* Two-share Boolean masking, in a source whose labels are the masks. */
#pragma once

#include "model/template.h"

LG_DEFINE_SCOPED(lg_share_result)

/* Models both shares of each subkey that lg_analyze_shares finds in the first `trace_count`
 * traces. Leaves `*model` NULL if there is none. */
lg_status lg_template_profile_shares(lg_context *context, lg_batch_source *source,
                                     const lg_attack_params *params, size_t trace_count,
                                     lg_template **model, lg_error *error);

/* Both are rows of class scores, `stride` apart. Replaces `mask_scores` by the scores of the XOR
 * of the two shares. */
void lg_combine_share_scores(lg_model model, size_t value_bits, size_t row_count, size_t stride,
                             double *mask_scores, const double *masked_scores);
