/* A candidate's cost is how far its score lies below its byte's best, in whole steps. Counting the
 * keys of each total cost gives bands, and a recursion that changes one more byte at each level
 * lists a band at constant work for each key. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "leakgauge/rank.h"
#include "util/context.h"

enum {
    STEPS = 2048,
    MAX_CANDIDATE_COUNT = 256,
    BATCH = 1 << 16,
    KEYS_PER_TASK = 1 << 11,
    GROWTH = 8
};
enum { COPY_SIZE = 16 };

typedef struct {
    double loss;
    uint32_t cost;
    uint8_t value;
} candidate;

typedef struct {
    size_t position;
    candidate candidates[MAX_CANDIDATE_COUNT]; /* best first */
} candidate_list;

typedef struct {
    size_t subkey_count, candidate_count;
    candidate_list lists[LG_MAX_ENUMERATED_SUBKEYS]; /* by the cost of their second candidate */
    double counts[STEPS];                            /* keys of at most each cost */
    uint32_t low, high;                              /* the band */
    uint8_t *batch;                                  /* BATCH x subkey_count */
    size_t pending_count, hits[BATCH / KEYS_PER_TASK];
    uint64_t budget;
    lg_key_verifier verify_keys;
    const void *user;
    lg_context *context;
    lg_enumeration *out;
    lg_error *error;
    lg_status status;
    size_t capacity; /* in this batch; 0 ends the search */
} enumerator;

static int compare_candidates(const void *a, const void *b) {
    const candidate *left = a, *right = b;
    int order = lg_compare_doubles(&left->loss, &right->loss);
    return order ? order : left->value - right->value;
}

static int compare_lists(const void *a, const void *b) {
    const candidate_list *left = a, *right = b;
    int order = lg_compare_doubles(&left->candidates[1].loss, &right->candidates[1].loss);
    return order ? order : (int)left->position - (int)right->position;
}

/* Returns the loss of the worst key. */
static double sort_candidates(enumerator *search, const double *scores) {
    double worst = 0;
    for (size_t byte = 0; byte < search->subkey_count; byte++, scores += search->candidate_count) {
        candidate_list *list = &search->lists[byte];
        list->position = byte;
        for (size_t i = 0; i < search->candidate_count; i++)
            list->candidates[i] = (candidate){.loss = -scores[i], .value = (uint8_t)i};
        qsort(list->candidates, search->candidate_count, sizeof(candidate), compare_candidates);
        for (size_t i = search->candidate_count; i-- > 0;)
            list->candidates[i].loss -= list->candidates[0].loss;
        worst += list->candidates[search->candidate_count - 1].loss;
    }
    qsort(search->lists, search->subkey_count, sizeof(candidate_list), compare_lists);
    return worst;
}

/* Returns the least cost that the budget does not cover whole. */
static size_t count_keys(enumerator *search, double step) {
    double *counts = search->counts, before[STEPS];
    for (size_t cost = 0; cost < STEPS; cost++)
        counts[cost] = 1;
    for (candidate_list *list = search->lists; list < search->lists + search->subkey_count;
         list++) {
        memcpy(before, counts, sizeof before);
        for (candidate *next = list->candidates + 1;
             next < list->candidates + search->candidate_count; next++) {
            next->cost = (uint32_t)fmin(next->loss / step + 0.5, STEPS);
            for (size_t cost = next->cost; cost < STEPS; cost++)
                counts[cost] += before[cost - next->cost];
        }
    }
    size_t last_cost = 0;
    while (last_cost < STEPS - 1 && counts[last_cost] <= (double)search->budget)
        last_cost++;
    return last_cost;
}

/* Shrinks the step until the budget spans a good part of the costs. */
static size_t choose_costs(enumerator *search, double worst) {
    double step = worst > 0 ? worst / (double)(STEPS - search->subkey_count) : 1,
           finest = step * 1e-9;
    size_t last_cost = count_keys(search, step);
    while (last_cost < STEPS / 4 && step > finest) {
        step *= (double)(last_cost + search->subkey_count) /
                (double)(STEPS - search->subkey_count); /* each byte was rounded */
        last_cost = count_keys(search, step);
    }
    return last_cost;
}

static void verify_chunk(void *shared, size_t index, size_t worker) {
    (void)worker;
    enumerator *search = shared;
    lg_span chunk = lg_get_chunk_span(search->pending_count, KEYS_PER_TASK, index);
    size_t hit = search->verify_keys(
        search->user, search->batch + chunk.first * search->subkey_count, chunk.count);
    search->hits[index] = hit < chunk.count ? chunk.first + hit : SIZE_MAX;
}

