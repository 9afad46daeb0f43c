# A cluster on one Docker host. It publishes no port, and its services communicate only over TLS.
name: splusdist

x-member: &member
  image: splusdist:cpu
  pull_policy: never
  user: ${SPLUSDIST_USER:?set it to your user and group ids, as in 1000:1000}
  entrypoint: [entry.sh, with-key.sh, /run/secrets/key]
  init: true
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [key]
  volumes:
    - ${SPLUSDIST_DATA:?set it to the directory for inputs and outputs}:/data
  environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL]
  depends_on:
    scheduler: { condition: service_healthy }

services:
  scheduler:
    <<: *member
    command: dask scheduler --protocol tls --port 8786 --dashboard-address 127.0.0.1:8787
    depends_on: {}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
      interval: 10s
      start_period: 60s

  cpu:
    <<: *member
    command: >-
      dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 3GB --resources CPU=1
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: on-failure
    deploy:
      replicas: ${SPLUSDIST_WORKERS:-4}
      resources:
        limits: { memory: 3g }

  gpu:
    <<: *member
    image: splusdist:gpu
    profiles: [gpu]
    command: >-
      dask cuda worker tls://scheduler:8786 --resources GPU=1
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: on-failure
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  client:
    <<: *member
    profiles: [client]

secrets:
  key:
    file: ${SPLUSDIST_KEY:?set it to a file made by deploy/new-key.sh}
