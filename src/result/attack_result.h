/* Attack and template results as JSON, arrays and text. */
#pragma once

#include "attack/attack_result.h"
#include "result/result.h"

/* What a result may say of subkeys that were supplied and not recovered. */
typedef enum {
    LG_HIDE_KEY,   /* nothing: a rank and the scores together give the subkey */
    LG_SHOW_RANKS, /* their ranks; for a result whose arrays are not written */
    LG_SHOW_KEY,
} lg_key_disclosure;

/* Takes over the arrays of `attack`. */
lg_status lg_serialize_attack_result(lg_attack_result *attack, lg_key_disclosure disclosure,
                                     lg_result *result, lg_error *error);

/* Sets "template", and adds a sentence on it. */
void lg_serialize_template_info(const lg_template_info *info, lg_result *result);

/* `ge->ge` is not NULL. See lg_serialize_ge_result. */
lg_status lg_serialize_template_ge(lg_template_ge_result *ge, bool lists_all_points,
                                   lg_result *result, lg_error *error);

/* Sets "shares", and adds their table. */
void lg_serialize_shares(const lg_share_result *shares, lg_result *result);

/* Why there is no guessing entropy, as a clause. */
const char *lg_describe_ge_availability(lg_ge_availability availability);
