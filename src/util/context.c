#include "util/context.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static const double SECONDS_BETWEEN_REPORTS = 0.1;
enum { DEFAULT_MEMORY_LIMIT = 768000000, MIN_MEMORY_LIMIT = 1000000 };

#include "util/write_policy.h"

struct lg_context {
    size_t threads, memory_limit;
    lg_cpu_level level;
    pthreadpool_t pool; /* created on first use */
    pid_t pool_owner;
    void *cached_object;
    void (*destroy_cached_object)(void *object);
    pid_t cache_owner;
    lg_write_policy *write_policy;
    atomic_bool cancelled;
    lg_progress progress;
    void *user;
    double last_report;
    const char *stage, *unit;
    double done, total;
};

static lg_cpu_level detect_cpu_level(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return LG_BASELINE;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? LG_AVX512 : LG_AVX2;
#else
    return LG_BASELINE;
#endif
}

static size_t count_usable_cpus(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (size_t)CPU_COUNT(&allowed);
    return (size_t)sysconf(_SC_NPROCESSORS_ONLN);
}

static double get_monotonic_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A forked child has none of the parent's threads, so it abandons the pool unjoined. */
static void release_pool(lg_context *context) {
    if (context->pool && context->pool_owner == getpid())
        pthreadpool_destroy(context->pool);
    context->pool = NULL;
}

lg_status lg_context_create(lg_context **context, lg_error *error) {
    LG_TRY(LG_NEW(*context, 1, error));
    (*context)->stage = (*context)->unit = "";
    (*context)->memory_limit = DEFAULT_MEMORY_LIMIT;
    lg_context_configure(*context, 0, LG_AVX512);
    return LG_OK;
}

void lg_context_destroy(lg_context *context) {
    if (!context)
        return;
    release_pool(context);
    lg_context_set_cached_object(context, NULL, NULL);
    lg_release(context);
}

bool lg_context_get_cached_object(const lg_context *context, void **object) {
    *object = context->cached_object;
    return !context->cached_object || context->cache_owner == getpid();
}

void lg_context_set_cached_object(lg_context *context, void *object,
                                  void (*destroy)(void *object)) {
    if (context->cached_object && context->cache_owner == getpid())
        context->destroy_cached_object(context->cached_object);
    context->cached_object = object;
    context->destroy_cached_object = destroy;
    context->cache_owner = getpid();
}

void lg_context_configure(lg_context *context, size_t threads, lg_cpu_level cap) {
    threads = threads ? threads : count_usable_cpus();
    if (threads != context->threads)
        release_pool(context);
    context->threads = threads;
    context->level = (lg_cpu_level)lg_min(cap, detect_cpu_level());
}

void lg_context_set_thread_count(lg_context *context, size_t thread_count) {
    lg_context_configure(context, thread_count, context->level);
}

void lg_context_set_memory_limit(lg_context *context, size_t byte_count) {
    context->memory_limit = lg_max(byte_count, MIN_MEMORY_LIMIT);
}

size_t lg_context_get_memory_limit(const lg_context *context) {
    return context->memory_limit;
}

size_t lg_context_get_thread_count(const lg_context *context) {
    return context->threads;
}

lg_cpu_level lg_context_get_cpu_level(const lg_context *context) {
    return context->level;
}

const char *lg_get_cpu_level_name(lg_cpu_level level) {
    static const char *const NAMES[LG_CPU_LEVEL_COUNT] = {"scalar", "baseline", "avx2", "avx512"};
    return NAMES[level];
}

void lg_context_on_progress(lg_context *context, lg_progress progress, void *user) {
    context->progress = progress;
    context->user = user;
    context->last_report = get_monotonic_time();
}

void lg_context_cancel(lg_context *context) {
    context->cancelled = true;
}

static void report_progress_if_due(lg_context *context) {
    if (!context->progress || get_monotonic_time() - context->last_report < SECONDS_BETWEEN_REPORTS)
        return;
    if (!context->progress(context->user, context->stage, context->unit, context->done,
                           context->total))
        context->cancelled = true;
    context->last_report = get_monotonic_time();
}

/* Consumes a cancellation, so that the context can be reused. */
static lg_status check_cancelled(lg_context *context, lg_error *error) {
    if (atomic_exchange(&context->cancelled, false))
        return lg_fail(error, LG_INTERRUPTED, "interrupted");
    return LG_OK;
}

lg_status lg_context_report_progress(lg_context *context, const char *stage, const char *unit,
                                     double done, double total, lg_error *error) {
    context->stage = stage;
    context->unit = unit;
    context->done = done;
    context->total = total;
    return lg_context_poll(context, error);
}

