sources += files(
  'changes.c',
  'copy_up.c',
  'listing.c',
  'names.c',
  'overlay.c',
)
