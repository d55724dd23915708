version: 2
group: shop
services:
  - {name: db, file: db/accessory.yml}
  - {name: web, file: web/deploy.yml, needs: [db]}
  # These two wait for web, whose deploy runs the migrations.
  - {name: worker, file: worker/deploy.yml, needs: [db, web]}
  - {name: report, file: report/deploy.yml, needs: [db, web]}
