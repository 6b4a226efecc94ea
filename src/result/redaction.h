/* --redact-key: a result that can be shared without the key. */
#pragma once

#include "result/result.h"

/* Removes keys, subkeys, candidates and their scores. Ranks and "key_verified" stay. */
void lg_result_redact_key(lg_result *result);
