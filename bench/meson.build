native = cc.get_supported_arguments('-march=native')
executable('direct_cmi', 'direct_cmi.c', c_args: native, dependencies: cc.find_library('m'))
shared_module('bandwidth', 'bandwidth.c', c_args: native, dependencies: dependency('threads'))
executable('through_c', 'through_c.c', dependencies: embedded)
