/* The ciphers and targets to try when the caller names none. */
#pragma once

#include "analysis/random_group.h"
#include "model/hypothesis.h"

typedef struct {
    size_t count;
    lg_target_choice items[LG_MAX_TARGET_CHOICES];
} lg_target_list;

/* At least one, in order of prior probability; those of one cipher are adjacent. The target
 * LG_NO_TARGET stands for the labels. */
lg_target_list lg_list_default_targets(const lg_attack_params *params,
                                       const lg_source_shape *shape);

/* Copies `params`, with the cipher that re-encryption identifies if they name none. */
lg_status lg_resolve_attack_params(lg_batch_source *source, const lg_attack_params *params,
                                   lg_attack_params *resolved, lg_error *error);

/* lg_select_random_group, unless the attack takes no text or the source is an unread pipe. */
lg_status lg_select_attack_set(lg_batch_source **source, const lg_attack_params *params,
                               lg_random_group **group, lg_warning_list *warnings, lg_error *error);
