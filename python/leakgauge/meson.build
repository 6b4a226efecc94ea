python = import('python').find_installation(get_option('python'), pure: false)

binding = custom_target(
  input: '../generate_binding.py',
  output: '_native.c',
  command: [python, '@INPUT@', meson.project_source_root() / 'include', '@OUTPUT@'],
  depend_files: files(
    '../../include/leakgauge/analysis.h', '../../include/leakgauge/context.h',
    '../../include/leakgauge/capture.h', '../../include/leakgauge/figure.h',
    '../../include/leakgauge/graph.h',
    '../../include/leakgauge/job.h', '../../include/leakgauge/matrix.h',
    '../../include/leakgauge/result.h', '../../include/leakgauge/status.h',
    '../../include/leakgauge/lda.h', '../../include/leakgauge/types.h',
  ),
)
python.extension_module(
  '_native', binding, dependencies: embedded, c_args: '-w', subdir: 'leakgauge', install: true,
)

# The copies make build/python importable, for the tests.
foreach name : [
  '__init__.py', '_analyses.py', '_arrays.py', '_calls.py', '_commands.py', '_job.py', '_result.py',
  '_aliases.py', '_capture.py', '_options.py', '_plotting.py', '_results.py', '_signatures.py', '_tables.py',
  '_models.py', '_preprocessing.py', '_graph.py', 'distributed.py', 'py.typed',
]
  python.install_sources(name, subdir: 'leakgauge')
  import('fs').copyfile(name)
endforeach
