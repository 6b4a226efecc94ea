targets = {'chunks': [], 'graph': [], 'project': [], 'raw': [], 'state': []}
foreach format : ['gzip', 'keysight', 'lecroy', 'matlab', 'npy', 'tektronix', 'text', 'trs', 'vcd',
                 'zarr', 'zip']
  targets += {format: ['-DREADER=lg_@0@_reader'.format(format)]}
endforeach

foreach name, flags : targets
  executable(name, (flags == [] ? name : 'reader') + '.c', c_args: flags,
             link_args: '-fsanitize=fuzzer', dependencies: with_internals)
endforeach
