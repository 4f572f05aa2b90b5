sources += files(
  'change.c',
  'channel.c',
  'confine.c',
  'filter.c',
  'lookup.c',
  'main.c',
  'notify.c',
  'owner.c',
  'proc.c',
  'target.c',
  'xattr.c',
)
