# What web, worker and report share.
version: 2
build: app
env:
  vars: {PGHOST: shop.db, PGUSER: shop, PGDATABASE: shop}
  secrets:
    PGPASSWORD: {env: SHOP_DB_PASSWORD}
    SECRET_KEY: {env: SHOP_SECRET_KEY}
