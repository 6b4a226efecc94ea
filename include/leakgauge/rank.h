/* Key rank, key enumeration and guessing entropy (GE). Scores are log-likelihoods, the score of a
 * key is the sum of its subkeys' scores, ranks start at 1, and tied keys count half. */
#ifndef LEAKGAUGE_RANK_H
#define LEAKGAUGE_RANK_H

#include <stdint.h>

#include "context.h"
#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    LG_MAX_SUBKEYS = 256,
    LG_MAX_KEY_BITS = 1000,
    LG_MAX_CANDIDATES = 65536,
    LG_MAX_ENUMERATED_SUBKEYS = 64
};

typedef struct {
    const double *scores; /* subkey_count x candidate_count; -infinity: impossible candidate */
    size_t subkey_count, candidate_count;
    const uint16_t *correct_subkeys; /* one per subkey; lg_enumerate_keys ignores it */
} lg_score_table;

/* `log2_low` and `log2_high` are proven bounds for any order of tied keys. */
typedef struct {
    double log2_rank, log2_low, log2_high;
    bool is_tied; /* ties keep the bounds further apart than the requested accuracy */
} lg_rank;

/* Narrows the bounds to `accuracy` bits. Rejects scores of NaN and +infinity. */
LG_API lg_status lg_compute_key_rank(lg_context *context, lg_score_table table, double accuracy,
                                     lg_rank *rank, lg_error *error);

/* `keys` has `count` rows of one byte per subkey. Returns the index of the first correct row, or
 * `count`. Called from any thread. */
typedef size_t (*lg_key_verifier)(const void *user, const uint8_t *keys, size_t count);

typedef struct {
    bool is_found;
    uint8_t subkeys[LG_MAX_ENUMERATED_SUBKEYS];
    uint64_t tested_count;
} lg_enumeration;

/* Verifies about the best `budget` keys of a table of at most 64 x 256 finite scores, in bands of
 * descending score. */
LG_API lg_status lg_enumerate_keys(lg_context *context, lg_score_table table, uint64_t budget,
                                   lg_key_verifier verify_keys, const void *user,
                                   lg_enumeration *enumeration, lg_error *error);

/* Views that are valid until the next read. */
typedef struct {
    lg_matrix scores; /* rows x (subkey_count * candidate_count), of any type */
    /* rows x subkey_count, or one row for all traces. If the key varies, a wrong candidate is
     * identified across traces by its XOR with the correct one. */
    lg_matrix correct_subkeys;
} lg_score_block;

/* Per-trace scores of every candidate. An implementation has this struct as its first member. */
typedef struct lg_score_source lg_score_source;
struct lg_score_source {
    const char *name; /* for messages; it names the attack in the summary */
    size_t trace_count, subkey_count, candidate_count;
    size_t subkey_indices[LG_MAX_SUBKEYS]; /* position of each subkey in the key, for reports */
    /* A pass reads consecutive blocks from row 0 and may stop early; there are several passes.
     * Called on the thread that called the library. */
    lg_status (*read_block)(lg_score_source *source, lg_span rows, lg_score_block *block,
                            lg_error *error);
    void (*destroy)(lg_score_source *source);
};

/* Borrows both matrices. The subkey count is `correct_subkeys.columns`. */
LG_API lg_status lg_score_source_create(lg_matrix scores, lg_matrix correct_subkeys,
                                        lg_score_source **source, lg_error *error);
LG_API void lg_score_source_destroy(lg_score_source *source);

/* See docs/guessing-entropy.md. */
typedef enum {
    LG_ESTIMATOR_MGF,
    LG_ESTIMATOR_GEEA,
    LG_ESTIMATOR_GEEA_SAMPLED,
    LG_ESTIMATOR_EMPIRICAL,
    LG_ESTIMATOR_PSEUDO,
    LG_ESTIMATOR_MASSEY,
    LG_ESTIMATOR_ALL,
} lg_estimator;

