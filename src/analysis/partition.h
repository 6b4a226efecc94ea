/* Computes the class of each trace from a batch's metadata. */
#pragma once

#include "accumulate/accumulator.h"
#include "batch/source.h"
#include "cipher/target.h"
#include "leakgauge/partition.h"

enum { LG_MAX_CLASSES = 1 << 16 };

typedef enum {
    LG_BY_LABELS, /* the user's, through the model if there is one */
    LG_BY_FIXED,  /* 0 for the fixed plaintext or key, else 1 */
    LG_BY_TARGET, /* an intermediate value, through the model */
    LG_BY_METHOD, /* no labels are computed: the method reads the text itself */
} lg_partition_kind;

typedef struct {
    lg_partition_kind kind;
    lg_field field;             /* that the classes are computed from, beside the key */
    lg_partition_params params; /* with the model and, for a target, the bytes resolved */
    size_t variable_count;
    size_t class_count;       /* 0 if only the labels determine it */
    size_t label_limit;       /* labels must be below this */
    const char *limit_remedy; /* for the message about a label that is not */
} lg_partition;

static inline bool lg_has_fixed_input(const lg_partition_params *params) {
    return params->fixed_plaintext.size || params->fixed_key.size;
}

/* "labels", "fixed vs random" or the target's name. */
static inline const char *lg_get_partition_name(const lg_partition_params *params) {
    return params->target != LG_NO_TARGET ? lg_get_target_name(params->target)
           : lg_has_fixed_input(params)   ? "fixed vs random"
                                          : "labels";
}

/* Resolved parameters in the form that lg_partition_create accepts again. */
static inline lg_partition_params lg_get_requested_partition(const lg_partition_params *resolved) {
    lg_partition_params params = *resolved;
    if (params.target == LG_NO_TARGET && params.model == LG_IDENTITY)
        params.model = LG_NO_MODEL;
    return params;
}

/* Completes `params` with the first partition that the shape allows: the labels, fixed against
 * random inputs (found only if `source` is not NULL), or a target. */
lg_status lg_choose_default_partition(lg_partition_params *params, const lg_source_shape *shape,
                                      lg_batch_source *source, lg_model default_model,
                                      lg_error *error);

/* Sets the fixed plaintext or key if the source has one such value among random ones. */
lg_status lg_detect_fixed_input(lg_partition_params *params, lg_batch_source *source,
                                lg_error *error);

static inline double lg_get_min_label(const lg_partition_params *params) {
    return params->min_label < 0 ? params->min_label : 0;
}

/* Includes 0 and 1. */
typedef struct {
    double min, max;
} lg_label_range;

lg_status lg_scan_label_range(lg_batch_source *source, lg_label_range *range, lg_error *error);

/* Sets `min_label` if it is not set. Returns the number of classes, at most LG_MAX_CLASSES. */
size_t lg_apply_label_range(lg_partition_params *params, lg_label_range range);

/* For a partition by labels: sets `min_label`, and on request a `class_count` above 256. Does
 * nothing if `source` is NULL or piped. */
lg_status lg_resolve_label_range(lg_partition_params *params, lg_batch_source *source,
                                 bool needs_class_count, lg_error *error);

lg_status lg_partition_create(const lg_partition_params *params, const lg_source_shape *shape,
                              size_t max_class_count, lg_partition *partition, lg_error *error);

/* For attacks, which read the selected bytes of the plaintext or ciphertext themselves. */
lg_partition lg_partition_create_by_text(lg_field field, const lg_byte_selection *bytes);

/* The metadata that it reads, as bits 1 << field. */
unsigned lg_partition_get_field_mask(const lg_partition *partition);

/* Plaintexts, ciphertexts and keys must be packed bytes. The labels are stored in `buffer`. */
lg_status lg_partition_compute_labels(const lg_partition *partition, lg_context *context,
                                      const lg_batch *batch, size_t first_row, lg_buffer *buffer,
                                      lg_labels *labels, lg_error *error);

/* Splits each 8-bit label into variables of `bit_count` bits, least significant first. */
lg_status lg_labels_split(lg_labels *labels, size_t row_count, size_t bit_count, lg_buffer *buffer,
                          lg_error *error);

static inline bool lg_partition_splits_bits(const lg_partition *partition) {
    return partition->params.model == LG_EACH_BIT;
}

/* A result has a row for each variable, or for each bit of each. */
static inline size_t lg_partition_count_rows(const lg_partition *partition) {
    return partition->variable_count * (lg_partition_splits_bits(partition) ? 8 : 1);
}