enum { MAX_QUEUES = 64 };

typedef struct {
    _Alignas(64) atomic_size_t next_index;
} queue;

/* Each worker starts on its own queue of tasks and then steals from the others. So loops over
 * the same data find it in the cache of the core that had it last. */
typedef struct {
    lg_context *context;
    size_t count;
    lg_task task;
    void *shared;
    bool cancellable;
    pthread_t caller;
    size_t workers, queue_count;
    atomic_size_t done;
    queue *queues;
} parallel_loop;

static void run_worker(void *argument, size_t worker) {
    const parallel_loop *run = argument;
    bool reports = run->cancellable && pthread_equal(pthread_self(), run->caller);
    for (size_t step = 0; step < run->queue_count; step++) {
        size_t queue_index = (worker + step) % run->queue_count;
        size_t first = queue_index * run->count / run->queue_count,
               end = (queue_index + 1) * run->count / run->queue_count;
        for (size_t index; (index = first + run->queues[queue_index].next_index++) < end;) {
            if (reports)
                report_progress_if_due(run->context);
            if (run->cancellable && run->context->cancelled)
                return;
            run->task(run->shared, index, worker);
        }
    }
}

/* The pool would wait by spinning, which keeps out a worker that woke up on this very core. */
static void run_pool_worker(void *argument, size_t worker) {
    parallel_loop *run = argument;
    if (worker < run->workers)
        run_worker(run, worker);
    run->done++;
    while (pthread_equal(pthread_self(), run->caller) && run->done < run->context->threads)
        sched_yield();
}

static void *wait_for_mutex(void *mutex) {
    pthread_mutex_lock(mutex);
    pthread_mutex_unlock(mutex);
    return NULL;
}

/* pthreadpool_create waits forever for a thread that failed to start, so that is tried first. The
 * probes wait on a mutex, because a thread that has exited no longer counts against a limit. */
static bool can_start_threads(size_t count) {
    LG_OWNED pthread_t *probes = lg_alloc(count, sizeof *probes, NULL);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    size_t started = 0;
    pthread_mutex_lock(&gate);
    while (probes && started < count &&
           pthread_create(&probes[started], NULL, wait_for_mutex, &gate) == 0)
        started++;
    pthread_mutex_unlock(&gate);
    for (size_t i = 0; i < started; i++)
        pthread_join(probes[i], NULL);
    return started == count;
}

static void run_loop(parallel_loop loop, bool threaded) {
    parallel_loop *run = &loop;
    lg_context *context = run->context;
    size_t workers = run->workers = threaded ? lg_min(context->threads, run->count) : 1;
    queue queues[MAX_QUEUES];
    run->caller = pthread_self();
    run->queue_count = lg_min(workers, MAX_QUEUES);
    run->queues = queues;
    for (size_t i = 0; i < run->queue_count; i++)
        atomic_init(&queues[i].next_index, 0);
    if (workers > 1 && (!context->pool || context->pool_owner != getpid())) {
        /* One more than the pool needs, for the thread that reads ahead. */
        context->pool =
            can_start_threads(context->threads) ? pthreadpool_create(context->threads) : NULL;
        context->pool_owner = getpid();
    }
    if (workers > 1 && context->pool)
        pthreadpool_parallelize_1d(context->pool, run_pool_worker, run, context->threads,
                                   PTHREADPOOL_FLAG_YIELD_WORKERS);
    else
        run_worker(run, 0);
}

lg_status lg_context_poll(lg_context *context, lg_error *error) {
    report_progress_if_due(context);
    return check_cancelled(context, error);
}

lg_status lg_run_tasks_threaded_if(bool threaded, lg_context *context, size_t count, lg_task task,
                                   void *shared, lg_error *error) {
    parallel_loop run = {.context = context, .count = count, .task = task, .shared = shared};
    run.cancellable = true;
    run_loop(run, threaded);
    return check_cancelled(context, error);
}

lg_status lg_run_tasks(lg_context *context, size_t count, lg_task task, void *shared,
                       lg_error *error) {
    return lg_run_tasks_threaded_if(true, context, count, task, shared, error);
}

void lg_run_tasks_uninterruptible(lg_context *context, size_t count, lg_task task, void *shared,
                                  bool threaded) {
    parallel_loop run = {.context = context, .count = count, .task = task, .shared = shared};
    run_loop(run, threaded);
}

lg_write_policy *lg_context_get_write_policy(const lg_context *context) {
    return context->write_policy;
}

void lg_context_set_write_policy(lg_context *context, lg_write_policy *policy) {
    context->write_policy = policy;
}
