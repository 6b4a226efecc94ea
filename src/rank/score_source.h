/* Scoped handles and limits of the public guessing-entropy interface. */
#pragma once

#include "leakgauge/rank.h"
#include "util/context.h"
#include "util/matrix.h"

enum { LG_MAX_ATTACK_TRACES = 10000000 };

/* An impossible candidate gets this probability, relative to the best of its trace. */
#define LG_PROBABILITY_FLOOR 1e-40

LG_DEFINE_SCOPED(lg_score_source)
LG_DEFINE_SCOPED(lg_ge_result)
