sources += custom_target(
  input: ['../kernels/opencl/tables.cl', '../kernels/opencl/pairs.cl'],
  output: 'kernels.cl.inc',
  command: ['sed', '-f', files('quote.sed'), '@INPUT@'],
  capture: true,
)
private_headers = [private_headers, include_directories('.')]
libraries += dependency('dl')
