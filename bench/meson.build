executable('micro', 'micro.c', link_args: '-pthread', override_options: ['b_sanitize=none'],
           build_by_default: false)
