extends: ../app.yml
service: worker
hosts: [root@db.example.com]
command: [python, manage.py, confirm_orders]
