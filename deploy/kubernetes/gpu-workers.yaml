# GPU workers for job.yaml's cluster. They may join at any time, and are removed with it.
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: splusdist-gpu
spec:
  cluster: splusdist
  worker:
    replicas: 1
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 65534, seccompProfile: { type: RuntimeDefault } }
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      volumes:
        - { name: key, secret: { secretName: splusdist-key, defaultMode: 288 } } # octal 440
        - { name: tmp, emptyDir: {} }
      containers:
        - name: worker
          image: REGISTRY/splusdist:gpu
          command: [entry.sh, with-key.sh, /key/cluster.pem]
          args:
            - dask
            - cuda
            - worker
            - tls://splusdist-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --resources=GPU=1
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom: [{ secretRef: { name: splusdist-s3 } }]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /key, readOnly: true }
            - { name: tmp, mountPath: /tmp }
          resources:
            requests: { cpu: "8", memory: 16Gi } # the cores extract the GPU's stamps
            limits: { nvidia.com/gpu: "1", memory: 16Gi }
