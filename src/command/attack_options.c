#include "command/job.h"

const lg_option lg_attack_option_table[] = {
    {"method", LG_CHOICE, LG_JOB_OFFSET(attack.method), LG_ATTACK, "cpa|dom|mia|lra|cpa2|template",
     "cpa", "how guesses are scored"},
    {"budget", LG_INTEGER, LG_JOB_OFFSET(attack.budget), LG_ATTACK | LG_EVALUATE, "N", "2^24",
     "keys to try in score order; 0 tries only the best", 0, 0x1p48},
    {"intermediates", LG_SOURCE, LG_JOB_OFFSET(attack.intermediates), LG_ATTACK | LG_GE, "SRC",
     NULL, "another cipher: its intermediate value for each input (row) and guess (column)"},
    {"key-size", LG_CHOICE, LG_JOB_OFFSET(attack.key_size), LG_ATTACK, "128|192|256", NULL,
     "bits of the AES key; found from the key or a plaintext and ciphertext if not given"},
    {"outer-key", LG_TEXT, LG_JOB_OFFSET(attack.outer_key), LG_ATTACK, "HEX", NULL,
     "the target's round key of AES-192 or -256, if known: attacks the next round inwards"},
    {"template", LG_TEXT, LG_JOB_OFFSET(attack.template_path), LG_ATTACK | LG_GE, "FILE", NULL,
     "a template that attack --method template --save wrote"},
    {"train", LG_INTEGER, LG_JOB_OFFSET(attack.train), LG_ATTACK | LG_GE | LG_EVALUATE, "N", NULL,
     "traces that train the template; the first half if not given", 1, 0x1p32},
    {"points", LG_INTEGER, LG_JOB_OFFSET(attack.points), LG_ATTACK | LG_GE | LG_EVALUATE, "N", NULL,
     "samples in each byte's template; chosen by validation if not given", 1, 512},
    {"covariance", LG_CHOICE, LG_JOB_OFFSET(attack.covariance), LG_ATTACK | LG_GE,
     "pooled|per-class", NULL, "the template's noise; chosen by validation if not given"},
    {0},
};
