/* Parallel loops, progress and the choice of CPU level. */
#pragma once

#include "leakgauge/context.h"
#include "util/base.h"

/* In rising order. Baseline is SSE2 on x86-64 and NEON on Arm. */
typedef enum { LG_SCALAR, LG_BASELINE, LG_AVX2, LG_AVX512, LG_CPU_LEVEL_COUNT } lg_cpu_level;

LG_DEFINE_SCOPED(lg_context)

/* `threads` 0 means one for each CPU that the process may use. `cap` limits the level. */
void lg_context_configure(lg_context *context, size_t threads, lg_cpu_level cap);
size_t lg_context_get_memory_limit(const lg_context *context);
size_t lg_context_get_thread_count(const lg_context *context);
lg_cpu_level lg_context_get_cpu_level(const lg_context *context);
const char *lg_get_cpu_level_name(lg_cpu_level level);

/* One object that lasts from job to job, such as built OpenCL kernels. lg_context_get_cached_object
 * returns false in a forked child, where the parent's is of no use. */
void lg_context_set_cached_object(lg_context *context, void *object, void (*destroy)(void *object));
bool lg_context_get_cached_object(const lg_context *context, void **object);

/* `worker` is below lg_context_get_thread_count and picks scratch space; a result must not depend
 * on it. */
typedef void (*lg_task)(void *shared, size_t index, size_t worker);

/* Runs tasks 0 to count - 1 and waits. A cancellation skips those not yet begun. Does not nest. */
lg_status lg_run_tasks(lg_context *context, size_t count, lg_task task, void *shared,
                       lg_error *error);

/* The same, on this thread alone unless `threaded`: waking others costs about 50 microseconds. */
lg_status lg_run_tasks_threaded_if(bool threaded, lg_context *context, size_t count, lg_task task,
                                   void *shared, lg_error *error);

/* The same without cancellation, for work that must not be left half done. Unless `threaded`,
 * `context` may be NULL. */
void lg_run_tasks_uninterruptible(lg_context *context, size_t count, lg_task task, void *shared,
                                  bool threaded);

/* Reports the progress last noted, if that is due, and returns LG_INTERRUPTED when cancelled. */
lg_status lg_context_poll(lg_context *context, lg_error *error);

/* Notes progress (the strings must outlive the job) and returns LG_INTERRUPTED when cancelled.
 * Only for the thread that called the library. */
lg_status lg_context_report_progress(lg_context *context, const char *stage, const char *unit,
                                     double done, double total, lg_error *error);
