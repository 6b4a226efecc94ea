/* How every call reports success or failure. */
#ifndef LEAKGAUGE_STATUS_H
#define LEAKGAUGE_STATUS_H

#define LG_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LG_OK = 0,
    LG_BAD_INPUT,   /* the data cannot be used */
    LG_BAD_USAGE,   /* an option is unknown, out of range or at odds with another */
    LG_NO_MEMORY,   /* an allocation failed, or the job does not fit its memory limit */
    LG_FILE_ERROR,  /* the system refused to open, read or write a file */
    LG_INTERRUPTED, /* see lg_context_cancel */
} lg_status;

/* Filled by a call that fails. Every call accepts NULL in its place. */
typedef struct {
    lg_status status;
    char message[2048];
} lg_error;

LG_API const char *lg_version(void);

#ifdef __cplusplus
}
#endif
#endif
