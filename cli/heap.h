#pragma once

/* A short run spends a fifth of its time in page faults. This keeps freed memory for reuse, and
 * asks for huge pages under the first of it. Such choices are a program's to make, not a library's.
 */
void prepare_heap(void);
