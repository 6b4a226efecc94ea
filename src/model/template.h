/* A trained template: from the points of interest (POIs) of a trace to the likelihood of each
 * class. */
#pragma once

#include "model/hypothesis_inputs.h"

enum { LG_MAX_POINTS = 512, LG_MAX_DIMENSIONS = 16, LG_MAX_FINGERPRINTS = 512 };

/* Selected by validation. */
typedef struct {
    lg_model model; /* of the class means: linear in the Hamming weight or the bits, or free */
    bool per_class; /* covariance */
    size_t poi_count;
    double shrinkage; /* added to the diagonal of the noise correlation matrix */
    double sharing;   /* weight of the mean slope of all subkeys against the subkey's own */
} lg_template_hyperparams;

/* The POIs are projected to z. The features are 1, z and, with a covariance per class, the
 * products z[i] z[j] for j <= i. */
typedef struct {
    size_t poi_count, dimension_count;
    size_t admitted_count;        /* in training: later POIs leak the input, and get no weight */
    uint32_t pois[LG_MAX_POINTS]; /* indices into the template's `samples` */
    double *projection;           /* POIs x lg_pad_count(dimension_count) */
    double *coefficients;         /* features x lg_pad_count(classes) */
    double prior[LG_VALUES];      /* of the classes */
} lg_subkey_template;

struct lg_template {
    lg_hypothesis hypothesis;
    lg_source_shape shape;
    lg_template_hyperparams hyperparams;
    size_t sample_count;
    uint32_t *samples;  /* all that any subkey uses, ascending */
    double *means;      /* subtracted from them */
    double *deviations; /* their standard deviations in the profiling set; NULL if unknown */
    double scale;       /* multiplies the centred samples */
    size_t share_count; /* 1, or 2 for a mask and a masked value */
    lg_subkey_template *subkeys; /* [subkey][share] */
    /* The smallest hashes of the profiling traces, ascending. */
    uint64_t fingerprints[LG_MAX_FINGERPRINTS];
    size_t fingerprint_count;
    lg_template_info info;
    lg_warning_list warnings;
    char *path;   /* of a loaded template, for messages */
    bool is_view; /* `samples`, `deviations` and the matrices of `subkeys` are borrowed */
};

LG_DEFINE_SCOPED(lg_template)

lg_status lg_template_create(const lg_attack_params *params, const lg_source_shape *shape,
                             lg_target_choice choice, lg_template **model, lg_error *error);

/* A view of `trained` for another source, with the subkeys and outer key of `params`. Rejects a
 * source or parameters that do not fit. */
lg_status lg_template_create_view(const lg_template *trained, const lg_attack_params *params,
                                  const lg_source_shape *shape, lg_template **view,
                                  lg_error *error);

/* Sets the members of `info` that follow from the hyperparameters and the fitted subkeys. */
lg_status lg_template_fill_info(lg_template *model, lg_error *error);

/* `*copy` starts zeroed. */
lg_status lg_template_info_copy(const lg_template_info *info, lg_template_info *copy,
                                lg_error *error);
void lg_template_info_clear(lg_template_info *info);

static inline size_t lg_pad_count(size_t count) {
    return lg_round_up(count, LG_FACTOR_WIDTH);
}

static inline size_t lg_count_features(lg_template_hyperparams hyperparams,
                                       size_t dimension_count) {
    return 1 + dimension_count +
           (hyperparams.per_class ? dimension_count * (dimension_count + 1) / 2 : 0);
}

/* Allocates zeroed matrices for the POI and dimension counts of `subkey`. */
lg_status lg_subkey_template_allocate(lg_subkey_template *subkey,
                                      lg_template_hyperparams hyperparams, lg_error *error);

enum { LG_SCORING_ROWS = 16 };

/* out[row][lg_pad_count(classes)] is ln(likelihood of the class / likelihood of the trace), for at
 * most LG_SCORING_ROWS rows of `values`. */
void lg_template_compute_scores(const lg_template *model, const lg_context *context, size_t subkey,
                                const double *values, size_t row_count, double *out);

/* Trains on the first `trace_count` traces. Of several default targets, takes the one with the
 * strongest leak. */
lg_status lg_template_profile_rows(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, size_t trace_count,
                                   lg_template **model, lg_error *error);

/* Whether `path` is a template file whose checksum matches. */
bool lg_is_intact_template_file(const char *path);
