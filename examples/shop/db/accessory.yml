version: 2
kind: accessory
service: db
image: postgres:16
hosts: [root@db.example.com]
env:
  vars: {POSTGRES_USER: shop, POSTGRES_DB: shop}
  secrets:
    POSTGRES_PASSWORD: {env: SHOP_DB_PASSWORD}
volumes: ["pgdata:/var/lib/postgresql/data"]
healthcheck: {tcp: 5432, timeout: 60}
backup:
  dump: pg_dump --username shop --format custom shop
  # The whole dump is read first, so one that was cut short changes nothing. The schema is then replaced
  # in one transaction: `pg_restore --clean` cannot drop a table that a newer one refers to.
  restore:
    - sh
    - -ec
    - |
      script=$(mktemp)
      trap 'rm -f "$script"' EXIT
      pg_restore --file "$script"
      psql --username shop --quiet --output /dev/null --single-transaction --set ON_ERROR_STOP=1 \
        --command 'DROP SCHEMA public CASCADE; CREATE SCHEMA public' --file "$script" shop
