/* Finds the sets of subkeys whose scores depend on each other within a trace. */
#pragma once

#include "rank/score_source.h"

/* Of a trace's score differences: their sum, and the norm of the first ones. */
enum { LG_ROW_FEATURES = 2 };

/* More subkeys than this are taken as independent. */
enum { LG_MAX_DEPENDENT_SUBKEYS = 32 };

typedef struct {
    double
        correlation; /* of the first feature, averaged over pairs of subkeys; NaN without pairs */
    size_t count;    /* equals the subkey count if all subkeys are independent */
    uint32_t members[LG_MAX_DEPENDENT_SUBKEYS]; /* of each cluster, as bits 1 << subkey */
} lg_subkey_clusters;

/* `features` is LG_ROW_FEATURES x subkey_count x row_count, and is overwritten. */
lg_subkey_clusters lg_cluster_subkeys(double *features, size_t subkey_count, size_t row_count);
