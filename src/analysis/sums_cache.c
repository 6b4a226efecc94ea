#include "analysis/sums_cache.h"

#include <string.h>

typedef struct {
    lg_sums_key key;
    size_t first_column, user_count;
    lg_sums *sums; /* NULL once they are destroyed */
} cache_entry;

struct lg_sums_cache {
    cache_entry *entries;
    size_t count, byte_limit;
};

lg_status lg_sums_cache_create(size_t byte_limit, lg_sums_cache **cache, lg_error *error) {
    LG_TRY(LG_NEW(*cache, 1, error));
    (*cache)->byte_limit = byte_limit;
    return LG_OK;
}

void lg_sums_cache_destroy(lg_sums_cache *cache) {
    if (!cache)
        return;
    for (size_t i = 0; i < cache->count; i++)
        lg_sums_destroy(cache->entries[i].sums);
    lg_release(cache->entries);
    lg_release(cache);
}

static bool is_matching_entry(const cache_entry *entry, const lg_sums_key *key, size_t first_column,
                              lg_sums_layout layout) {
    return entry->sums && entry->key.field == key->field && entry->first_column == first_column &&
           entry->key.bytes.count == key->bytes.count &&
           memcmp(entry->key.bytes.index, key->bytes.index, key->bytes.count) == 0 &&
           memcmp(&entry->sums->layout, &layout, sizeof layout) == 0;
}

lg_status lg_sums_cache_acquire(lg_sums_cache *cache, const lg_sums_key *key, size_t first_column,
                                lg_sums_layout layout, bool may_reuse, lg_sums **sums,
                                lg_error *error) {
    for (size_t i = 0; i < cache->count && may_reuse; i++)
        if (is_matching_entry(&cache->entries[i], key, first_column, layout)) {
            cache->entries[i].user_count++;
            *sums = cache->entries[i].sums;
            return LG_OK;
        }
    LG_TRY(LG_GROW(cache->entries, cache->count, error));
    LG_TRY(lg_sums_create(layout, sums, error));
    cache->entries[cache->count++] = (cache_entry){*key, first_column, 1, *sums};
    return LG_OK;
}

size_t lg_sums_cache_count_retained_bytes(const lg_sums_cache *cache) {
    size_t bytes = 0;
    for (size_t i = 0; cache && i < cache->count; i++) {
        const lg_sums *sums = cache->entries[i].sums;
        if (sums && cache->entries[i].user_count == 0)
            bytes += sums->layout.columns * lg_sums_get_column_bytes(sums->layout);
    }
    return bytes;
}

bool lg_sums_cache_release(lg_sums_cache *cache, const lg_accumulator *accumulator,
                           bool is_complete) {
    for (size_t i = 0; cache && i < cache->count; i++) {
        cache_entry *entry = &cache->entries[i];
        if ((const lg_accumulator *)entry->sums != accumulator)
            continue;
        if (--entry->user_count == 0 &&
            (!is_complete || lg_sums_cache_count_retained_bytes(cache) > cache->byte_limit))
            lg_sums_destroy(LG_TAKE(entry->sums));
        return true;
    }
    return false;
}

void lg_sums_cache_drop_unused(lg_sums_cache *cache) {
    cache->byte_limit = 0;
    for (size_t i = 0; i < cache->count; i++)
        if (cache->entries[i].user_count == 0)
            lg_sums_destroy(LG_TAKE(cache->entries[i].sums));
}
