/* Class sums that the analyzers of one source share, within a pass and from pass to pass. */
#pragma once

#include "accumulate/sums.h"
#include "leakgauge/cipher.h"

/* The classes are the unmodified bytes of a text. With LG_TRACES there is one class. */
typedef struct {
    lg_field field;
    lg_byte_selection bytes;
} lg_sums_key;

typedef struct lg_sums_cache lg_sums_cache;

/* Unused sums are retained up to `byte_limit`. Destroy the cache after its analyzers. */
lg_status lg_sums_cache_create(size_t byte_limit, lg_sums_cache **cache, lg_error *error);
void lg_sums_cache_destroy(lg_sums_cache *cache);
LG_DEFINE_SCOPED(lg_sums_cache)

/* Returns equal sums if `may_reuse` and there are some, else new ones that others can reuse. */
lg_status lg_sums_cache_acquire(lg_sums_cache *cache, const lg_sums_key *key, size_t first_column,
                                lg_sums_layout layout, bool may_reuse, lg_sums **sums,
                                lg_error *error);

/* Returns false if `cache` is NULL or does not own `accumulator`. Only sums of the whole source
 * (`is_complete`) are retained after their last user. */
bool lg_sums_cache_release(lg_sums_cache *cache, const lg_accumulator *accumulator,
                           bool is_complete);

/* Destroys the retained sums, and retains no more. */
void lg_sums_cache_drop_unused(lg_sums_cache *cache);

/* 0 if `cache` is NULL. */
size_t lg_sums_cache_count_retained_bytes(const lg_sums_cache *cache);