typedef struct {
    size_t struct_size;
    /* Attack trace counts of the curve, in any order. NULL: 1, 2, 3, 5, 7, 10, ..., all traces. */
    const uint64_t *trace_counts;
    size_t point_count;
    lg_estimator estimator;
    uint64_t attack_count;        /* resampled attacks; 0: no median rank or success rate */
    uint64_t pseudo_attack_count; /* for LG_ESTIMATOR_PSEUDO */
    uint64_t term_count;          /* for LG_ESTIMATOR_GEEA_SAMPLED */
    double budget;       /* keys that the attacker tests; NaN: 2^40 above 64 key bits, else 1 */
    double success_rate; /* fraction of attacks that `traces_to_budget` brings within `budget` */
    uint64_t seed;
    bool assumes_independence; /* ignore dependence between the scores of different subkeys */
    bool needs_subkey_curves;  /* compute `subkey_log2_ge` */
    /* Read only as many traces as the curve needs, and use the cheaper Gaussian estimator where
     * the curve needs so many that it is accurate. */
    bool is_cost_limited;
} lg_ge_params;

/* In bits; NaN where the estimator gives no value. */
typedef struct {
    double log2_ge, log2_ge_raw; /* after and before bias correction */
    double log2_low, log2_high;  /* 95% interval */
    double log2_deviation;       /* of one sampled rank or term, for the sampling estimators */
    bool is_coarse;              /* the integral reached its node limit */
} lg_ge_estimate;

/* An estimate and its 95% interval. */
typedef struct {
    double value, low, high;
} lg_interval;

/* Statistics of the resampled attacks with one trace count; NaN if `attack_count` is 0. */
typedef struct {
    lg_interval log2_median_rank;
    double log2_rank_10, log2_rank_90, log2_mean_rank;
    lg_interval success_rate, budget_success_rate;
} lg_attack_statistics;

typedef struct {
    uint64_t trace_count;
    bool is_supported; /* false: an extrapolation beyond half of the scored traces */
    lg_ge_estimate estimate;
    lg_attack_statistics attacks;
} lg_ge_point;

typedef struct lg_ge_result {
    char *source_name;
    size_t trace_count, subkey_count, candidate_count; /* of the scores that were read */
    size_t subkey_indices[LG_MAX_SUBKEYS];
    double log2_key_count, budget, success_rate;
    uint64_t attack_count;

    lg_estimator estimator; /* of `points` */
    lg_ge_point *points;    /* in ascending order of trace_count */
    size_t point_count;
    lg_ge_estimate *estimates[LG_ESTIMATOR_ALL]; /* point_count each; NULL if it did not run */
    lg_array subkey_log2_ge;                     /* subkeys x points */
    lg_array attack_log2_ranks;                  /* points x attacks, each row ascending */

    /* Traces at which `success_rate` of attacks rank within `budget`. A member is NaN if it lies
     * beyond the scored traces. */
    lg_interval traces_to_budget;
    lg_rank rank; /* with all scored traces */

    size_t floored_count;        /* scores of -infinity, which were raised to a floor */
    double subkey_correlation;   /* mean over pairs of subkeys; NaN for one subkey */
    bool is_dependent;           /* the subkeys' scores are significantly dependent */
    bool is_dependence_included; /* `points` allows for that */
    /* Subkeys, as positions in the key, for which another candidate scores significantly higher
     * than the one given as correct. */
    lg_index_list contradicted_subkeys;
    lg_warning_list warnings;
} lg_ge_result;

LG_API void lg_ge_params_init(lg_ge_params *params);
LG_API lg_status lg_estimate_guessing_entropy(lg_context *context, lg_score_source *source,
                                              const lg_ge_params *params, lg_ge_result **result,
                                              lg_error *error);
LG_API void lg_ge_result_destroy(lg_ge_result *result);

#ifdef __cplusplus
}
#endif

#endif
