version: 2
service: web
image: store.test/web:latest
entrypoint: [/sbin/init, "--"]
command: [serve, "$(HOME)", "$$", "no", ""]
working_dir: /app
run_as: "1000:2000"
kubernetes: {ingress_class: traefik, tls_issuer: Issuer/acme, endpoint_delay: 8s}
replicas: 4
labels: {app: web, example.test/tier: "1"}
env:
  vars:
    {A: "no", B: "on", C: "010", D: "1e3", E: "~", F: "", G: "12:30", H: "2001-01-01", I: "y", J: "0x1F",
     K: "a: b # c", L: " x\n\ty \n\n", M: "$(A) $$ $A", N: "é\u0085\u2028", O: "1_000", P: "=", Q: "<<",
     API_TOKEN: plain, R: "0o17", S: ".inf", T: "0b11"}
  secrets: {PASSWORD: {env: WEB_PASSWORD}}
  secret_files: {KEY: {env: WEB_KEY}}
volumes:
  - {scratch: logs, path: /logs}
  - {path: /etc/web.conf, content: "listen 8000;\n"}
  - {path: /etc/web, files: {a.conf: "a\n", deep/key.pem: {env: WEB_PEM}}}
  - /etc/ssl:/ssl:ro
resources: {cpus: 0.25, memory: 300M}
stop: {timeout: 12}
healthcheck:
  {path: /app/up, headers: {X-Probe: "yes"}, interval: 2, probe_timeout: 3, unready_after: 4, ready_after: 2,
   delay: 1, timeout: 45, restart_after: 2m, allow_redirect: true}
proxy: {host: [web.example.test, www.example.test], path: /app, port: 8000, tls: true, drain_timeout: 20}
rollout: {max_surge: 1, max_unavailable: 25%, min_ready: 3, keep: 5}
steps:
  before_deploy: [{name: migrate, exec: [migrate, "1.10"], retries: 2, timeout: 10m}]
  after_deploy: [{exec: [announce], when: changed}]
init:
  - {name: prepare, image: "store.test/tools:1", command: [prepare], volumes: [{scratch: logs, path: /out}]}
sidecars:
  - name: tail
    image: store.test/tools:1
    pull: never
    run_as: 7
    env: {vars: {LEVEL: "2"}, secrets: {PASSWORD: {env: TAIL_PASSWORD}}}
    volumes: [{scratch: logs, path: /logs, read_only: true}, {path: /token, content: {env: TAIL_TOKEN}}]
    resources: {memory: 10000000}
    healthcheck: {tcp: 9100}
    liveness: {path: /live, port: 9100}
