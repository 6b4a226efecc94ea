/* The program: arguments in, one library call, text out. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "arguments.h"
#include "heap.h"
#include "manual.h"
#include "progress.h"

enum { EXIT_DONE, EXIT_UNUSABLE, EXIT_USAGE, EXIT_LEAK, EXIT_INCONCLUSIVE, EXIT_INTERRUPTED = 130 };

static lg_context *volatile active_context;

static void handle_signal(int signal_number) {
    (void)signal_number;
    if (active_context)
        lg_context_cancel(active_context);
}

static int report_failure(const lg_error *error, const char *command) {
    fprintf(stderr, "leakgauge: %s\n", error->message);
    if (error->status != LG_BAD_USAGE)
        return error->status == LG_INTERRUPTED ? EXIT_INTERRUPTED : EXIT_UNUSABLE;
    fprintf(stderr, "See `leakgauge %s%s--help`.\n", command, *command ? " " : "");
    return EXIT_USAGE;
}

static lg_status run_job(const lg_job *job, lg_result **result, lg_error *error) {
    prepare_heap();
    lg_context *context = NULL;
    if (lg_context_create(&context, error) != LG_OK)
        return error->status;
    progress_bar bar = {0};
    if (isatty(STDERR_FILENO))
        lg_context_on_progress(context, draw_progress, &bar);
    active_context = context;
    /* No SA_RESTART: a read that waits on a pipe must return. */
    struct sigaction on_signal = {.sa_handler = handle_signal};
    sigaction(SIGINT, &on_signal, NULL);
    sigaction(SIGTERM, &on_signal, NULL);
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* it stays ignored under nohup */
        sigaction(SIGHUP, &on_signal, NULL);
    signal(SIGXFSZ, SIG_IGN); /* the write then fails, and the temporary file is removed */
    lg_status status = lg_job_run(job, context, result, error);
    active_context = NULL;
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    clear_progress(&bar);
    lg_context_destroy(context);
    return status;
}

static int print_result(const lg_result *result, const program_flags *flags) {
    char *text = flags->json ? lg_result_json(result) : lg_result_text(result);
    bool printed = text && printf("%s%s", text, flags->json ? "\n" : "") >= 0 && !fflush(stdout);
    lg_release(text);
    if (!printed) {
        perror("leakgauge: the run completed and wrote its files, but cannot print the result");
        return EXIT_UNUSABLE;
    }
    if (!flags->fail_on_leak)
        return EXIT_DONE;
    /* Only an explicit negative passes: a state that has no result yet has neither member. */
    const char *verdict = lg_result_string(result, "verdict");
    double leak = lg_result_number(result, "leak");
    if (leak == 1)
        return EXIT_LEAK;
    return leak == 0 && !(verdict && !strcmp(verdict, "inconclusive")) ? EXIT_DONE
                                                                       : EXIT_INCONCLUSIVE;
}

/* Other users can read a process's arguments. The job has its own copies. */
static void erase_key_arguments(int argc, const char **argv) {
    for (int i = 0; i < argc; i++) {
        const char *key =
            !argv[i] || strncmp(argv[i], "--", 2) != 0 ? NULL : strstr(argv[i], "key");
        const char *end = key ? key + 3 + (key[3] == 's') : "?";
        const char *value = *end == '=' ? end + 1 : *end ? NULL : argv[i + 1];
        if (value && *value != '-')
            memset((char *)value, 'x', strlen(value));
    }
}

static int run_command(int argc, const char **argv) {
    lg_error error;
    lg_job *job = NULL;
    if (lg_job_create(argv[0], &job, &error) != LG_OK)
        return report_failure(&error, "");
    lg_job_spare_arrays(job);
    program_flags flags = {0};
    lg_result *result = NULL;
    lg_status status = read_arguments(argc, argv, job, &flags, &error);
    erase_key_arguments(argc, argv);
    if (status == LG_OK && !flags.help)
        status = run_job(job, &result, &error);
    int code = status != LG_OK ? report_failure(&error, argv[0]) : EXIT_DONE;
    if (result)
        code = print_result(result, &flags);
    lg_result_destroy(result);
    lg_job_destroy(job);
    return code;
}

int main(int argc, const char **argv) {
    if (argc < 2) {
        print_commands(stderr);
        return EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        print_commands(stdout);
    else if (!strcmp(argv[1], "--version"))
        printf("leakgauge %s\n", lg_version());
    else if (!strcmp(argv[1], "--man-page"))
        print_man_page();
    else if (!strcmp(argv[1], "--bash-completion"))
        print_bash_completion();
    else
        return run_command(argc - 1, argv + 1);
    return EXIT_DONE;
}
