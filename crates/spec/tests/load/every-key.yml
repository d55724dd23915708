version: 2
service: shop
role: api
kind: service
image: ghcr.io/acme/shop:1.10
pull: never
runtime: docker
command: ./server --name "two words" $HOME
hosts:
  - root@h1
  - deploy@[2001:db8::1]:2222
ssh:
  user: deploy
  port: 22
  identity: keys/id
  options: [-o, ProxyJump=bastion]
replicas: 1
placement: each
internal_networks: []
revision: content
env:
  file: app.env
  vars:
    MODE: fast
    GREETING: Grüße, world
  secrets:
    TOKEN: {env: CI_TOKEN}
    KEY: {file: ./key.pem}
    PASSWORD: {command: [op, read, "op://shop/db"]}
  secret_files:
    MASTER_KEY: {file: ./master.key}
volumes:
  - {name: data, path: /data, per_host: true}
  - /etc/ssl:/ssl:ro
  - {name: old, path: /old, external: true, read_only: true}
ports:
  - "5432:5432"
  - "0.0.0.0:81:80"
  - "[::1]:53:53/udp"
  - "8080"
resources:
  cpus: 0.5
  memory: 1.5GiB
stop:
  signal: SIGQUIT
  timeout: 1m
healthcheck:
  path: /up?deep=1
  port: 3001
  headers:
    X-Probe: cutover
  timeout: 45
  probe_timeout: 500ms
  interval: 2.5
  unready_after: 5
  restart_after: 1h
  require_http: true
proxy:
  enabled: true
  host: [Shop.Example.com., "*.shop.example.com"]
  port: 3000
  listen: 127.0.0.1:8000
  drain_timeout: 10s
  tls: false
rollout:
  keep: 5
  min_ready: 5s
  verify:
    for: 1m
    max_error_rate: 0.5%
    max_p99: 500ms
    min_requests: 50
    on_low_traffic: fail
