/* Key recovery and templates; see docs/attacks.md and docs/templates.md. */
#ifndef LEAKGAUGE_ATTACK_H
#define LEAKGAUGE_ATTACK_H

#include "cipher.h"
#include "rank.h"
#include "summary.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lg_template lg_template;

typedef enum { LG_CPA, LG_DOM, LG_MIA, LG_LRA, LG_CPA2, LG_TEMPLATE } lg_attack_method;
typedef enum { LG_ANY_COVARIANCE = -1, LG_POOLED, LG_PER_CLASS } lg_covariance;

enum { LG_MAX_KEY_SIZE = 32, LG_MAX_OUTER_KEY_SIZE = 64, LG_MAX_TARGET_CHOICES = 16 };

/* 2^24 keys for AES-128, and 2^20 encryptions where a key takes longer to test. */
#define LG_DEFAULT_BUDGET UINT64_MAX

/* Positions in the file. */
typedef struct {
    size_t first, second;
} lg_sample_pair;

/* Pointers are borrowed for the duration of a call. */
typedef struct {
    size_t struct_size;
    lg_attack_method method;
    const lg_cipher *cipher; /* NULL: identified from the metadata */
    lg_target target;        /* LG_NO_TARGET: each default target of the cipher in turn */
    lg_model model;          /* LG_NO_MODEL: the method's default */
    lg_byte_selection subkeys;
    bool prefers_labels;     /* take the labels as inputs, even if there are plaintexts */
    bool labels_are_masks;   /* a template then models both shares of each value */
    lg_matrix intermediates; /* inputs x candidates, in place of a cipher */
    /* Predicted leakage in place of a cipher: traces x (subkeys * candidates). */
    lg_matrix hypotheses;
    size_t hypothesis_subkey_count; /* 0 counts as 1 */
    size_t key_size;                /* in bytes; 0: from the capture, or by verification */
    uint8_t outer_key[LG_MAX_OUTER_KEY_SIZE]; /* subkeys of the known rounds, outermost first */
    size_t outer_key_size;
    uint64_t budget;           /* keys to enumerate; 0 tests only the best */
    uint64_t history_interval; /* traces between history steps; 0: geometric, if the key is known */
    bool needs_candidate_statistic;
    /* Attack the centred products of these pairs instead of the samples. */
    const lg_sample_pair *pairs;
    size_t pair_count;
    const lg_template *trained_template; /* NULL: train on the first `profiling_count` traces */
    uint64_t profiling_count;            /* 0: half of the traces; all, for lg_template_train */
    uint64_t poi_count;                  /* 0: chosen by validation */
    lg_covariance covariance;
} lg_attack_params;

/* Whether the leak that a template models depends on the key, or on the input alone. */
typedef enum {
    LG_KEY_DEPENDENCE_UNTESTED, /* the held-out traces show too little to decide */
    LG_KEY_DEPENDENT,           /* the keys vary, or the correct subkeys outscore the wrong ones */
    LG_INPUT_DEPENDENT,         /* wrong subkeys explain the leak as well as the correct ones */
} lg_key_dependence;

typedef struct {
    const char *target_name;
    const lg_cipher *cipher; /* NULL for labels or a table of intermediates */
    lg_model model;
    lg_covariance covariance;
    size_t poi_count;
    double shrinkage, sharing;
    size_t profiling_count, validation_count, scored_count;
    /* In bits per trace and subkey. The second is NaN unless scored traces have a known key. */
    double validated_information, perceived_information;
    lg_array samples; /* subkeys x POIs, best first: positions in the file */
    /* The same: the second sample of each product, or the POIs of the masked value. */
    lg_array second_samples;
    size_t share_count; /* 2 if the mask and the masked value are modelled, else 1 */
    lg_array dimensions, subkey_information; /* one per subkey */
    lg_key_dependence key_dependence;
    double gain; /* of the scored traces relative to the profiling set, if corrected; else 1 */
    bool is_offset_corrected;
} lg_template_info;

typedef struct {
    size_t index; /* of the subkey in the round key */
    uint32_t best_candidate;
    uint32_t selected_candidate; /* the verified one, else the best */
    bool is_attackable;          /* its input varies */
    bool is_significant;
    size_t sample, second_sample; /* positions in the file; SIZE_MAX for none */
    double statistic, log10_p;    /* p is corrected for all candidates and samples */
    /* Valid if the result has_correct_subkeys. */
    uint32_t correct_candidate;
    double rank;
    bool is_recovered; /* the attack alone yields `correct_candidate` */
} lg_subkey_result;

