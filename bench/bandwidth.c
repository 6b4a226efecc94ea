/* The quickest ways that we know to read an array and a cached file: what the machine allows any
 * job. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

enum { MOST_THREADS = 256, STREAMS = 4, PIECE_BYTES = 256 << 10 };
typedef uint64_t line __attribute__((vector_size(64)));

typedef struct {
    const line *lines;
    int descriptor;
    size_t first, count;
    uint64_t sum;
} part;

static void *read_lines(void *argument) {
    part *own = argument;
    line sum = {0};
    size_t length = own->count / STREAMS;
    for (size_t i = own->first; i < own->first + length; i++)
        for (size_t stream = 0; stream < STREAMS; stream++)
            sum += own->lines[stream * length + i];
    for (int i = 0; i < 8; i++)
        own->sum += sum[i];
    return NULL;
}

static void *read_pieces(void *argument) {
    part *own = argument;
    _Alignas(4096) char piece[PIECE_BYTES];
    for (size_t i = own->first; i < own->first + own->count; i++)
        own->sum += (uint64_t)pread(own->descriptor, piece, PIECE_BYTES, (off_t)(i * PIECE_BYTES));
    return NULL;
}

static uint64_t share_out(void *(*read_part)(void *), part whole, size_t threads) {
    pthread_t workers[MOST_THREADS];
    part parts[MOST_THREADS];
    threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    for (size_t i = 0; i < threads; i++) {
        parts[i] = whole;
        parts[i].count /= threads;
        parts[i].first = i * parts[i].count;
        pthread_create(&workers[i], NULL, read_part, &parts[i]);
    }
    uint64_t sum = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(workers[i], NULL);
        sum += parts[i].sum;
    }
    return sum;
}

uint64_t read_array(const char *bytes, size_t size, size_t threads) {
    const line *lines = (const line *)(bytes + -(uintptr_t)bytes % sizeof(line));
    return share_out(read_lines, (part){lines, .count = size / sizeof(line) - 1}, threads);
}

uint64_t read_file(int descriptor, size_t size, size_t threads) {
    return share_out(read_pieces, (part){.descriptor = descriptor, .count = size / PIECE_BYTES},
                     threads);
}
