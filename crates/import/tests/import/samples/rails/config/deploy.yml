<% require "dotenv"; Dotenv.load(".env") %>
service: blog
image: acme/blog

servers:
  web:
    - <%= ENV.fetch("WEB_HOST", "192.0.2.1") %>
  job:
    hosts:
      - 192.0.2.1: [queue]
    cmd: bin/jobs --queues 'a b'
    options:
      memory: 1g
      cap-add: SYS_PTRACE
    env:
      clear:
        THREADS: 10

proxy:
  ssl: true
  host: blog.example.com
  app_port: 3000
  forward_headers: true
  healthcheck:
    interval: 3

registry:
  server: ghcr.io
  username: acme
  password:
    - KAMAL_REGISTRY_PASSWORD

env:
  clear:
    DB_HOST: blog-db
    THREADS: 5
    LOG_LEVEL: <%= ENV["LOG_LEVEL"] || "info" %>
    MAIL_LOGIN: <%= ENV["MAIL_LOGIN"] %>
    BUILT: <%= Time.now.to_i %>
    # OLD: <%= raise %>
<% if ENV["DEBUG"] %>
    VERBOSE: true
<% end %>
  secret:
    - RAILS_MASTER_KEY
    - DATABASE_URL
    - API_TOKEN
    - SIGNING_KEY

volumes:
  - "blog_storage:/rails/storage"
asset_path: /rails/public/assets

aliases:
  console: app exec --interactive --reuse "bin/rails console"

builder:
  arch: amd64
  args:
    RUBY_VERSION: "3.10"
  secrets:
    - RAILS_MASTER_KEY

ssh:
  user: app
  proxy: bastion.example.com

boot:
  limit: 25%
  wait: 10

accessories:
  db:
    image: postgres:16
    tags: [queue]
    port: 5432
    env:
      secret:
        - POSTGRES_PASSWORD:DB_PASSWORD
    files:
      - db/setup.sql:/docker-entrypoint-initdb.d/setup.sql
    directories:
      - data:/var/lib/postgresql/data
