# A dask scheduler and its workers, with TLS. ../README.md has the commands.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fractaldist-tls
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /keys/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /keys/tls.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /keys/tls.key
---
apiVersion: v1
kind: Service
metadata:
  name: fractaldist-scheduler
spec:
  selector: {app: fractaldist, role: scheduler}
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fractaldist-scheduler
spec:
  replicas: 1
  selector:
    matchLabels: {app: fractaldist, role: scheduler}
  template:
    metadata:
      labels: {app: fractaldist, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: scheduler
          image: fractaldist:local
          args: [dask, scheduler, --protocol=tls, --port=8786, "--dashboard-address=127.0.0.1:8787"]
          envFrom:
            - configMapRef: {name: fractaldist-tls}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: fractaldist-keys, defaultMode: 0440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fractaldist-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: fractaldist, role: worker}
  template:
    metadata:
      labels: {app: fractaldist, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: worker
          image: fractaldist:local
          args:
            - dask
            - worker
            - tls://fractaldist-scheduler:8786
            - --nthreads=4
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - configMapRef: {name: fractaldist-tls}
            - secretRef: {name: fractaldist-s3}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: fractaldist-keys, defaultMode: 0440}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fractaldist
spec:
  podSelector:
    matchLabels: {app: fractaldist}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: fractaldist}
