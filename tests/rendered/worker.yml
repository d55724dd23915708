version: 2
service: web
role: worker
image: store.test/web:1
kubernetes: {}
singleton: true
volumes: ["queue:/queue", {name: theirs, path: /theirs, external: true, read_only: true}]
startup: {command: [started], failures: 30, interval: 2}
liveness: {command: [alive], delay: 5, probe_timeout: 4}
rollout: {verify: {for: 10s}}
run_as: 5