typedef struct {
    size_t correct_count; /* subkeys of rank 1 */
    lg_rank rank;
} lg_attack_step;

typedef enum { LG_UNTESTED, LG_REFUTED, LG_VERIFIED } lg_verification;

typedef struct {
    const lg_cipher *cipher;
    lg_target target;
} lg_target_choice;

typedef struct lg_attack_result lg_attack_result;
struct lg_attack_result {
    lg_attack_method method;
    const lg_cipher *cipher; /* NULL for labels, intermediates or hypotheses */
    lg_target target;
    lg_model model;
    const char *target_name, *method_title, *statistic_name;
    size_t depth; /* known round keys between the text and the attacked round */
    lg_target_choice tried_targets[LG_MAX_TARGET_CHOICES];
    size_t tried_target_count;
    lg_trace_summary traces;

    size_t subkey_count, candidate_count, significant_count;
    lg_subkey_result *subkeys;
    bool keys_vary;           /* the result is for the key of the first trace */
    bool has_correct_subkeys; /* the key was supplied, or verified */
    /* If has_correct_subkeys: with all traces, and at each of traces.history_traces. */
    lg_attack_step total, *history;

    /* The outcome of all rounds, including `inner`. */
    uint8_t key[LG_MAX_KEY_SIZE];
    size_t key_size; /* 0 if the subkeys do not determine a key */
    lg_verification verification;
    uint64_t tested_key_count;
    bool needs_inner_round; /* the key is, or appears to be, longer than these subkeys */
    lg_attack_result *inner;

    lg_array scores, history_scores, statistic, leader, envelope, correct_statistic,
        candidate_statistic, pairs;

    lg_template_info *template_info; /* NULL unless the method is LG_TEMPLATE */
    lg_warning_list warnings;
};

LG_API void lg_attack_params_init(lg_attack_params *params);

/* Scores the candidates, then enumerates and verifies keys if the source has both texts. */
LG_API lg_status lg_recover_key(lg_context *context, lg_batch_source *source,
                                const lg_attack_params *params, lg_attack_result **result,
                                lg_error *error);
LG_API void lg_attack_result_destroy(lg_attack_result *result);

/* The source must have the key, or labels. */
LG_API lg_status lg_template_train(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, lg_template **model,
                                   lg_error *error);
LG_API const lg_template_info *lg_template_get_info(const lg_template *model);
LG_API void lg_template_destroy(lg_template *model);

/* The text of a template file. Release it with lg_release. */
LG_API lg_status lg_template_serialize(const lg_template *model, char **text, lg_error *error);
LG_API lg_status lg_template_load(const char *path, lg_template **model, lg_error *error);

/* The two shares of one subkey's intermediate value. Samples are positions in the file. */
typedef struct {
    size_t index, mask_index;
    size_t mask_sample, masked_sample;
    double mask_snr, masked_snr;
} lg_subkey_shares;

typedef struct lg_share_result {
    lg_target_choice target;
    lg_subkey_shares *subkeys; /* those of which both shares leak, ascending */
    size_t subkey_count;
    lg_sample_pair *pairs; /* of the shares' best samples, for a second-order attack */
    size_t pair_count;
} lg_share_result;

/* The labels of `source` are the masks. Finds the mask of each subkey, and where both shares leak.
 */
LG_API lg_status lg_analyze_shares(lg_context *context, lg_batch_source *source,
                                   const lg_attack_params *params, lg_share_result **result,
                                   lg_error *error);
LG_API void lg_share_result_destroy(lg_share_result *result);

/* Why a source yields no guessing entropy. */
typedef enum {
    LG_GE_AVAILABLE,
    LG_GE_INPUT_LEAK_ONLY,     /* see LG_INPUT_DEPENDENT */
    LG_GE_CIPHERTEXT_MISMATCH, /* the cipher and key do not yield the ciphertexts */
} lg_ge_availability;

typedef struct lg_template_ge_result {
    lg_ge_availability availability;
    lg_ge_result *ge; /* NULL unless LG_GE_AVAILABLE */
    lg_template_info template_info;
    lg_warning_list warnings;
} lg_template_ge_result;

/* Trains or applies a template, as lg_recover_key does, and estimates guessing entropy from the
 * scores of the traces that did not train it. */
LG_API lg_status lg_estimate_template_ge(lg_context *context, lg_batch_source *source,
                                         const lg_attack_params *params,
                                         const lg_ge_params *ge_params,
                                         lg_template_ge_result **result, lg_error *error);
LG_API void lg_template_ge_result_destroy(lg_template_ge_result *result);

#ifdef __cplusplus
}
#endif
#endif
