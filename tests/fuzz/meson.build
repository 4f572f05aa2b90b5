# Every C file in parsers/ is a libFuzzer target, built only when tests/run-fuzz asks for it.
if get_option('fuzz')
  foreach path : run_command('find', '.', '-path', './parsers/*.c', check: true).stdout().split()
    executable('fuzz-' + path.split('/')[-1].replace('.c', ''), path, include_directories: top,
               link_with: kernel, dependencies: [cmocka, libraries], link_args: '-fsanitize=fuzzer',
               build_by_default: false)
  endforeach
endif
