env:
  secrets:
    PGPASSWORD: {env: SHOP_STAGING_DB_PASSWORD}
proxy:
  host: staging.shop.example.com
