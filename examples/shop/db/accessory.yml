version: 2
kind: accessory
service: db
image: postgres:16
hosts: [root@box.example.com]
env:
  vars: {POSTGRES_USER: shop, POSTGRES_DB: shop}
  secrets:
    POSTGRES_PASSWORD: {env: SHOP_DB_PASSWORD}
volumes: ["pgdata:/var/lib/postgresql/data"]
healthcheck: {tcp: 5432, timeout: 60}
# pg_restore notices a file that was cut short, where psql would commit the part that it got.
backup:
  dump: pg_dump --username shop --format custom shop
  restore: pg_restore --username shop --dbname shop --clean --if-exists --single-transaction
