/* The traces of a source whose inputs are random. A fixed or semi-fixed group is no attack set:
 * its traces share their intermediate values, so every byte appears to leak wherever one does. */
#pragma once

#include "batch/row_mask.h"
#include "batch/source.h"

typedef struct lg_random_group {
    lg_batch_source base;
    lg_batch_source *inner;
    lg_row_mask excluded;
} lg_random_group;

/* If `*source` has both random and other traces, replaces it by `*group`, which borrows it, and
 * adds a warning. Leaves a pipe of unknown length as it is. */
lg_status lg_select_random_group(lg_batch_source **source, lg_random_group **group,
                                 lg_warning_list *warnings, lg_error *error);
void lg_random_group_destroy(lg_random_group *group);
LG_DEFINE_SCOPED(lg_random_group)
