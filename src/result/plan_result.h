/* A plan as JSON, sentences and its power curve. */
#pragma once

#include "plan/pilot.h"
#include "plan/scenario.h"
#include "result/result.h"

lg_status lg_write_plan_result(lg_result *result, const lg_scenario *scenario,
                               const lg_plan_result *plan, lg_unknown unknown,
                               const lg_pilot *pilot, lg_error *error);
