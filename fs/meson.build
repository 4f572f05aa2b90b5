sources += files('pipe/pipe.c', 'pipe/ring.c')
subdir('goferfs')
subdir('overlay')
subdir('host')
