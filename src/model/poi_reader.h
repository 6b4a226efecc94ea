/* Reads the samples that a template uses. */
#pragma once

#include "model/key_evidence.h"
#include "model/template.h"

/* Set the members up to `needs_hashes`, and zero the rest. */
typedef struct {
    const lg_template *model;
    lg_context *context;
    lg_batch_source *source;
    bool needs_correct; /* read the correct candidates */
    bool needs_hashes;

    lg_span rows;   /* that were read last */
    double *values; /* rows x the template's samples, centred and scaled; 0 where not finite */
    lg_inputs inputs;
    uint64_t *hashes; /* of each row's inputs and unscaled samples */
    /* Over all reads. */
    _Atomic size_t non_finite_count;
    lg_key_evidence evidence;
    lg_buffer value_buffer, input_buffer, batch_buffer;
} lg_poi_reader;

lg_status lg_poi_reader_read_rows(lg_poi_reader *reader, lg_span rows, lg_error *error);
void lg_poi_reader_clear(lg_poi_reader *reader);
#define LG_SCOPED_POI_READER __attribute__((cleanup(lg_poi_reader_clear))) lg_poi_reader

/* The rows per read that fit an eighth of the memory limit. */
size_t lg_poi_reader_get_batch_rows(const lg_poi_reader *reader);
