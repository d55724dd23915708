extends: ../app.yml
service: web
# Keep this to one host. Each host has a volume of its own, so a second would lack the first's uploads.
hosts: [root@web.example.com]
volumes: ["uploads:/data/uploads"]
steps:
  before_deploy:
    - {name: migrate, exec: [python, manage.py, migrate]}
healthcheck:
  path: /up
proxy:
  host: shop.example.com
  port: 8000
