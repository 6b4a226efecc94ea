/* Compares the results of the default targets. */
#pragma once

#include "attack/attack_result.h"

/* Whether further targets of the same cipher are needless. `result` may be NULL. */
bool lg_is_attack_decisive(const lg_attack_result *result);

/* Takes over `candidate`. `*best`, which may be NULL, becomes the better of the two, and lists the
 * candidate's target as tried. */
void lg_keep_better_result(lg_attack_result **best, lg_attack_result *candidate);
