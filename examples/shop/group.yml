version: 2
group: shop
services:
  - {name: db, file: db/accessory.yml}
  - {name: web, file: web/deploy.yml, needs: [db]}
