/* A detect, snr or attack job fed batch by batch. */
#ifndef LEAKGAUGE_ANALYSIS_H
#define LEAKGAUGE_ANALYSIS_H

#include <stddef.h>

#include "job.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_analysis lg_analysis;

/* Copies the job's options. The first batch fixes the number of samples. */
LG_API lg_status lg_analysis_create(const lg_job *job, lg_analysis **analysis, lg_error *error);
LG_API void lg_analysis_destroy(lg_analysis *analysis);

/* Adds a batch. A rejected batch leaves `analysis` as it was; an interrupted one leaves it with
 * the batch's first rows, and the message counts them. */
LG_API lg_status lg_analysis_update(lg_analysis *analysis, lg_context *context,
                                    const lg_batch *batch, lg_error *error);

/* Adds the traces of `other`, which must have the same options and samples. */
LG_API lg_status lg_analysis_merge(lg_analysis *analysis, lg_context *context, lg_analysis *other,
                                   lg_error *error);

/* For a part of a distributed run: forgets the verdicts that were read from it, and has its saved
 * bytes keep the supplied subkeys. With `is_one_recording`, its inputs are consecutive blocks of
 * one array and not separate files. */
LG_API void lg_analysis_mark_as_part(lg_analysis *analysis, bool is_one_recording);

/* The result so far. More batches may follow. */
LG_API lg_status lg_analysis_result(lg_analysis *analysis, lg_context *context, lg_result **result,
                                    lg_error *error);

/* The verdict of a detect job that was run in parts, each on a range of samples and with no
 * correction. `first_part` is the JSON of the first; the matrices are the parts' arrays, side by
 * side. */
LG_API lg_status lg_detect_join(const lg_job *job, const char *first_part, lg_matrix statistic,
                                lg_matrix log10_p, lg_result **result, lg_error *error);

/* The bytes of a state file, as `--save` writes it. Release them with lg_release. */
LG_API lg_status lg_analysis_save(lg_analysis *analysis, lg_context *context, void **bytes,
                                  size_t *size, lg_error *error);
LG_API lg_status lg_analysis_load(const void *bytes, size_t size, lg_analysis **analysis,
                                  lg_error *error);

#ifdef __cplusplus
}
#endif
#endif
