/* Selects the POIs of a template, by the significance of their SNR. */
#pragma once

#include "model/template.h"

typedef struct {
    double z_score, snr;
} lg_poi_statistics;

typedef struct {
    size_t trace_count;   /* the first traces of the source */
    size_t max_poi_count; /* per subkey */
    lg_model model;       /* LG_NO_MODEL: the best of the three models of the class means */
    bool drops_noise;     /* keep few POIs beyond the significant ones */
    lg_poi_statistics *statistics; /* optional output: subkeys x max_poi_count */
} lg_poi_params;

/* Gives each subkey of `model` its POIs, best first, and sets `samples` and `means`.
 * `*linear_evidence` is the mean z-score of the best linear leak, to compare targets. */
lg_status lg_select_pois(lg_context *context, lg_batch_source *source, lg_poi_params params,
                         lg_template *model, double *linear_evidence, lg_error *error);

/* Reduces `samples`, `means` and `deviations` to the entries in use, and renumbers the POIs. */
lg_status lg_template_compact_samples(lg_template *model, lg_error *error);
