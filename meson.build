project(
  'leakgauge',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLG_VERSION="@0@"'.format(meson.project_version()),
  '-fno-math-errno',
  '-Wno-missing-field-initializers',
  '-Wshadow',
  '-Wvla',
  language: 'c',
)

public_headers = include_directories('include')
private_headers = include_directories('include', 'src')

# Every C file of src/ is built, so a new one needs no entry here. Kernels have their own rules.
sources = files(
  run_command('sh', '-c', 'ls src/*/*.c | grep -v ^src/kernels/', check: true).stdout().split(),
)
libraries = [
  cc.find_library('m'),
  cc.find_library('pthreadpool', has_headers: ['pthreadpool.h', 'Random123/philox.h']),
  cc.find_library('csv', has_headers: ['csv.h']),
  dependency('cairo', include_type: 'system'),
  dependency('hdf5', language: 'c', method: 'pkg-config'),
  dependency('jansson', version: '>= 2.14'),
  dependency('kissfft-float'),
  dependency('libzip'),
  dependency('blosc'),
  dependency('libdeflate'),
  dependency('liblz4'),
  dependency('liblzf'),
  dependency('libzstd'),
  dependency('sqlite3'),
  dependency('zlib'),
  dependency('nettle'),
  dependency('threads'),
]
subdir('src/opencl')
subdir('src/kernels')

static = static_library(
  'leakgauge_static',
  sources,
  link_whole: kernel_libraries,
  include_directories: private_headers,
  dependencies: libraries,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
embedded = declare_dependency(
  link_whole: static,
  include_directories: public_headers,
  dependencies: libraries,
)
with_internals = declare_dependency(dependencies: embedded, include_directories: private_headers)

subdir('cli')
program = executable('leakgauge', cli_sources, dependencies: [embedded, dependency('popt')],
                     install: true)

if not get_option('wheel')
  shared = shared_library('leakgauge', link_whole: static, dependencies: libraries,
                          version: meson.project_version(), install: true)
  install_subdir('include/leakgauge', install_dir: get_option('includedir'))
  import('pkgconfig').generate(
    name: 'leakgauge',
    description: 'Side-channel leakage detection, statistical power and guessing entropy',
    libraries: ['-L${libdir}', '-lleakgauge'],
  )
  if meson.can_run_host_binaries()
    custom_target(output: 'leakgauge.1', command: [program, '--man-page'], capture: true,
                  install: true, install_dir: get_option('mandir') / 'man1')
    custom_target(output: 'leakgauge.bash', command: [program, '--bash-completion'], capture: true,
                  install: true, install_dir: get_option('datadir') / 'bash-completion/completions')
  endif
endif

if get_option('wheel') or get_option('python') != ''
  subdir('python/leakgauge')
endif
if get_option('tests')
  subdir('tests/c')
  subdir('bench')
  executable('example', 'examples/detect.c', dependencies: embedded)
endif
if get_option('fuzz')
  subdir('tests/fuzz')
endif
