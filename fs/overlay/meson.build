sources += files(
  'copy_up.c',
  'listing.c',
  'names.c',
  'overlay.c',
)
