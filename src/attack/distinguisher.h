/* A distinguisher turns accumulators into a statistic for each candidate and column. */
#pragma once

#include "analysis/analyzer.h"
#include "attack/peak_tracker.h"
#include "kernels/products.h"
#include "model/hypothesis_inputs.h"
#include "model/key_evidence.h"

enum { LG_SLOTS_PER_TARGET = 3 };

typedef struct lg_distinguisher lg_distinguisher;

/* The attack on one target. */
typedef struct {
    lg_analyzer *analyzer;
    const lg_distinguisher *distinguisher;
    lg_hypothesis hypothesis;
    lg_model model;
    size_t first_slot;  /* of the analyzer's accumulators */
    bool shares_slots;  /* an earlier target fills them */
    bool remaps_inputs; /* inputs may be adjusted for varying keys */
    size_t degrees_of_freedom;
    size_t column_count; /* of the statistic: samples, or pairs of them */
    lg_pair *pairs;
    lg_span pair_block; /* the pairs that the accumulators cover now */
    lg_key_evidence evidence;
    lg_buffer inputs, scratch;
    lg_attack_result *result; /* unfinished */
    lg_peak *peaks;           /* [subkey][candidate], over the blocks so far */
} lg_attack;

struct lg_distinguisher {
    const char *title;          /* "CPA" */
    const char *statistic_name; /* "r" */
    bool is_squared;            /* see lg_peak_tracker */
    lg_model default_model;
    /* Checks the model, and sets `degrees_of_freedom`. */
    lg_status (*create_state)(lg_attack *attack, lg_error *error);
    /* Per sample. */
    size_t (*get_column_bytes)(const lg_attack *attack);
    lg_status (*start_block)(lg_attack *attack, lg_error *error);
    lg_status (*add_batch)(lg_attack *attack, lg_context *context, lg_matrix traces,
                           lg_inputs inputs, lg_error *error);
    lg_status (*track_peaks)(lg_attack *attack, lg_context *context, const lg_peak_tracker *tracker,
                             lg_error *error);
    const uint64_t *(*get_input_counts)(const lg_attack *attack, size_t subkey);
    /* The log-likelihood ratio that corresponds to a strength. */
    double (*compute_score)(double strength, double trace_count);
    /* ln p of a strength, given the mean squared strength of the wrong candidates. */
    double (*compute_log_p)(double strength, double mean_square, double trace_count,
                            double degrees_of_freedom);
};

extern const lg_distinguisher lg_cpa, lg_dom, lg_lra, lg_mia, lg_cpa2;

/* Slot 0 of each distinguisher is an lg_sums whose first columns are the samples. */
static inline lg_accumulator **lg_attack_get_slot(const lg_attack *attack, size_t slot) {
    return &attack->analyzer->accumulators[attack->first_slot + slot];
}

/* The divisor of the best candidate's statistic, if the wrong candidates average `ratio` times the
 * value for noise. Noise alone moves that average by up to a quarter. */
static inline double lg_compute_variance_inflation(double ratio) {
    return ratio > 1.25 ? ratio - 0.25 : 1;
}

/* Sets the scores of attack->result, and the best candidate and p-value of each subkey. */
void lg_select_best_candidates(const lg_attack *attack);
