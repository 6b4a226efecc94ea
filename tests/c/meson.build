cmocka = dependency('cmocka')
found = run_command('sh', '-c', 'ls test_*.c', check: true).stdout().split()
foreach source : found
  name = source.split('.')[0]
  test(name, executable(name, source, dependencies: [with_internals, cmocka]), timeout: 300)
endforeach
