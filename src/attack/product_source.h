/* A batch source whose columns are the centred products of pairs of another source's samples. */
#pragma once

#include "batch/source.h"
#include "leakgauge/attack.h"
#include "util/buffer.h"

typedef struct lg_product_source {
    lg_batch_source base;
    lg_batch_source *inner;
    lg_context *context;
    const lg_sample_pair *pairs;
    lg_span columns;         /* of `inner`, covering all pairs */
    lg_sample_pair *offsets; /* within `columns` */
    double *means;           /* of `columns` */
    lg_buffer products;
} lg_product_source;

/* Reads `inner` once, for its means. Borrows all arguments. */
lg_status lg_product_source_create(lg_context *context, lg_batch_source *inner,
                                   const lg_sample_pair *pairs, size_t pair_count,
                                   lg_product_source **source, lg_error *error);
void lg_product_source_destroy(lg_product_source *source);
LG_DEFINE_SCOPED(lg_product_source)

/* These replace the columns of `source` by the positions of their samples. */
lg_status lg_product_source_map_result(const lg_product_source *source, lg_attack_result *result,
                                       lg_error *error);
lg_status lg_product_source_map_template(const lg_product_source *source, lg_template_info *info,
                                         lg_error *error);
