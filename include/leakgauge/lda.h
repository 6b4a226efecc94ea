/* Linear discriminant analysis (LDA), regression LDA, and the information in a model's
 * predictions; see docs/models.md. */
#ifndef LEAKGAUGE_LDA_H
#define LEAKGAUGE_LDA_H

#include <stdint.h>

#include "context.h"
#include "matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_lda lg_lda;
typedef struct lg_lda_model lg_lda_model;

/* Set either `class_count` or `bit_count`. */
typedef struct {
    size_t struct_size;
    size_t class_count;     /* LDA: a free mean for each of 2 to 65,536 classes */
    size_t bit_count;       /* regression LDA: means that are linear in 1 to 32 bits */
    size_t dimension_count; /* of the projection; reduced to the rank that the means can have */
    /* With `pois` NULL, each column of the first batch's labels is a variable, with all samples. */
    size_t variable_count;
    const size_t *poi_counts; /* one per variable */
    const size_t *pois;       /* the samples of each variable in turn */
} lg_lda_params;

typedef struct {
    uint64_t trace_count, class_count;
    size_t variable_count;
    size_t empty_class_count; /* over all variables; such a class gets the overall mean */
} lg_lda_info;

LG_API void lg_lda_params_init(lg_lda_params *params);
LG_API lg_status lg_lda_create(const lg_lda_params *params, lg_lda **lda, lg_error *error);
LG_API void lg_lda_destroy(lg_lda *lda);

/* `labels` is traces x variables. A rejected batch leaves `lda` as it was. */
LG_API lg_status lg_lda_update(lg_lda *lda, lg_context *context, lg_matrix traces, lg_matrix labels,
                               lg_error *error);
LG_API lg_status lg_lda_merge(lg_lda *lda, lg_lda *other, lg_error *error);

/* Release `*bytes` with lg_release. */
LG_API lg_status lg_lda_save(lg_lda *lda, void **bytes, size_t *size, lg_error *error);
LG_API lg_status lg_lda_load(const void *bytes, size_t size, lg_lda **lda, lg_error *error);

/* The model of the traces so far. More batches may follow. */
LG_API lg_status lg_lda_fit_model(lg_lda *lda, lg_context *context, lg_lda_model **model,
                                  lg_error *error);
LG_API void lg_lda_model_destroy(lg_lda_model *model);
LG_API lg_lda_info lg_lda_model_get_info(const lg_lda_model *model);

/* Writes natural logarithms of posteriors under a uniform prior: traces x variables x classes.
 * If `classes` has data, only its columns are written: it has one row, or one for each trace. */
LG_API lg_status lg_lda_predict_log_proba(const lg_lda_model *model, lg_context *context,
                                          lg_matrix traces, lg_matrix classes, float *out,
                                          lg_error *error);

/* In bits per trace, with a 95% interval. */
typedef struct {
    double value, low, high;
    double entropy; /* of the labels */
    /* Fewer traces cannot identify the variable at the requested success rate, if `high` bounds the
     * mutual information. Infinite if `high` is not positive. */
    double min_trace_count;
} lg_information;

/* `predictions` is traces x (variables * classes): probabilities, their logarithms or logits.
 * Writes the perceived information of each column of `labels`; on the traces that trained the
 * model, that is its training information. If `baseline` has data, writes the paired difference to
 * that model's information instead. */
LG_API lg_status lg_estimate_information(lg_context *context, lg_matrix predictions,
                                         lg_matrix baseline, lg_matrix labels, double success_rate,
                                         lg_information *information, lg_error *error);

#ifdef __cplusplus
}
#endif
#endif
