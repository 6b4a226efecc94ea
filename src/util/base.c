#include "util/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, MIN_ITEMS = 8, LARGE_ITEM_SIZE = 128 };

const char *lg_version(void) {
    return LG_VERSION;
}

/* Messages quote file contents, whose C0 and C1 control characters must not reach a terminal. */
static void escape_control_characters(const char *text, char *out, size_t capacity) {
    size_t length = 0;
    for (unsigned char previous = 0; *text && length + sizeof "\\xff" <= capacity; text++) {
        unsigned char byte = (unsigned char)*text, next = (unsigned char)text[1];
        bool is_c1 = (byte == 0xC2 && (next & 0xE0) == 0x80) ||
                     ((byte & 0xE0) == 0x80 && (previous < 0x80 || previous == 0xC2));
        if (byte < ' ' || byte == 0x7F || is_c1)
            length += (size_t)sprintf(out + length, "\\x%02x", byte);
        else
            out[length++] = *text;
        previous = byte;
    }
    out[length] = '\0';
}

void lg_set_error(lg_error *error, lg_status status, const char *format, ...) {
    if (!error)
        return;
    /* Through a copy, so that a caller may wrap the message that `error` already holds. */
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error->status = status;
    escape_control_characters(text, error->message, sizeof error->message);
}

/* Huge pages make the first touch of a large table several times cheaper. */
static void request_huge_pages(char *block, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skipped = -(uintptr_t)block % LG_HUGE_PAGE;
    if (bytes >= skipped + LG_HUGE_PAGE)
        madvise(block + skipped, (bytes - skipped) / LG_HUGE_PAGE * LG_HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

static void *allocate_aligned(size_t count, size_t size, bool zeroed, lg_error *error) {
    size_t bytes = 0;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX - ALIGNMENT;
    /* calloc gets zero pages lazily; aligned_alloc and memset would touch them all. */
    unsigned char *block = !fits    ? NULL
                           : zeroed ? calloc(bytes + ALIGNMENT, 1)
                                    : malloc(bytes + ALIGNMENT);
    if (!block) {
        lg_set_error(error, LG_NO_MEMORY, "out of memory: could not allocate %.0f MB",
                     (double)count * (double)size / 1e6);
        return NULL;
    }
    size_t offset = ALIGNMENT - (uintptr_t)block % ALIGNMENT;
    block[offset - 1] = (unsigned char)offset;
    request_huge_pages((char *)block, bytes);
    return block + offset;
}

void *lg_alloc(size_t count, size_t size, lg_error *error) {
    return allocate_aligned(count, size, true, error);
}

void *lg_alloc_scratch(size_t count, size_t size, lg_error *error) {
    return allocate_aligned(count, size, false, error);
}

void *lg_duplicate_bytes(const void *bytes, size_t size) {
    void *copy = lg_alloc_scratch(size, 1, NULL);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

void lg_release(void *memory) {
    unsigned char *aligned = memory;
    if (aligned)
        free(aligned - aligned[-1]);
}

void *lg_take_pointer(void *address_of_pointer) {
    void *pointer = NULL;
    memcpy(&pointer, address_of_pointer, sizeof pointer);
    memset(address_of_pointer, 0, sizeof pointer);
    return pointer;
}

void lg_release_pointer(void *address_of_pointer) {
    lg_release(lg_take_pointer(address_of_pointer));
}

lg_status lg_grow_array(void *address_of_items, size_t count, size_t size, lg_error *error) {
    size_t min_count = size < LARGE_ITEM_SIZE ? MIN_ITEMS : 1;
    if (count & (count - 1) || (count && count < min_count)) /* full at each power of two */
        return LG_OK;
    void *new_items = lg_alloc(lg_max(min_count, 2 * count), size, error);
    if (!new_items)
        return LG_NO_MEMORY;
    void *old_items = lg_take_pointer(address_of_items);
    if (count)
        memcpy(new_items, old_items, count * size);
    lg_release(old_items);
    memcpy(address_of_items, &new_items, sizeof new_items);
    return LG_OK;
}

char *lg_format_string(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : lg_alloc((size_t)length + 1, 1, NULL);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

int lg_compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}
