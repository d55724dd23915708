proxy:
  host: staging.shop.example.com
