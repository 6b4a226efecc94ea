"""Write the C source of leakgauge._native from the public headers."""

import re
import sys
from pathlib import Path

import cffi

HEADERS = [
    "status",
    "matrix",
    "types",
    "context",
    "result",
    "figure",
    "graph",
    "capture",
    "job",
    "lda",
    "analysis",
]
CALLBACK = 'extern "Python" bool report_progress(void *, char *, char *, double, double);'


def read_declarations(header: Path) -> str:
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*$|LG_API", "", text, flags=re.MULTILINE)


def main(include_directory: str, output_path: str) -> None:
    builder = cffi.FFI()
    for name in HEADERS:
        builder.cdef(read_declarations(Path(include_directory, "leakgauge", f"{name}.h")))
    builder.cdef(CALLBACK.replace("char *", "const char *"))
    builder.set_source("leakgauge._native", "#include <leakgauge/leakgauge.h>")
    builder.emit_c_code(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
