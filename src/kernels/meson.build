kernel_sources = files(run_command('sh', '-c', 'ls *.c', check: true).stdout().split())

kernel_levels = {
  'scalar': ['-DLG_LANES=1', '-fno-tree-vectorize'],
  'baseline': ['-DLG_LANES=4'],
}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mbmi2', '-mpopcnt']
  kernel_levels += {
    'avx2': avx2 + ['-DLG_LANES=8'],
    'avx512': avx2 + [
      '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512',
      '-DLG_LANES=16',
    ],
  }
endif

# These checks take minutes to compile in unrolled loops, where ASan still checks every access.
sanitizer_flags = get_option('b_sanitize') == 'none' ? [] : [
  '-fno-sanitize=null,pointer-overflow,object-size', '-fno-sanitize-address-use-after-scope',
]

kernel_libraries = []
foreach level, flags : kernel_levels
  kernel_libraries += static_library(
    'kernels_' + level,
    kernel_sources,
    c_args: flags + sanitizer_flags + [
      '-DLG_LEVEL_SUFFIX=_' + level, '-ffp-contract=fast', '-fno-trapping-math',
    ],
    include_directories: private_headers,
    dependencies: libraries,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach
