#!/bin/bash
# buildah builds an image, and Podman runs it on its default network.
# shellcheck source=tests/nested/support.sh
. "$(dirname "$0")/support.sh"

printf 'FROM scratch\nCOPY rootfs /\nRUN mkdir /www && echo built >/www/index.html\n' >Containerfile
buildah build --quiet --layers --tag site .
prints overlay podman info --format '{{.Store.GraphDriverName}}'
exits 7 podman run --rm site sh -c 'exit 7'
podman run --detach --name web --publish 8080:80 site httpd -f -h /www
eventually prints built busybox wget -qO- http://127.0.0.1:8080
podman rm --force --time 0 web
