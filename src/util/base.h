/* Errors, memory and ranges: what every source file of the library uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "leakgauge/types.h"

#define LG_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))
#define LG_COUNT(array) (sizeof(array) / sizeof *(array))

LG_PRINTF(3) void lg_set_error(lg_error *error, lg_status status, const char *format, ...);

/* Fills `error` and yields `status`: return lg_fail(error, LG_BAD_INPUT, "..."); */
#define lg_fail(error, status, ...) (lg_set_error(error, status, __VA_ARGS__), (status))

#define LG_TRY(call)                                                                               \
    do {                                                                                           \
        lg_status tried = (call);                                                                  \
        if (tried != LG_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

enum { LG_HUGE_PAGE = 1 << 21 };

/* Zeroed and aligned for any vector; untouched pages cost nothing. Release with lg_release. */
void *lg_alloc(size_t count, size_t size, lg_error *error);
LG_API void lg_release(void *memory);

/* The same without the zeros, for large tables of which a small job uses little. */
void *lg_alloc_scratch(size_t count, size_t size, lg_error *error);

/* NULL when there is no memory. */
void *lg_duplicate_bytes(const void *bytes, size_t size);

/* LG_TRY(LG_NEW(values, count, error)); */
#define LG_NEW(pointer, count, error)                                                              \
    (((pointer) = lg_alloc(count, sizeof *(pointer), error)) ? LG_OK : LG_NO_MEMORY)

#define LG_NEW_SCRATCH(pointer, count, error)                                                      \
    (((pointer) = lg_alloc_scratch(count, sizeof *(pointer), error)) ? LG_OK : LG_NO_MEMORY)

/* A local pointer that is released when it goes out of scope: LG_OWNED double *x = NULL; */
#define LG_OWNED __attribute__((cleanup(lg_release_pointer)))
void lg_release_pointer(void *address_of_pointer);

/* The same for a handle: LG_SCOPED(lg_result) result = NULL; after LG_DEFINE_SCOPED(lg_result). */
#define LG_SCOPED(type) __attribute__((cleanup(type##_destroy_at))) type##_pointer
#define LG_DEFINE_SCOPED(type)                                                                     \
    typedef struct type *type##_pointer;                                                           \
    static inline void type##_destroy_at(type##_pointer *handle) {                                 \
        type##_destroy(*handle);                                                                   \
    }

/* Hands an owned pointer on, so that its scope no longer releases it. */
#define LG_TAKE(pointer) lg_take_pointer((void *)&(pointer))
void *lg_take_pointer(void *address_of_pointer);

/* Makes room for one more item in an array of `count` that has only ever grown this way. */
#define LG_GROW(items, count, error) lg_grow_array((void *)&(items), count, sizeof *(items), error)
lg_status lg_grow_array(void *address_of_items, size_t count, size_t size, lg_error *error);

/* Formats into new memory. NULL when there is none. */
LG_PRINTF(1) char *lg_format_string(const char *format, ...);

/* For a function that is specialised by its constant arguments. */
#define LG_INLINE static inline __attribute__((always_inline))

static inline size_t lg_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t lg_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t lg_ceil_div(size_t a, size_t b) {
    return a / b + (a % b != 0);
}

static inline size_t lg_round_up(size_t a, size_t multiple) {
    return lg_ceil_div(a, multiple) * multiple;
}

/* Piece number `index` when `total` positions are cut into pieces of `size`. */
static inline lg_span lg_get_chunk_span(size_t total, size_t size, size_t index) {
    return (lg_span){index * size, lg_min(size, total - index * size)};
}

/* Ascending order, for qsort. */
int lg_compare_doubles(const void *a, const void *b);
