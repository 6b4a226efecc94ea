/* The manual page and the shell completion, written from the library's tables. */
#pragma once

void print_man_page(void);
void print_bash_completion(void);
