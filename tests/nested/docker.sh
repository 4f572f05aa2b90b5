#!/bin/bash
# dockerd builds an image, runs a compose application, and holds a container to its limits.
# shellcheck source=tests/nested/support.sh
. "$(dirname "$0")/support.sh"

dockerd >/tmp/dockerd.log 2>&1 &
cat >Dockerfile <<'END'
FROM scratch
COPY rootfs /
RUN mkdir -p /www /gone/deep && echo built >/www/index.html
RUN rm -r /gone
END
cat >compose.yaml <<'END'
services:
  back:
    image: site
    command: httpd -f -h /www
    stop_signal: SIGKILL
  front:
    image: site
    command: nc -ll -p 80 -e nc back 80
    stop_signal: SIGKILL
    ports: ["8080:80"]
END
eventually docker info
[[ $(docker info --format '{{.Driver}}') = overlay* ]]
docker build --quiet --tag site .
docker-compose up --detach
eventually prints built curl --silent --max-time 5 http://127.0.0.1:8080
docker-compose down

docker run --detach --init --name box --memory 64m --cpus 0.5 site sleep 1000
prints "50000 100000" docker exec box sh -c '[ ! -e /gone ] && cat /sys/fs/cgroup/cpu.max'
docker pause box
docker unpause box
docker cp box:/www/index.html copied
prints built cat copied
exits 137 docker exec box dd if=/dev/zero of=/dev/null bs=128M
oom_events() { docker events --since 1 --until 0s --filter event=oom | grep .; }
eventually oom_events
docker stop box
kill $!
wait $!
