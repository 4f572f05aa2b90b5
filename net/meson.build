sources += files(
  'message.c',
  'namespace.c',
  'options.c',
  'socket.c',
  'unix/names.c',
  'unix/rights.c',
  'unix/socket.c',
  'unix/transfer.c',
)
