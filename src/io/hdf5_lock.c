/* libhdf5 has one global lock. A child forked while another thread holds it would hang, so fork
 * waits until no thread of ours is inside the library. */
#include <pthread.h>
#include <time.h>

#include "io/hdf5_common.h"

/* The holder may be in a progress callback that waits for the forking thread, such as for Python's
 * interpreter lock. It is then outside libhdf5, and the fork can proceed. */
enum { FORK_TIMEOUT_SECONDS = 10 };

static pthread_mutex_t library_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;

static void lock_before_fork(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += FORK_TIMEOUT_SECONDS;
    pthread_mutex_timedlock(&library_lock, &deadline);
}

static void reset_lock_in_child(void) {
    library_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

/* After a timeout this fails with EPERM, since the mutex is recursive. */
void lg_hdf5_unlock_library(void) {
    pthread_mutex_unlock(&library_lock);
}

static void install_fork_handlers(void) {
    pthread_atfork(lock_before_fork, lg_hdf5_unlock_library, reset_lock_in_child);
}

void lg_hdf5_lock_library(void) {
    pthread_once(&handlers_once, install_fork_handlers);
    pthread_mutex_lock(&library_lock);
}
