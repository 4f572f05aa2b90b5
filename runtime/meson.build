sources += files(
  'confine.c',
  'do.c',
  'filters.c',
  'host_view.c',
  'sandbox.c',
  'settings.c',
  'stand_in.c',
)
