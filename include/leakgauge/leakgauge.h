/* leakgauge: leakage detection, statistical power and guessing entropy. See docs/c.md. */
#ifndef LEAKGAUGE_H
#define LEAKGAUGE_H

#include "analysis.h"
#include "attack.h"
#include "capture.h"
#include "cipher.h"
#include "context.h"
#include "detect.h"
#include "figure.h"
#include "graph.h"
#include "job.h"
#include "lda.h"
#include "matrix.h"
#include "rank.h"
#include "result.h"
#include "status.h"
#include "types.h"

#endif
