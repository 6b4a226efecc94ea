/* The options of the attacks, and their conversion to typed parameters. */
#pragma once

#include "command/option.h"
#include "leakgauge/attack.h"

/* `params` holds the options that need no further parsing. */
typedef struct {
    lg_attack_params params;
    lg_sources intermediates, hypotheses, profile;
    uint64_t key_bits;
    const char *outer_key, *template_path;
} lg_attack_options;

extern const lg_option lg_attack_option_table[];
