# Three replicas of the built-in demo app, as plain processes behind the proxy on 127.0.0.1:8080.
# For Docker over SSH, replace the two marked lines with what stands beside them.
version: 2
service: hello
command: [cutover, demo] # image: traefik/whoami:v1.10
hosts: [local] # hosts: [root@box.example.com]
replicas: 3
env:
  vars:
    DEMO: "1"
healthcheck:
  path: /
proxy:
  host: "*"
