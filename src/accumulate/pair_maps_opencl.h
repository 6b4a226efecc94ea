/* The second pass of lg_pair_maps on an OpenCL device, in single precision. The sums stay on the
 * device, and the host reads one batch while the device multiplies the one before. */
#pragma once

#include "accumulate/pair_maps.h"
#include "opencl/runtime.h"

typedef struct lg_device_pair_maps lg_device_pair_maps;

/* Call after lg_pair_maps_finish_means. `*device` stays NULL if the first of the devices cannot
 * hold the sums, or if single precision cannot hold the samples. */
lg_status lg_device_pair_maps_create(const lg_opencl *opencl, lg_pair_maps *maps, lg_type type,
                                     lg_device_pair_maps **device, lg_error *error);
void lg_device_pair_maps_destroy(lg_device_pair_maps *device);
LG_DEFINE_SCOPED(lg_device_pair_maps)

lg_status lg_device_pair_maps_add_batch(lg_device_pair_maps *device, lg_matrix traces,
                                        lg_labels labels, lg_error *error);

/* Fetches the sums into the maps. */
lg_status lg_device_pair_maps_finish(lg_device_pair_maps *device, lg_context *context,
                                     lg_error *error);
