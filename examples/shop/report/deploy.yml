extends: ../app.yml
service: report
hosts: [root@db.example.com]
command: [python, manage.py, report]
schedule: "@daily"
