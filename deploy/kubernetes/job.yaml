# One run: the operator starts a scheduler and CPU workers, and removes them when the job ends.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: splusdist
spec:
  job:
    spec:
      <<: &pod
        automountServiceAccountToken: false
        securityContext: { runAsNonRoot: true, fsGroup: 65534, seccompProfile: { type: RuntimeDefault } }
        volumes:
          - { name: key, secret: { secretName: splusdist-key, defaultMode: 288 } } # octal 440
          - { name: tmp, emptyDir: {} }
      restartPolicy: Never
      initContainers:
        - <<: &container
            image: REGISTRY/splusdist:cpu
            command: [entry.sh, with-key.sh, /key/cluster.pem]
            envFrom: [{ secretRef: { name: splusdist-s3 } }]
            securityContext:
              readOnlyRootFilesystem: true
              allowPrivilegeEscalation: false
              capabilities: { drop: [ALL] }
            volumeMounts:
              - { name: key, mountPath: /key, readOnly: true }
              - { name: tmp, mountPath: /tmp }
          name: await-scheduler
          args: [timeout, "900", bash, -c, "until (: </dev/tcp/splusdist-scheduler/8786); do sleep 2; done"]
      containers:
        - <<: *container
          name: client
          args:
            - splusdist
            - run
            - s3://BUCKET/fields
            - --zero-points=s3://BUCKET/zero_points.csv
            - --out=s3://BUCKET/OUT
            - --scheduler=tls://splusdist-scheduler:8786
          resources:
            requests: { cpu: "1", memory: 4Gi }
  cluster:
    spec:
      scheduler:
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: scheduler
              args: [dask, scheduler, --protocol=tls, --port=8786, "--dashboard-address=127.0.0.1:8787"]
              ports: [{ name: tcp-comm, containerPort: 8786, protocol: TCP }]
              resources:
                requests: { cpu: "1", memory: 2Gi }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: splusdist
            dask.org/component: scheduler
          ports: [{ name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }]
      worker:
        replicas: 32
        spec:
          <<: *pod
          containers:
            - <<: *container
              name: worker
              # The address that the operator supplies is tcp://, so it is given here.
              args:
                - dask
                - worker
                - tls://splusdist-scheduler:8786
                - --name=$(DASK_WORKER_NAME)
                - --nthreads=1
                - --memory-limit=3GB
                - --resources=CPU=1
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 3Gi }
