#pragma once

#include "analysis/sums_cache.h"
#include "attack/attack_result.h"

typedef struct {
    lg_sums_cache *cache; /* of `source`; may be NULL */
    bool is_last_pass;    /* the caller will not read `source` again */
    bool has_fixed_key;   /* all traces have one key, so their class sums can be shared */
    bool allows_prefix;   /* a costly target may stop at the first traces if they verify the key */
} lg_recovery_settings;

/* lg_recover_key, for a caller that runs other analyses on the same source. */
lg_status lg_recover_key_with_settings(lg_context *context, lg_batch_source *source,
                                       const lg_attack_params *params,
                                       lg_recovery_settings settings, lg_attack_result **result,
                                       lg_error *error);
