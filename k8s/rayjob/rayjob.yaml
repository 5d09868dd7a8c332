apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sanitizer
spec:
  # The submitter's shell expands the variables.
  entrypoint: sanitizer run "$SOURCE" --out "$OUT"
  # KubeRay sees no exit code, so it retries every failure. Each retry resumes, on a new cluster.
  backoffLimit: 2
  activeDeadlineSeconds: 82800
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60

  submitterPodTemplate:
    metadata: &pod-metadata
      labels:
        app.kubernetes.io/part-of: sanitizer
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &unprivileged-pod
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: sanitizer:cpu
          imagePullPolicy: Always
          envFrom: &settings
            - configMapRef: {name: sanitizer}
          resources: &small-resources
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext: &unprivileged-container
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 100Mi}

  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      upscalingMode: Default
      idleTimeoutSeconds: 60
      imagePullPolicy: Always
      resources: *small-resources
      securityContext: *unprivileged-container
      volumeMounts:
        - {name: scratch, mountPath: /tmp, subPath: autoscaler}

    # The head lists, compares and publishes. It decodes no images and does not tolerate spot nodes.
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        object-store-memory: "536870912"
      template:
        metadata: *pod-metadata
        spec:
          restartPolicy: Never
          serviceAccountName: sanitizer
          securityContext: *unprivileged-pod
          containers:
            - name: ray
              image: sanitizer:cpu
              imagePullPolicy: Always
              envFrom: *settings
              resources:
                requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 50Gi}
                limits: {cpu: "4", memory: 12Gi}
              securityContext: *unprivileged-container
              volumeMounts: &mounts
                - {name: scratch, mountPath: /tmp}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: scratch
              emptyDir: {sizeLimit: 50Gi}
            - &shared-memory
              name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 1Gi}

    # KubeRay sets a node's Ray CPUs to its CPU limit, and a run starts one worker per CPU.
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 16
        rayStartParams: &worker-parameters
          object-store-memory: "536870912"
        template:
          metadata: *pod-metadata
          spec:
            restartPolicy: Never
            serviceAccountName: sanitizer
            automountServiceAccountToken: false
            securityContext: *unprivileged-pod
            tolerations:
              - &aws-spot {key: karpenter.sh/capacity-type, value: spot, effect: NoSchedule}
              - &google-spot {key: cloud.google.com/gke-spot, value: "true", effect: NoSchedule}
              - &azure-spot {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
            containers:
              - name: ray
                image: sanitizer:cpu
                imagePullPolicy: Always
                envFrom: *settings
                resources:
                  requests: {cpu: "8", memory: 12Gi, ephemeral-storage: 5Gi}
                  limits: {cpu: "8", memory: 12Gi}
                securityContext: *unprivileged-container
                volumeMounts: *mounts
            volumes: &worker-volumes
              - name: scratch
                emptyDir: {sizeLimit: 5Gi}
              - *shared-memory

      # The memory covers the GPU's service and 56 MB of pinned slots for each worker. Only Ray uses /dev/shm.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: *worker-parameters
        template:
          metadata: *pod-metadata
          spec:
            restartPolicy: Never
            serviceAccountName: sanitizer
            automountServiceAccountToken: false
            securityContext: *unprivileged-pod
            tolerations:
              - *aws-spot
              - *google-spot
              - *azure-spot
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: sanitizer:gpu
                imagePullPolicy: Always
                envFrom: *settings
                resources:
                  requests: {cpu: "8", memory: 24Gi, ephemeral-storage: 5Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                securityContext: *unprivileged-container
                volumeMounts: *mounts
            volumes: *worker-volumes
