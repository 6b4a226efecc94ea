/* Stopping a test as soon as its leak is established. */
#pragma once

#include "detect/detect.h"

/* Adds `source` to a detect analyzer that is not rewindable, with a verdict after every 30% more
 * traces. Those spend a tenth of alpha together. `*look_count` is 0 if none of them found a leak.
 */
lg_status lg_run_until_leak(lg_analyzer *analyzer, lg_context *context, lg_batch_source *source,
                            uint64_t *look_count, lg_error *error);
