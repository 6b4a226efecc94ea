/* Rounds of the permutation null on OpenCL devices, which share the columns. The host draws the
 * same rings and rotations as for its own kernels, for one step while the devices run another. */
#pragma once

#include "opencl/runtime.h"
#include "permutation/shuffles.h"

typedef struct lg_permuter lg_permuter;

lg_status lg_permuter_create(const lg_opencl *opencl, lg_permuter **permuter, lg_error *error);
void lg_permuter_destroy(lg_permuter *permuter);
LG_DEFINE_SCOPED(lg_permuter)

/* As lg_shuffler_run. */
lg_status lg_permuter_run(lg_permuter *permuter, lg_context *context, const lg_shuffle_round *round,
                          lg_table_value *values, lg_error *error);
