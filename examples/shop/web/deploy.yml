version: 2
service: web
image: shop-web:1
pull: never # It is built on the host. Drop this line for an image from a registry.
hosts: [root@box.example.com]
env:
  vars: {PGHOST: shop.db, PGUSER: shop, PGDATABASE: shop}
  secrets:
    PGPASSWORD: {env: SHOP_DB_PASSWORD}
healthcheck:
  path: /up
proxy:
  host: shop.example.com
  port: 8000
