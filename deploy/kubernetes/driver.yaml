# One sweep. Kubernetes starts the driver again if it fails or is evicted, and it resumes.
apiVersion: batch/v1
kind: Job
metadata:
  name: fractaldist-driver
spec:
  backoffLimit: 20
  template:
    metadata:
      labels: {app: fractaldist, role: driver}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: driver
          image: fractaldist:local
          args:
            - fractaldist
            - run
            - /sweeps/scaling.toml
            - s3://YOUR-BUCKET/scaling.zarr
            - --scheduler=tls://fractaldist-scheduler:8786
          envFrom:
            - configMapRef: {name: fractaldist-tls}
            - secretRef: {name: fractaldist-s3}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: sweeps, mountPath: /sweeps, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: fractaldist-keys, defaultMode: 0440}
        - name: sweeps
          configMap: {name: fractaldist-sweeps}
