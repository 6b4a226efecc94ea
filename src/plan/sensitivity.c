#include "plan/sensitivity.h"

#include "detect/decision.h"
#include "math/correction.h"
#include "plan/scenario.h"

lg_status lg_simulate_sensitivity(lg_context *context, const char *device, lg_detect_result *result,
                                  lg_error *error) {
    const lg_array *sizes = &result->class_sizes;
    double trace_count = (double)result->traces.trace_count, first_class_size = 0;
    size_t class_count = 0;
    for (size_t c = 0; c < sizes->shape[1]; c++) {
        first_class_size = class_count ? first_class_size : sizes->values[c];
        class_count += sizes->values[c] > 0;
    }
    lg_scenario scenario = {result->params,
                            &(lg_plan_params){.trial_count = 400, .max_trace_count = 50000000}};
    scenario.test.device = device;
    lg_scenario_set_mean_effect(&scenario, sizes->shape[1] > 240 ? 256 : lg_max(2, class_count),
                                first_class_size / trace_count);
    double level = pow(10, lg_compute_log10_level(result->params.correction, result->params.alpha,
                                                  fmax(1, (double)result->test_count), 1));
    lg_plan_result plan;
    LG_TRY(lg_scenario_solve(&scenario, context,
                             (lg_operating_point){trace_count, LG_SENSITIVITY_POWER, NAN, level},
                             LG_FIND_SNR, &plan, error));
    result->detectable_snr = plan.point.snr;
    result->detectable_effect = lg_scenario_compute_effect(&scenario, plan.point.snr);
    return LG_OK;
}
