#include "io/mapping_guard.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MAX_GUARDS = 4096 };

struct lg_mapping_guard {
    _Atomic(char *) start; /* NULL: the slot is free */
    atomic_size_t byte_count;
    atomic_bool has_faulted;
};

/* A signal handler has no other way to reach its state. */
static lg_mapping_guard guards[MAX_GUARDS];
static struct sigaction previous_action;
static pthread_once_t handler_once = PTHREAD_ONCE_INIT;

static void handle_bus_error(int signal_number, siginfo_t *info, void *thread_context) {
    for (lg_mapping_guard *guard = guards; info->si_code > 0 && guard < guards + MAX_GUARDS;
         guard++) {
        char *start = guard->start;
        size_t byte_count = guard->byte_count;
        if (!start || (uintptr_t)info->si_addr - (uintptr_t)start >= byte_count)
            continue;
        guard->has_faulted = true;
        if (mmap(start, byte_count, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
            start)
            return;
    }
    if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(signal_number, info, thread_context);
    } else if (previous_action.sa_handler != SIG_DFL && previous_action.sa_handler != SIG_IGN) {
        previous_action.sa_handler(signal_number);
    } else {
        sigaction(SIGBUS, &previous_action, NULL);
        raise(SIGBUS);
    }
}

static void install_handler(void) {
    struct sigaction action = {.sa_sigaction = handle_bus_error,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &previous_action);
}

lg_mapping_guard *lg_mapping_guard_acquire(void *start, size_t byte_count) {
    pthread_once(&handler_once, install_handler);
    for (lg_mapping_guard *guard = guards; guard < guards + MAX_GUARDS; guard++) {
        char *expected = NULL;
        if (!atomic_compare_exchange_strong(&guard->start, &expected, start))
            continue;
        guard->has_faulted = false;
        guard->byte_count = byte_count;
        return guard;
    }
    return NULL;
}

void lg_mapping_guard_release(lg_mapping_guard *guard) {
    if (!guard)
        return;
    guard->byte_count = 0;
    guard->start = NULL;
}

bool lg_mapping_guard_has_faulted(const lg_mapping_guard *guard) {
    return guard && guard->has_faulted;
}
