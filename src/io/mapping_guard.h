/* Reading a mapped file past its end raises SIGBUS, so a file that another program truncates would
 * kill the process. A guarded mapping reads as zeros instead, and records the fault. The signal
 * handler is process-wide, and passes on every fault outside these mappings. */
#pragma once

#include "util/base.h"

typedef struct lg_mapping_guard lg_mapping_guard;

/* NULL if too many mappings are guarded already. */
lg_mapping_guard *lg_mapping_guard_acquire(void *start, size_t byte_count);
void lg_mapping_guard_release(lg_mapping_guard *guard);
bool lg_mapping_guard_has_faulted(const lg_mapping_guard *guard);
