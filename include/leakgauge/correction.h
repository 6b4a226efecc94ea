/* Corrections for multiple testing. */
#ifndef LEAKGAUGE_CORRECTION_H
#define LEAKGAUGE_CORRECTION_H

/* BH and BY control the false discovery rate; those before them, the family-wise error rate. */
typedef enum { LG_HOLM, LG_BONFERRONI, LG_SIDAK, LG_BH, LG_BY, LG_UNCORRECTED } lg_correction;

#endif
