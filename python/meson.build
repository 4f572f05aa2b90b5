install_subdir('picket', install_dir: python_site, install_tag: 'python-runtime',
               exclude_directories: '__pycache__')
