/* Parameters of figures and reports. */
#pragma once

typedef struct {
    const char *figures;
} lg_report_params;
