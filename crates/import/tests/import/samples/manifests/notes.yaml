apiVersion: v1
kind: Namespace
metadata: {name: notes}
---
apiVersion: v1
kind: Secret
metadata: {name: db, namespace: notes}
data:
  password: aHVudGVyMi1kYg==
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web, namespace: notes}
data:
  DB_HOST: db
  THEME: "no"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: notes
  labels: {team: docs}
spec:
  replicas: 3
  minReadySeconds: 2
  selector:
    matchLabels: {app: web}
    matchExpressions: [{key: track, operator: NotIn, values: [canary]}]
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: metrics
          image: exporter:2
        - name: web
          image: notes:1.4
          command: [serve]
          args: ["--db=$(DB_HOST)"]
          ports: [{name: http, containerPort: 3000}]
          envFrom: [{configMapRef: {name: web}}]
          env:
            - name: DB_PASSWORD
              valueFrom: {secretKeyRef: {name: db, key: password}}
            - {name: DB_URL, value: "postgres://notes:$(DB_PASSWORD)@db/notes"}
          resources:
            requests: {cpu: 100m}
            limits: {cpu: 1500m, memory: 200M}
          readinessProbe:
            httpGet: {path: /ready, port: http}
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 15
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: notes}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: notes}
spec:
  ingressClassName: any
  rules:
    - host: notes.example.com
      http:
        paths:
          - {path: /app/, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: notes}
spec:
  serviceName: db
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: postgres
          image: postgres:16
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: db, key: password}}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql/data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: notes}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{port: 5432}]
