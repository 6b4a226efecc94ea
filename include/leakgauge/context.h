/* Worker threads, progress and cancellation. */
#ifndef LEAKGAUGE_CONTEXT_H
#define LEAKGAUGE_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Serves one call at a time: give each of your threads its own. It survives fork(). */
typedef struct lg_context lg_context;

/* Called about ten times a second, on the thread that called the library. `done` and `total`
 * count `unit`s of the named stage; `total` is 0 when unknown. Return false to cancel. */
typedef bool (*lg_progress)(void *user, const char *stage, const char *unit, double done,
                            double total);

LG_API lg_status lg_context_create(lg_context **context, lg_error *error);
LG_API void lg_context_destroy(lg_context *context);
/* Both apply to the typed calls; a job sets them from its own options. A `thread_count` of 0, the
 * default, is one for each CPU. The default `byte_count` is 768 MB; a larger job takes more passes.
 */
LG_API void lg_context_set_thread_count(lg_context *context, size_t thread_count);
LG_API void lg_context_set_memory_limit(lg_context *context, size_t byte_count);

LG_API void lg_context_on_progress(lg_context *context, lg_progress progress, void *user);

/* Makes the running (or else the next) call return LG_INTERRUPTED. Safe in a signal handler. */
LG_API void lg_context_cancel(lg_context *context);

#ifdef __cplusplus
}
#endif
#endif
