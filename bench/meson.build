foreach program : ['micro', 'growth']
  executable(program, program + '.c', include_directories: top, link_args: '-pthread',
             override_options: ['b_sanitize=none'], build_by_default: false)
endforeach
