#include "attack/target_selection.h"

#include <string.h>

/* At the key addition, a leak of the input looks like a subkey of zero. So a significant candidate
 * counts there only if it is known to be correct, up to its complement. */
static size_t count_credible_subkeys(const lg_attack_result *result) {
    if (result->target != LG_SBOX_IN)
        return result->significant_count;
    size_t count = 0;
    for (size_t i = 0; i < result->subkey_count && result->has_correct_subkeys; i++)
        count += result->subkeys[i].is_significant && result->subkeys[i].rank <= 1.5;
    return 2 * count > result->subkey_count ? count : 0;
}

static double compute_attack_score(const lg_attack_result *result) {
    return (double)count_credible_subkeys(result) / (double)result->subkey_count +
           (result->verification == LG_VERIFIED ? 2 : 0);
}

bool lg_is_attack_decisive(const lg_attack_result *result) {
    return result && compute_attack_score(result) > 0.5;
}

void lg_keep_better_result(lg_attack_result **best, lg_attack_result *candidate) {
    lg_target_choice choice = {candidate->cipher, candidate->target};
    lg_attack_result *worse = candidate;
    if (!*best || compute_attack_score(candidate) > compute_attack_score(*best)) {
        worse = *best;
        *best = candidate;
        candidate->tried_target_count = worse ? worse->tried_target_count : 0;
        if (worse)
            memcpy(candidate->tried_targets, worse->tried_targets, sizeof worse->tried_targets);
    }
    lg_attack_result_destroy(worse);
    (*best)->tried_targets[(*best)->tried_target_count++] = choice;
}
