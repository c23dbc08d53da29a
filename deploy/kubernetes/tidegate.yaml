# kubectl create secret generic tidegate --from-literal=admin-token="$(openssl rand -hex 16)" \
#   --from-literal=redis-url=redis://redis:6379
# kubectl apply -f tidegate.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: tidegate}
data:
  # Edits reach the pods and are reloaded with no restart.
  proxy.yaml: |
    listen: 0.0.0.0:8080
    admin: {address: "0.0.0.0:4290", token: "${TIDEGATE_ADMIN_TOKEN}"}
    redis: ${REDIS_URL}
    # Without a CPU limit the default is one worker for each CPU of the node.
    workers: 2
    # Name your ingress or load balancer here, or all clients share its address.
    # trusted_proxies: [10.0.0.0/8]
    # Serving goes on for `delay`, while the pod leaves the Service.
    shutdown: {delay: 10s, timeout: 30s}

    upstreams:
      api: http://api:80

    limits:
      per-key: {key: "header:x-api-key", rate: 100/min}
      # Each made-up key has a budget of its own, so this is what stops them.
      per-ip: {key: ip, rate: 50/s, algorithm: token_bucket, burst: 200, all_routes: true}

    routes:
      - {name: api, path: /, upstream: api, limits: [per-key]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tidegate}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: tidegate}
  template:
    metadata:
      labels: {app: tidegate}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "4290"}
    spec:
      # Longer than shutdown.delay and shutdown.timeout together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tidegate}
      containers:
        - name: tidegate
          # Build deploy/Dockerfile and push it to your registry.
          image: registry.example.com/tidegate:0.1.0
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 4290}
          env:
            - name: TIDEGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: tidegate, key: admin-token}
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: tidegate, key: redis-url}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath: Kubernetes would never update the file.
            - {name: config, mountPath: /etc/tidegate, readOnly: true}
      volumes:
        - name: config
          configMap: {name: tidegate}
---
apiVersion: v1
kind: Service
metadata: {name: tidegate}
spec:
  selector: {app: tidegate}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: tidegate}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tidegate}
