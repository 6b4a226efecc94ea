/* Decides which files a job may replace or delete: only those that leakgauge wrote and that are
 * unmodified, and never an input. A job declares its outputs before it reads any trace. */
#pragma once

#include "util/context.h"
#include "util/output_file.h"

typedef struct lg_write_policy lg_write_policy;

/* The evidence that an existing file may be replaced. */
typedef enum {
    LG_OWNED_IF_LISTED, /* its checksum is in the directory's manifest */
    LG_OWNED_BY_FORMAT, /* as above if it is listed; else the caller has recognised its contents */
    LG_OWNED_VERIFIED,  /* a resumed state or an intact template; not entered in the manifest */
    LG_NOT_OWNED,       /* a state or template is to be written over some other file */
} lg_ownership;

/* Attaches the policy to `context` until it is destroyed. `force` waives ownership. */
lg_status lg_write_policy_create(lg_context *context, bool force, lg_write_policy **policy,
                                 lg_error *error);

/* Discards the files that were not committed, and releases the lock. */
void lg_write_policy_destroy(lg_write_policy *policy);
LG_DEFINE_SCOPED(lg_write_policy)

/* Every reader calls this for each file or directory that it opens. Fails if that is a declared
 * output. Does nothing if `context` is NULL or has no policy. */
lg_status lg_register_input(lg_context *context, const char *path, lg_error *error);

/* Fails if `path` must not be written. */
lg_status lg_write_policy_declare_file(lg_write_policy *policy, const char *path,
                                       lg_ownership ownership, lg_error *error);
lg_status lg_write_policy_declare_directory(lg_write_policy *policy, const char *path,
                                            lg_error *error);

/* Has the next commit list `path`, an existing file that the caller has recognised, in the
 * manifest. */
lg_status lg_write_policy_adopt_file(lg_write_policy *policy, const char *path, lg_error *error);

/* Waits for an exclusive lock on the file at `path`, if there is one. Call before reading it. */
lg_status lg_write_policy_lock_file(lg_write_policy *policy, const char *path, lg_error *error);

/* Opens a temporary file for `path`, which is declared as LG_OWNED_IF_LISTED if it is undeclared.
 * The policy owns `*output`. `is_private`: a key follows from the contents. */
lg_status lg_write_policy_open_file(lg_write_policy *policy, const char *path, bool is_private,
                                    lg_output **output, lg_error *error);

/* Has the next commit delete `path`, under the same rules. */
lg_status lg_write_policy_remove_file(lg_write_policy *policy, const char *path, lg_error *error);

/* Renames all open files, or none if one is incomplete or its target has changed meanwhile. */
lg_status lg_write_policy_commit(lg_write_policy *policy, lg_error *error);

bool lg_write_policy_is_committed(const lg_write_policy *policy, const char *path);

/* In context.c. */
lg_write_policy *lg_context_get_write_policy(const lg_context *context);
void lg_context_set_write_policy(lg_context *context, lg_write_policy *policy);
