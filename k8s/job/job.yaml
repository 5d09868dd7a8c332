apiVersion: batch/v1
kind: Job
metadata:
  name: sanitizer
spec:
  backoffLimit: 4
  activeDeadlineSeconds: 82800
  ttlSecondsAfterFinished: 604800
  podFailurePolicy:
    rules:
      # An evicted or preempted pod is replaced without using up a retry.
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
      # Exit 1 is a failed gate and exit 2 a usage error. Any other failure is retried, and the run resumes.
      - action: FailJob
        onExitCodes: {containerName: sanitizer, operator: In, values: [1, 2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: sanitizer
    spec:
      restartPolicy: Never
      serviceAccountName: sanitizer
      automountServiceAccountToken: false  # IAM credentials are mounted in a separate volume
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: karpenter.sh/capacity-type, value: spot, effect: NoSchedule}
        - {key: cloud.google.com/gke-spot, value: "true", effect: NoSchedule}
        - {key: kubernetes.azure.com/scalesetpriority, value: spot, effect: NoSchedule}
      containers:
        - name: sanitizer
          image: sanitizer:cpu
          imagePullPolicy: Always
          args: [run, $(SOURCE), --out, $(OUT)]
          envFrom:
            - configMapRef: {name: sanitizer}
          terminationMessagePolicy: FallbackToLogsOnError
          # The limits set the number of workers.
          resources:
            requests: {cpu: "8", memory: 12Gi, ephemeral-storage: 20Gi}
            limits: {cpu: "8", memory: 12Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 20Gi}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
