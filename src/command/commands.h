/* The commands. Each is defined in the module that does its work. */
#pragma once

#include "command/job.h"

lg_command_function lg_run_evaluate, lg_run_info, lg_run_beliefs, lg_run_detect, lg_run_analysis,
    lg_run_attack, lg_run_rank, lg_run_ge, lg_run_plan, lg_run_simulate, lg_run_merge,
    lg_run_report, lg_run_devices;