static void verify_batch(enumerator *search) {
    size_t chunk_count = lg_ceil_div(search->pending_count, KEYS_PER_TASK), hit = SIZE_MAX;
    lg_run_tasks_uninterruptible(search->context, chunk_count, verify_chunk, search,
                                 chunk_count > 1);
    for (size_t i = 0; i < chunk_count; i++)
        hit = lg_min(hit, search->hits[i]);
    lg_enumeration *out = search->out;
    out->is_found = hit != SIZE_MAX;
    out->tested_count += out->is_found ? hit + 1 : search->pending_count;
    if (out->is_found)
        memcpy(out->subkeys, search->batch + hit * search->subkey_count, search->subkey_count);
    search->pending_count = 0;
    search->status = lg_context_report_progress(search->context, "trying keys", "keys",
                                                (double)out->tested_count, (double)search->budget,
                                                search->error);
    search->capacity = out->is_found || search->status != LG_OK
                           ? 0
                           : lg_min(BATCH, search->budget - out->tested_count);
}

/* Copies whole vectors, so both rows need padding to COPY_SIZE. */
static void copy_subkeys(const enumerator *search, const uint8_t *from, uint8_t *to) {
    for (size_t offset = 0; offset < search->subkey_count; offset += COPY_SIZE)
        memcpy(to + offset, from + offset, COPY_SIZE);
}

/* Lists the keys that differ from `key` in the bytes from `first` on, where it has the best. */
static void list_keys(enumerator *search, const uint8_t *key, size_t first, uint32_t cost) {
    const uint32_t low = search->low, high = search->high;
    for (size_t i = first;
         i < search->subkey_count && cost + search->lists[i].candidates[1].cost < high; i++) {
        const candidate_list *list = &search->lists[i];
        uint32_t cheapest_change =
            i + 1 < search->subkey_count ? list[1].candidates[1].cost : STEPS;
        for (size_t c = 1; c < search->candidate_count && search->capacity; c++) {
            uint32_t total = cost + list->candidates[c].cost;
            if (total >= high)
                break;
            if (total >= low) {
                uint8_t *listed = search->batch + search->pending_count++ * search->subkey_count;
                copy_subkeys(search, key, listed);
                listed[list->position] = list->candidates[c].value;
                if (search->pending_count == search->capacity)
                    verify_batch(search);
            }
            if (total + cheapest_change < high) {
                uint8_t changed[LG_MAX_ENUMERATED_SUBKEYS];
                copy_subkeys(search, key, changed);
                changed[list->position] = list->candidates[c].value;
                list_keys(search, changed, i + 1, total);
            }
        }
    }
}

lg_status lg_enumerate_keys(lg_context *context, lg_score_table table, uint64_t budget,
                            lg_key_verifier verify_keys, const void *user,
                            lg_enumeration *enumeration, lg_error *error) {
    if (table.subkey_count < 1 || table.subkey_count > LG_MAX_ENUMERATED_SUBKEYS ||
        table.candidate_count < 2 || table.candidate_count > MAX_CANDIDATE_COUNT)
        return lg_fail(error, LG_BAD_INPUT,
                       "cannot enumerate %zu subkeys of %zu candidates; expected 1 to %d subkeys "
                       "of 2 to %d",
                       table.subkey_count, table.candidate_count, LG_MAX_ENUMERATED_SUBKEYS,
                       MAX_CANDIDATE_COUNT);
    for (size_t i = 0; i < table.subkey_count * table.candidate_count; i++)
        if (!isfinite(table.scores[i]))
            return lg_fail(error, LG_BAD_INPUT,
                           "candidate %zu of subkey %zu has score %g; enumeration needs finite "
                           "scores",
                           i % table.candidate_count, i / table.candidate_count, table.scores[i]);
    LG_OWNED enumerator *search = NULL;
    LG_TRY(LG_NEW(search, 1, error));
    LG_OWNED uint8_t *batch = NULL;
    LG_TRY(LG_NEW_SCRATCH(batch, BATCH * table.subkey_count + COPY_SIZE, error));
    *enumeration = (lg_enumeration){0};
    search->batch = batch;
    search->subkey_count = table.subkey_count;
    search->candidate_count = table.candidate_count;
    search->budget = lg_max(1, budget);
    search->verify_keys = verify_keys;
    search->user = user;
    search->context = context;
    search->out = enumeration;
    search->error = error;
    double worst = sort_candidates(search, table.scores);
    uint8_t best[LG_MAX_ENUMERATED_SUBKEYS] = {0};
    for (size_t i = 0; i < search->subkey_count; i++)
        best[search->lists[i].position] = search->lists[i].candidates[0].value;
    copy_subkeys(search, best, batch);
    search->pending_count = 1;
    verify_batch(search);
    size_t last_cost = search->capacity ? choose_costs(search, worst) : 0;
    /* The last cost is a band of its own, since the budget ends within it. */
    for (; search->capacity && search->low <= last_cost; search->low = search->high) {
        double target_count = GROWTH * (double)enumeration->tested_count;
        for (search->high = search->low + 1;
             search->high < last_cost && search->counts[search->high] <= target_count;)
            search->high++;
        list_keys(search, best, 0, 0);
        if (search->pending_count)
            verify_batch(search);
    }
    return search->status;
}
