cli_sources = files('arguments.c', 'heap.c', 'main.c', 'manual.c', 'progress.c')
