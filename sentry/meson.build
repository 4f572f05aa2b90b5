sources += files('namespace/uts.c')
sources += files('system/machine.c')
